-- How many pairs of decision and fact a join on the keys would meet.
SELECT coalesce(sum(decisions * facts), 0)
FROM (SELECT hash($ours) AS key, count(*) AS decisions FROM spine GROUP BY ALL)
JOIN (SELECT hash($theirs) AS key, count(*) AS facts FROM ($facts) GROUP BY ALL) USING (key)
