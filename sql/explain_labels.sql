-- Each earlier label with the decision's key, and why it does or does not count at that decision.
SELECT
    CASE
        WHEN visible_from > $t THEN 'not yet known'
        WHEN visible_until <= $t THEN 'corrected'
        WHEN event < $oldest THEN 'too old'
        ELSE 'used'
    END AS reason,
    event,
    $decision_time AS "row.decision_time",
    value_0 AS "row.label"
FROM ($facts), decision
WHERE $matches
