-- Each entity, with when it was first known, and its last event.
SELECT $keys, min($first_known) AS first_known, max($last_event) AS last_event
FROM $rows
GROUP BY ALL
