-- All decisions with one key see the same facts, so each key is measured once.
SELECT decisions.row, measured.* EXCLUDE ($group)
FROM $decisions AS decisions JOIN (
    $measured
) AS measured
    ON $conditions
