(
    SELECT CASE WHEN pairs > greatest($most, $each * decisions) THEN error(format($message, pairs::BIGINT)) ELSE true END
    FROM (SELECT $pairs) AS work(pairs), (SELECT count(*) AS decisions FROM placed)
)
