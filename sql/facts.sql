-- A fact is visible to the decisions with its key and opens <= t < closes.
SELECT
    $columns
FROM $rows
WHERE $conditions
