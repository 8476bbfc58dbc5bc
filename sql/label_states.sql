-- A label that is due before all its columns are written counts as it stood, until the next of them is.
SELECT * REPLACE (state.label AS label, state.since AS label_clock), state.until AS label_until
FROM (SELECT *, unnest(label) AS state FROM $rows)
