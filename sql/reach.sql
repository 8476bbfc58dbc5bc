-- Facts with no values, for asking which decisions fall in some interval of a row with their key.
SELECT DISTINCT $keys always() AS event, visible_from, visible_until
FROM (SELECT *, unnest([$starts]) AS visible_from, unnest([$ends]) AS visible_until FROM ($rows))
WHERE visible_from < visible_until
