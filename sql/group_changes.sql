-- A group is computed at each moment at which one of its rows comes, changes or goes, and holds until the next.
-- Neighbours in sorted order: this is twice as quick as PARTITION BY.
SELECT *, coalesce(CASE WHEN $same_group THEN lead(t) OVER () END, never()) AS until
FROM (SELECT DISTINCT * FROM $changes WHERE t < never() ORDER BY $order)
