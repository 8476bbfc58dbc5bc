-- Each decision takes the newest entry of its key's timeline that is visible to it.
SELECT
    $values
FROM $decisions AS decisions ASOF LEFT JOIN (
    SELECT
        $measures
    FROM $facts
    GROUP BY $moment
) AS facts
    ON $conditions
