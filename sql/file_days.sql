-- The first and the last day of the ticks in each file, and its number of rows.
SELECT file, $first, $last, total
FROM (
    SELECT file, min(least($ticks)) AS earliest, max(greatest($ticks)) AS latest, count(*) AS total
    FROM (
        $rows
    )
    GROUP BY file
)
