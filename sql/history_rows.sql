-- The rows of a table's history, without the breaks where a commit removed a row and added an equal one.
-- Equal rows cannot be told apart, so the first to be added is taken for the first to be removed.
WITH additions AS (
    SELECT $columns, $committed_at FROM $table
    EXCEPT ALL
    SELECT $columns, $removed_at FROM $table WHERE $removed_at IS NOT NULL
),
removals AS (
    SELECT $columns, $removed_at FROM $table WHERE $removed_at IS NOT NULL
    EXCEPT ALL
    SELECT $columns, $committed_at FROM $table
),
added AS (
    SELECT *, row_number() OVER (PARTITION BY $columns ORDER BY $committed_at) AS "pitjoin.copy" FROM additions
),
removed AS (
    SELECT *, row_number() OVER (PARTITION BY $columns ORDER BY $removed_at) AS "pitjoin.copy" FROM removals
)
SELECT added.* EXCLUDE ("pitjoin.copy"), removed.$removed_at
FROM added
LEFT JOIN removed ON $same AND added."pitjoin.copy" = removed."pitjoin.copy"
ORDER BY ALL
