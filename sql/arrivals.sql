-- How long each record's first version took to arrive, in ticks.
SELECT count(*), count(*) FILTER (waited > $declared), max(waited), list(waited) FILTER (sampled)
FROM ($waits)
WHERE waited IS NOT NULL
