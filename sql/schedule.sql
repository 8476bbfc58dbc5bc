-- A decision for each entity in each period from its first.
SELECT
    $columns
FROM (
    SELECT *, $start + unnest(range(first_period, ($end - $start) // $period + 1)) * $period AS t
    FROM (
        $entities
    )
)
ORDER BY t, $keys
