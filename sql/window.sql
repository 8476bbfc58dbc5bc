-- Each decision meets the facts that are visible to it.
SELECT decisions.*, facts.* $but
FROM $decisions AS decisions LEFT JOIN $facts AS facts
    ON $conditions
