-- A row passes through one state for each moment at which some of its columns are written.
SELECT
    *,
    least($next_changes) AS until,
    $masked
FROM (SELECT *, unnest([$changes]) AS since FROM $rows)
WHERE since < never()
