-- For each day, how many rows it has and a sum of their hashes, which does not depend on their order.
-- The outer hash mixes the columns, so that two rows which swap a value give another sum.
SELECT day, count(*), sum(hash(hash($columns)))
FROM (
    SELECT *, $day AS day
    FROM (
        $rows
    )
)
WHERE $wanted
GROUP BY day
