-- A wall time is what a zone's clocks show, in microseconds since 1970. `[... FOR x IN [value]][1]` names a value, so
-- that nested macros work it out once. That takes time, so it is left to the caller to name a costly argument.
CREATE OR REPLACE MACRO utc_offset(zone_name, micros) AS
    epoch_us(timezone(zone_name, make_timestamptz(micros))) - micros;
-- Looking an offset up is several times quicker than asking for it. So a variable lists the offset of each week from
-- 2002 to 2040, or NULL if the clocks change in or near that week.
CREATE OR REPLACE MACRO weekly_offsets(zone_name) AS [
    CASE WHEN list_min(days) = list_max(days) THEN days[1] END
    FOR days IN [[utc_offset(zone_name, (week * 7 + day) * 86400000000) FOR day IN [-1, 3, 8]] FOR week IN range(1700, 3700)]
];
CREATE OR REPLACE MACRO steady_offset(zone_name, micros) AS
    getvariable('offsets in ' || zone_name)[greatest(micros // 604800000000 - 1699, 0)];
CREATE OR REPLACE MACRO wall_time(zone_name, micros) AS
    micros + coalesce(steady_offset(zone_name, micros), utc_offset(zone_name, micros));
-- At a clock change, a wall time is skipped or repeated, and so has two readings.
CREATE OR REPLACE MACRO by_icu(zone_name, wall) AS epoch_us(timezone(zone_name, make_timestamp(wall)));
CREATE OR REPLACE MACRO later_reading(zone_name, wall) AS
    coalesce(wall - steady_offset(zone_name, wall), by_icu(zone_name, wall));
-- The first time that the clocks show it; if they skip it, the later reading.
CREATE OR REPLACE MACRO first_reading(zone_name, wall) AS coalesce(wall - steady_offset(zone_name, wall), [
    CASE WHEN utc_offset(zone_name, wall - before) = before THEN wall - before ELSE by_icu(zone_name, wall) END
    FOR before IN [utc_offset(zone_name, wall - 86400000000)]
][1]);
-- Outside a list comprehension, DuckDB would work out the repeated `by_icu` on every row.
CREATE OR REPLACE MACRO earlier_reading(zone_name, wall) AS coalesce(wall - steady_offset(zone_name, wall), [
    least(first_reading(zone_name, shown), shown - utc_offset(zone_name, by_icu(zone_name, shown))) FOR shown IN [wall]
][1]);
