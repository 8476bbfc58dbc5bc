-- A decision for each entity at each time of the schedule, from when it was first known.
SELECT
    $columns
FROM (
    $entities
) AS entities
JOIN (FROM (SELECT $time AS t FROM range($periods) AS periods(number)) WHERE t <= $end) AS times
    ON $conditions
