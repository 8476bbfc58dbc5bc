-- The rows of a table's history, without the breaks where a commit removed a row and added an equal one.
WITH spans AS MATERIALIZED (
    -- Most values are one row that went from file to file. Then each removal but the last cancels an addition.
    SELECT
        $columns,
        min($committed_at) AS "pitjoin.first",
        max(coalesce($removed_at, 'infinity')) AS "pitjoin.last",
        sum(hash($committed_at)) - sum(hash(coalesce($removed_at, 'infinity'))) AS "pitjoin.sum",
        "pitjoin.sum" = hash("pitjoin.first")::HUGEINT - hash("pitjoin.last")::HUGEINT AS "pitjoin.unbroken"
    FROM $table
    GROUP BY $columns
),
others AS MATERIALIZED (
    -- Equal rows that were in the table together, or that came back later.
    FROM $table AS a
    SEMI JOIN (FROM spans WHERE NOT "pitjoin.unbroken") AS b ON $same
),
additions AS (
    SELECT $columns, $committed_at FROM others
    EXCEPT ALL
    SELECT $columns, $removed_at FROM others WHERE $removed_at IS NOT NULL
),
removals AS (
    SELECT $columns, $removed_at FROM others WHERE $removed_at IS NOT NULL
    EXCEPT ALL
    SELECT $columns, $committed_at FROM others
)
SELECT $columns, "pitjoin.first" AS $committed_at, nullif("pitjoin.last", 'infinity') AS $removed_at
FROM spans
WHERE "pitjoin.unbroken" AND "pitjoin.first" < "pitjoin.last"
UNION ALL
-- Equal rows cannot be told apart, so the first to be added is taken for the first to be removed.
SELECT a.* EXCLUDE ("pitjoin.copy"), b.$removed_at
FROM (SELECT *, row_number() OVER (PARTITION BY $columns ORDER BY $committed_at) AS "pitjoin.copy" FROM additions) AS a
LEFT JOIN (SELECT *, row_number() OVER (PARTITION BY $columns ORDER BY $removed_at) AS "pitjoin.copy" FROM removals) AS b
    ON $same AND a."pitjoin.copy" = b."pitjoin.copy"
ORDER BY ALL
