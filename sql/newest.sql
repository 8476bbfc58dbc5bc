-- Each decision meets only the few newest of the facts that are visible to it.
WITH numbered AS MATERIALIZED (
    FROM $facts
),
timeline AS (
    $timeline
),
chosen AS (
    SELECT row, $newest AS facts
    FROM timeline
    WINDOW so_far AS ($partition ORDER BY position RANGE UNBOUNDED PRECEDING)
    QUALIFY row IS NOT NULL
)
SELECT decisions.*, numbered.* $but
FROM $decisions AS decisions
LEFT JOIN (SELECT row, unnest(list_distinct(facts)) AS fact FROM chosen) USING (row)
LEFT JOIN numbered USING (fact)
