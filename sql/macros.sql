-- Times are ticks: BIGINT micro- or nanoseconds since 1970. These two lie beyond every real time.
CREATE OR REPLACE MACRO never() AS 9223372036854775807;
CREATE OR REPLACE MACRO always() AS -9223372036854775807;
-- Sums that cannot overflow. least() passes over NULL, so a time that is NULL never comes.
CREATE OR REPLACE MACRO later(tick, span) AS least(tick, never() - span) + span;
CREATE OR REPLACE MACRO earlier(tick, span) AS greatest(tick, always() + span) - span;
-- Nanoseconds reach only from 1677 to 2262; a stand-in such as 9999-12-31 goes to the edge.
CREATE OR REPLACE MACRO as_nanoseconds(micros) AS
    CASE WHEN abs(micros) > 9223372036854775 THEN sign(micros) * 9223372036854775000 ELSE micros * 1000 END;
CREATE OR REPLACE MACRO remainder(number, divisor) AS (number % divisor + divisor) % divisor;
CREATE OR REPLACE MACRO not_nan(number) AS nullif(number, 'NaN');
