-- Each row, with the first tick at which it, and each of its later columns, can be read.
SELECT
    $clocks
FROM (
    SELECT
        $columns
    FROM $source
)
