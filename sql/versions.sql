-- A version is replaced once one that outranks it is there. Only records with several versions need sorting.
WITH revised AS MATERIALIZED (
    -- Neighbours in sorted order: where most records have one row, this is several times quicker than GROUP BY.
    SELECT $record FROM (SELECT $record FROM timed ORDER BY ALL) QUALIFY $repeated
),
distinct_versions AS (
    SELECT DISTINCT ON ($identity) * FROM timed SEMI JOIN revised USING ($record)
)
SELECT *, never() AS replaced, false AS tied_versions, false AS revises FROM timed
-- Not an ANTI JOIN, which DuckDB may turn round, and so hash every row of the source.
WHERE EXISTS (FROM revised WHERE $same_record) IS FALSE
UNION ALL
SELECT
    *,
    coalesce(min(available_at) OVER (newest_first RANGE UNBOUNDED PRECEDING EXCLUDE GROUP), never()) AS replaced,
    count(*) OVER (newest_first RANGE CURRENT ROW) > 1 AS tied_versions,
    available_at > min(available_at) OVER (PARTITION BY $record) AS revises
FROM distinct_versions
WINDOW newest_first AS (PARTITION BY $record ORDER BY $newest_first)
