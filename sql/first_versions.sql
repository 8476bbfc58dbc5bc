-- A record is one decision, made on its first version that is not a deletion. Its labels come from a later one.
WITH records AS (
    SELECT *, min(row) OVER (PARTITION BY $record, CASE WHEN NOT ($identified) THEN row END) AS record FROM timed
),
ranked AS (
    SELECT
        *,
        row_number() OVER in_order AS version,
        $deletes AS deletes,
        version = count(*) OVER (PARTITION BY record) AS is_last,
        coalesce(min(available_at) OVER higher, never()) AS replaced,
        coalesce(min(arrival) OVER higher <= coalesce(arrival, never()), false) AS outranked,
        count(DISTINCT ($contents)) OVER (PARTITION BY record, $order) > 1 AS tied
    FROM records
    WINDOW
        in_order AS (PARTITION BY record ORDER BY $oldest_first, row),
        higher AS (in_order ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)
),
-- A version that was outranked by the time that it arrived never counted, and so changed no label.
versions AS (SELECT *, $changes FROM ranked WINDOW in_order AS (PARTITION BY record, outranked ORDER BY version)),
labels AS (
    SELECT
        $relabelled,
        min(version) FILTER (NOT deletes) OVER whole_record AS opening,
        bool_or(deletes AND available_at <= t AND t < replaced) OVER whole_record AS erased
    FROM versions
    WINDOW whole_record AS (PARTITION BY record)
)
SELECT
    first.* EXCLUDE (label_deleted, available_at, replaced),
    labels.label_deleted, labels.available_at, labels.replaced, labels.erased,
    $labelled,
    first.tied OR labels.tied AS tied_versions
FROM versions AS first JOIN labels USING (record)
WHERE first.version = labels.opening AND $labelled_by
