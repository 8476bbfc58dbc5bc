-- Each fact counts for a run of its key's decisions, which is cut into blocks whose lengths are powers of two.
-- A decision meets the few blocks that hold it. Where a short month makes an edge fall back, a new segment begins.
WITH placed AS MATERIALIZED (
    SELECT *, max(if(begins, place, 0)) OVER (ORDER BY place) AS segment
    FROM (
        SELECT *, row_number() OVER in_order - 1 AS place, $begins AS begins
        FROM $decisions
        WINDOW in_order AS (ORDER BY $order)
    )
),
segments AS MATERIALIZED (SELECT $extents, count(*) AS places FROM placed GROUP BY ALL),
runs AS MATERIALIZED (
    SELECT facts.* EXCLUDE (segment, places), greatest($lows) AS low, least(facts.segment + places$highs) AS high
    FROM (
        SELECT facts.*, segment, places FROM $facts AS facts JOIN segments AS decisions ON $overlaps
    ) AS facts
    $searches
    WHERE low < high
),
levels AS (SELECT *, unnest(range(floor(log2(greatest(high - low, 1)))::BIGINT + 1)) AS level FROM runs),
ends AS (SELECT *, (low + (1::BIGINT << level) - 1) >> level AS first_block, high >> level AS end_block FROM levels),
cut AS (
    SELECT *, unnest([if(first_block % 2 = 1, first_block, NULL), if(end_block % 2 = 1, end_block - 1, NULL)]) AS block
    FROM ends
    WHERE first_block < end_block
),
blocks AS (FROM cut WHERE block IS NOT NULL),
contents AS (
    $contents
)
SELECT decisions.*, contents.*
FROM (
    SELECT row, place, unnest(range(floor(log2(places))::BIGINT + 1)) AS height
    FROM placed JOIN (SELECT segment, places FROM segments) USING (segment)
    WHERE $affordable
) AS decisions
LEFT JOIN contents ON height = level AND place >> height = block
