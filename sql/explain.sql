-- Each row with the decision's key, and why it does or does not count at that decision.
SELECT
    CASE
        $reasons
        ELSE 'used'
    END AS reason,
    $columns
FROM (SELECT *, $record_deleted AS record_deleted FROM (SELECT *, $t AS t FROM $rows)), decision
WHERE $matches
