-- Each distinct decision, with each row of the table that it can see. The pair is visible at that decision alone.
SELECT facts.* EXCLUDE ($matched_on, visible_from), decisions.t
FROM (SELECT DISTINCT $ours FROM $decisions) AS decisions
JOIN (
    SELECT *, $period AS period
    FROM (
        $facts
    )
) AS facts
    ON $conditions
