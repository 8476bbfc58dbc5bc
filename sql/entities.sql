-- Each entity, with the first period in which it was known.
SELECT $keys, (greatest(later(min(visible_from), $wait), $start) - $start + $period - 1) // $period AS first_period
FROM (
    $facts
)
GROUP BY $keys
HAVING later(min(visible_from), $wait) <= $end
