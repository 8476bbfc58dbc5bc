-- Each record in its first version that is not a deletion. A row with no id is a record of its own.
SELECT *, count(DISTINCT ($contents)) OVER (oldest_first RANGE CURRENT ROW) > 1 AS tied_versions
FROM timed
WHERE NOT ($deletes)
WINDOW oldest_first AS (PARTITION BY identity ORDER BY $oldest_first)
QUALIFY row_number() OVER (PARTITION BY identity ORDER BY $oldest_first, position) = 1
