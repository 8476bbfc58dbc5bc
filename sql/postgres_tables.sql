-- Runs on PostgreSQL: the tables and views that a source can name.
SELECT nspname::text, relname::text, pg_class.oid::bigint
FROM pg_class
JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
    AND nspname NOT IN ('pg_catalog', 'information_schema')
    AND NOT pg_is_other_temp_schema(pg_namespace.oid)
ORDER BY 1, 2
