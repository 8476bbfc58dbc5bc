-- A row passes through one state for each moment at which some of its columns are written.
FROM (SELECT *, unnest([$changes]) AS $since FROM $rows)
WHERE $since < never()
