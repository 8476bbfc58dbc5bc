-- A record is one decision, made on its first version that is not a deletion. Its label comes from a later one.
WITH records AS (
    SELECT *, min(row) OVER (PARTITION BY $record, CASE WHEN NOT ($identified) THEN row END) AS record FROM timed
),
versions AS (
    SELECT
        $columns,
        row_number() OVER in_order AS version,
        $deletes AS deletes,
        version = count(*) OVER (PARTITION BY record) AS is_last,
        label IS DISTINCT FROM lag(label, 1, label) OVER in_order AS relabelled,
        coalesce(min(there) OVER (in_order ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING), never()) AS replaced,
        count(DISTINCT ($contents)) OVER (PARTITION BY record, $order) > 1 AS tied
    FROM records
    WINDOW in_order AS (PARTITION BY record ORDER BY $oldest_first, row)
),
labels AS (
    SELECT
        *,
        max(arrival) FILTER (relabelled) OVER whole_record AS last_relabelled,
        min(version) FILTER (NOT deletes) OVER whole_record AS opening,
        bool_or(deletes AND there <= t AND t < replaced) OVER whole_record AS erased
    FROM versions
    WINDOW whole_record AS (PARTITION BY record)
)
SELECT
    first.* EXCLUDE (label, label_clock, there, replaced),
    labels.label, labels.label_clock, labels.there, labels.replaced, labels.last_relabelled, labels.erased,
    first.tied OR labels.tied AS tied_versions
FROM versions AS first JOIN labels USING (record)
WHERE first.version = labels.opening AND $labelled_by
