-- A fact is visible to the decisions with its key and visible_from <= t < visible_until.
SELECT
    $columns
FROM $rows
WHERE $conditions
