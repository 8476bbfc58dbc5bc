-- The state of a made table's row at the tick at which that row was used.
FROM $rows
JOIN (SELECT identity AS used_identity, known_at AS used_at FROM $used) ON $identity = used_identity
WHERE $visible_from <= used_at AND used_at < $visible_until
