-- Ranks the rows that each lookup could take, gives every row its reason, and keeps those nearest the decision.
-- The flags are constants, so DuckDB drops each window function that they rule out.
WITH one_state AS (
    -- A made table has a row once for each of its states. Keep the visible one, or else the last.
    FROM ($judged)
    QUALIFY NOT $is_made OR row_number() OVER (PARTITION BY asker, identity ORDER BY visible DESC, since DESC) = 1
),
one_copy AS (
    SELECT * REPLACE (
        CASE
            WHEN $has_versions AND reason IS NULL
                AND row_number() OVER (PARTITION BY asker, identity, reason ORDER BY row_id) > 1
            THEN 'duplicate'
            ELSE reason
        END AS reason
    )
    FROM one_state
),
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY asker, reason ORDER BY $newest_first) AS rank FROM one_copy
),
with_reasons AS (
    SELECT * REPLACE (coalesce(reason, $not_chosen, skipped, 'used') AS reason), abs(event::HUGEINT - near) AS distance
    FROM ranked
),
each_row_once AS (
    -- Where several rows look a table up, a row is used if any of them uses it.
    FROM with_reasons
    QUALIFY NOT $may_overlap OR (
        row_number() OVER (PARTITION BY row_id, CASE reason WHEN 'used' THEN known_at END ORDER BY distance, asker) = 1
        AND (reason = 'used' OR NOT bool_or(reason = 'used') OVER (PARTITION BY row_id))
    )
)
SELECT
    reason,
    CASE WHEN $may_overlap THEN count(DISTINCT row_id) OVER same_reason ELSE count(*) OVER same_reason END AS total,
    row_id,
    identity,
    known_at,
    COLUMNS('^row[.]')
FROM each_row_once
WINDOW same_reason AS (PARTITION BY reason)
QUALIFY row_number() OVER (PARTITION BY reason ORDER BY distance, $newest_first, row_id) <= $limit
ORDER BY reason <> 'used', reason, distance, $newest_first, row_id
