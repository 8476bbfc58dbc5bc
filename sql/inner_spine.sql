-- Each of these rows is a decision of a subprogram, made at its t.
SELECT
    $fields
FROM (
    $rows
)
