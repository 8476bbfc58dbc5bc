-- Each state of each row is a decision, made at the row's event.
SELECT
    $fields
FROM (
    $rows
)
