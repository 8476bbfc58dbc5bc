-- Each decision meets the facts that are visible to it, and aggregates them.
SELECT
    $measures
FROM (
    SELECT $visible
    FROM $decisions AS decisions LEFT JOIN $facts AS facts
        ON $conditions
)
GROUP BY row
