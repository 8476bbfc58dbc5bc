-- A label that is due before all its columns are written counts as it stood, until the next of them is.
FROM (SELECT *, unnest(list_distinct([always(), $changes])) AS since FROM $rows)
WHERE since < never()
