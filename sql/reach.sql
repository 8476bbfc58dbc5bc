-- Facts with no values, for asking which decisions fall in some interval of a row with their key.
SELECT DISTINCT $keys always() AS event, $visible_from AS visible_from, $visible_until AS visible_until
FROM ($rows), unnest($offsets::BIGINT[]) AS shifts(shift)
WHERE $visible_from < $visible_until
