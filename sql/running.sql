-- Where no fact ever visible_until or grows old, each decision reads its key's running aggregate.
SELECT
    $measures
FROM (
    SELECT $ours FROM $decisions AS decisions
    UNION ALL BY NAME
    SELECT visible_from AS t, * FROM $facts
)
WINDOW so_far AS ($partition ORDER BY t RANGE UNBOUNDED PRECEDING)
QUALIFY row IS NOT NULL
