-- Runs on PostgreSQL: a table's columns, each with the type under all of its domains, and whether it is an array of that.
WITH RECURSIVE layers AS (
    SELECT attnum, attname, atttypid AS type, atttypmod AS modifier, false AS is_array, 0 AS depth
    FROM pg_attribute
    WHERE attrelid = $table AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT
        attnum,
        attname,
        CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
        greatest(modifier, typtypmod),
        is_array OR typtype <> 'd',
        depth + 1
    FROM layers
    JOIN pg_type ON pg_type.oid = type
    WHERE typtype = 'd' OR (typcategory = 'A' AND NOT is_array)
)
SELECT DISTINCT ON (attnum)
    attname::text,
    format_type(type, NULL),
    format_type(type, modifier),
    is_array,
    (SELECT typcategory NOT IN ('E', 'S', 'V', 'Z') FROM pg_type WHERE oid = type) -- enums, strings, bits and "char"
    OR (
        SELECT array_agg(enumlabel ORDER BY enumsortorder) IS DISTINCT FROM array_agg(enumlabel ORDER BY enumlabel)
        FROM pg_enum
        WHERE enumtypid = type
    ) AS is_ranked
FROM layers
ORDER BY attnum, depth DESC
