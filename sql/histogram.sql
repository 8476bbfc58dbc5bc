(
    -- The histogram of a decision's rows, from those of its blocks.
    SELECT map_from_entries(list_sort(list((key, total))))
    FROM (
        SELECT entry.key, sum(entry.value)::UBIGINT AS total FROM unnest($entries) AS entries(entry) GROUP BY ALL
    )
)
