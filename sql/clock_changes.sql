-- A wall time is what a zone's clocks show, in microseconds since 1970. `invoke(lambda x: ..., value)` names a value, so
-- that nested macros work it out once.
CREATE OR REPLACE MACRO utc_offset(zone_name, micros) AS
    epoch_us(timezone(zone_name, make_timestamptz(micros))) - micros;
-- Looking an offset up is many times quicker than asking for it. So a variable holds a zone's two usual offsets, each
-- with a bit for every 2^36 microseconds (19 hours) from 1996 to 2046: whether it holds throughout that step and those
-- beside it. A list of offsets would be plainer, but DuckDB copies a constant list for every 2,048 rows.
CREATE OR REPLACE MACRO usual_offsets(zone_name) AS (
    WITH steps AS (
        SELECT step, east FROM (SELECT step, utc_offset(zone_name, step << 36) AS east FROM range(12000, 35001) AS t(step))
        WINDOW near AS (ORDER BY step)
        QUALIFY lag(east) OVER near = east AND lead(east) OVER near = east AND lead(east, 2) OVER near = east
    )
    SELECT max_by({'east': east, 'steps': steps}, bit_count(steps), 2)
    FROM (SELECT east, bitstring_agg(step, 0, 35000) AS steps FROM steps GROUP BY east)
);
CREATE OR REPLACE MACRO usual(zone_name, place) AS getvariable('offsets in ' || zone_name)[place];
CREATE OR REPLACE MACRO holds(usual, micros) AS get_bit(usual.steps, (micros >> 36)::INTEGER) = 1;
-- Adds the offset (`sign` is 1) or takes it away (-1). Where neither usual one holds, it asks ICU for `otherwise`.
CREATE OR REPLACE MACRO by_offset(zone_name, micros, sign, otherwise) AS CASE
    WHEN micros NOT BETWEEN 0 AND (35000::BIGINT << 36) THEN otherwise
    WHEN holds(usual(zone_name, 1), micros) THEN micros + sign * usual(zone_name, 1).east
    WHEN holds(usual(zone_name, 2), micros) THEN micros + sign * usual(zone_name, 2).east
    ELSE otherwise
END;
CREATE OR REPLACE MACRO wall_time(zone_name, micros) AS
    by_offset(zone_name, micros, 1, micros + utc_offset(zone_name, micros));
-- At a clock change, a wall time is skipped or repeated, and so has two readings.
CREATE OR REPLACE MACRO by_icu(zone_name, wall) AS epoch_us(timezone(zone_name, make_timestamp(wall)));
CREATE OR REPLACE MACRO later_reading(zone_name, wall) AS by_offset(zone_name, wall, -1, by_icu(zone_name, wall));
-- The first time that the clocks show it; if they skip it, the later reading.
CREATE OR REPLACE MACRO first_by_icu(zone_name, wall) AS invoke(
    lambda before: if(utc_offset(zone_name, wall - before) = before, wall - before, by_icu(zone_name, wall)),
    utc_offset(zone_name, wall - 86400000000)
);
CREATE OR REPLACE MACRO first_reading(zone_name, wall) AS by_offset(zone_name, wall, -1, first_by_icu(zone_name, wall));
CREATE OR REPLACE MACRO earlier_reading(zone_name, wall) AS by_offset(
    zone_name, wall, -1, least(first_by_icu(zone_name, wall), wall - utc_offset(zone_name, by_icu(zone_name, wall)))
);
