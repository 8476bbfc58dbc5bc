-- For each day, how many rows it has and a sum of their hashes, which does not depend on their order.
SELECT day, count(*), sum(hash($columns))
FROM (
    SELECT *, $day AS day
    FROM (
        $rows
    )
)
WHERE $wanted
GROUP BY day
