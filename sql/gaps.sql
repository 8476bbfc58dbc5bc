-- Of the rows that end and are followed by another, how many resume a day later, and how many within a second.
SELECT count(gap), count(*) FILTER (gap = $day), count(*) FILTER (gap > 0 AND gap <= $second)
FROM (SELECT lead(starts) OVER (PARTITION BY $keys ORDER BY starts) - ends AS gap FROM ($rows))
