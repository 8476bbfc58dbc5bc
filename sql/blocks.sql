-- Each fact counts for a run of its key's decisions, which is cut into blocks whose lengths are powers of two.
-- The facts of each block are aggregated once, and a decision merges the blocks that hold it.
WITH placed AS MATERIALIZED (
    SELECT *, dense_rank() OVER ($partition ORDER BY t) - 1 AS place, count(*) OVER ($partition) AS places
    FROM $decisions
),
moments AS MATERIALIZED (SELECT DISTINCT $moment, place FROM placed),
started AS (
    SELECT facts.*, decisions.place AS low, $last_tick AS last_tick
    FROM $facts AS facts ASOF JOIN moments AS decisions ON $from_first
),
runs AS (
    SELECT facts.*, decisions.place + 1 AS high
    FROM started AS facts ASOF JOIN moments AS decisions ON $to_last
),
levels AS (SELECT *, unnest(range(floor(log2(greatest(high - low, 1)))::BIGINT + 1)) AS level FROM runs),
ends AS (SELECT *, (low + (1::BIGINT << level) - 1) >> level AS first_block, high >> level AS end_block FROM levels),
blocks AS (
    SELECT *, unnest([if(first_block % 2 = 1, first_block, NULL), if(end_block % 2 = 1, end_block - 1, NULL)]) AS block
    FROM ends
    WHERE first_block < end_block
),
states AS (
    SELECT $states
    FROM blocks
    WHERE block IS NOT NULL
    GROUP BY $block
)
SELECT $measures
FROM (SELECT *, unnest(range(floor(log2(places))::BIGINT + 1)) AS level FROM placed) AS decisions
LEFT JOIN states AS facts ON $holds
GROUP BY row
