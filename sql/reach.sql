-- Facts with no values, for asking which decisions fall in some interval of a row with their key.
SELECT DISTINCT $keys always() AS event, $opens AS opens, $closes AS closes
FROM ($rows), unnest($offsets::BIGINT[]) AS shifts(shift)
WHERE $opens < $closes
