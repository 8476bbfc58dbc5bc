-- Each row, after the number of its range. The ranges hold equal parts of a sample.
WITH cuts AS (
    SELECT *, ntile($pieces) OVER (ORDER BY $order) - 1 AS "pitjoin.range" FROM $sample
)
SELECT coalesce(max("pitjoin.range") OVER (ORDER BY $order), 0), * EXCLUDE ("pitjoin.range")
FROM ($rows UNION ALL BY NAME FROM cuts)
QUALIFY "pitjoin.range" IS NULL
