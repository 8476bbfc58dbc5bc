-- The decisions in a group see the same facts, so each group is measured once.
SELECT decisions.row, measured.* EXCLUDE ($group)
FROM $decisions AS decisions JOIN (
    $measured
) AS measured
    ON $conditions
