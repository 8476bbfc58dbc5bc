-- One decision for each row of a made table, with that row's state at the decision. Its labels come from later states.
WITH timed AS (
    SELECT
        * REPLACE (arg_min_null(began, visible_from) OVER whole_row AS began, arg_min(position, visible_from) OVER whole_row AS position),
        $t OVER whole_row AS t,
        min(time) OVER whole_row <> max(time) OVER whole_row AS time_moves
    FROM $states
    WINDOW whole_row AS (PARTITION BY identity)
),
decisions AS (
    FROM timed
    QUALIFY row_number() OVER (
        PARTITION BY identity ORDER BY CASE WHEN visible_from <= t THEN visible_from END DESC NULLS LAST, visible_from
    ) = 1
)
$labelled
