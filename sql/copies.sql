-- Each row of a series of full copies, with the time of the copy that follows its own.
SELECT source.*, copies.next AS $next
FROM $source AS source
LEFT JOIN (SELECT taken, lead(taken) OVER (ORDER BY taken) AS next FROM (SELECT DISTINCT taken FROM $copies)) AS copies
    ON $taken = copies.taken
