-- A decision for each entity at each time of the schedule, from when it was first known.
SELECT
    $columns
FROM (
    $entities
) AS entities
JOIN ($times) AS times
    ON $conditions
