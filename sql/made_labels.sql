, versions AS (
    SELECT *, lead(visible_from) OVER in_order IS NULL AS is_last, $changes
    FROM $states
    WINDOW in_order AS (PARTITION BY identity ORDER BY visible_from)
),
labels AS (
    SELECT
        $relabelled,
        min(visible_from) OVER whole_row <= t AND NOT bool_or(visible_from <= t AND t < replaced) OVER whole_row AS erased
    FROM versions JOIN (SELECT identity, t FROM decisions) USING (identity)
    WINDOW whole_row AS (PARTITION BY identity)
)
SELECT
    decisions.* EXCLUDE (tied_versions, replaced),
    $labelled,
    labels.visible_from AS available_at,
    labels.replaced,
    coalesce(labels.erased, false) AS erased,
    coalesce($deleted, true) AS label_deleted,
    decisions.tied_versions OR coalesce(labels.tied_versions, false) AS tied_versions
FROM decisions LEFT JOIN (FROM labels WHERE $labelled_by) AS labels USING (identity)
