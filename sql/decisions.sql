-- One row for each decision: its position, its tick, and its own fields as they stood then.
SELECT
    $columns
FROM $rows
WHERE $conditions
