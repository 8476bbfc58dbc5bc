-- A group is computed at each moment at which one of its rows comes, changes or goes, and holds until the next.
SELECT row_number() OVER () - 1 AS row, *
FROM (
    SELECT *, lead(t, 1, never()) OVER ($partition ORDER BY t) AS until
    FROM (SELECT DISTINCT * FROM $changes WHERE t < never())
)
