-- Each earlier decision's label, visible once it is known.
SELECT
    $columns
FROM $history
WHERE visible_from < visible_until AND $conditions
