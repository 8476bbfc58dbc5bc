-- Runs on PostgreSQL: a table's columns and their types. A domain gives the type under it.
SELECT
    attname::text,
    CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) ELSE format_type(atttypid, atttypmod) END
FROM pg_attribute
JOIN pg_type ON pg_type.oid = atttypid
WHERE attrelid = $table AND attnum > 0
ORDER BY attnum
