-- The moments at which a row came, went or changed its value. A version that repeats the one before cancels out.
SELECT $keys event, earlier(event, $ahead) AS visible_from, never() AS visible_until, changed_at
FROM (
    SELECT *, unnest([visible_from, visible_until]) AS changed_at, unnest([1, -1]) AS sign
    FROM (
        $facts
    )
)
WHERE changed_at < never()
GROUP BY $keys event, value, changed_at
HAVING sum(sign) <> 0
