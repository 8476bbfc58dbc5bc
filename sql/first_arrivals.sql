-- The wait of each sampled record's first version. A row with no id is a record of its own.
WITH waits AS MATERIALIZED (FROM ($waits) WHERE sampled)
SELECT arg_min(waited, ($arrived, waited)) AS waited, true AS sampled FROM waits WHERE $named GROUP BY $record
UNION ALL
SELECT waited, sampled FROM waits WHERE NOT ($named)
