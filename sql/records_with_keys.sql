-- Every version of the records that ever had one of the wanted keys.
WITH touched AS MATERIALIZED (
    $touched
)
SELECT $columns FROM $rows SEMI JOIN touched ON $same
