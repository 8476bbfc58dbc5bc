-- For each reason, how many rows it holds for, and those nearest the decision.
WITH judged AS (
    SELECT
        * REPLACE (
            CASE
                WHEN $one_is_used AND reason = 'used' AND row_number() OVER (PARTITION BY reason ORDER BY $newest) > 1
                THEN 'not the newest'
                ELSE reason
            END AS reason
        ),
        abs(event::HUGEINT - $t) AS distance
    FROM ($reasons)
)
SELECT reason, count(*) OVER (PARTITION BY reason) AS total, COLUMNS('^row[.]')
FROM judged
QUALIFY row_number() OVER (PARTITION BY reason ORDER BY distance, $newest) <= $limit
ORDER BY reason <> 'used', reason, distance, $newest
