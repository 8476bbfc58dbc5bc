-- Adds to each decision its own row as it stood then, to a reader who waits longer for each column.
SELECT
    $added
FROM (
    $decisions
) AS decisions
LEFT JOIN $states AS lagged
    ON lagged.identity = decisions.identity AND lagged.visible_from <= decisions.t AND decisions.t < lagged.replaced
