-- Every version of the records that ever had one of the wanted keys.
WITH touched AS MATERIALIZED (
    SELECT DISTINCT $record FROM $source AS source SEMI JOIN $wanted AS wanted ON $same_key
)
FROM $source AS source SEMI JOIN touched ON $same_record
