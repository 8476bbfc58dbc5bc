-- A wall time is what a zone's clocks show, in microseconds since 1970. `[... FOR x IN [value]][1]` names a value, so
-- that nested macros work it out once.
CREATE OR REPLACE MACRO utc_offset(zone_name, micros) AS
    epoch_us(timezone(zone_name, make_timestamptz(micros))) - micros;
-- Looking an offset up is several times quicker than asking for it. So a variable lists the offset of each week from
-- 2002 to 2040, or NULL if the clocks change in or near that week.
CREATE OR REPLACE MACRO weekly_offsets(zone_name) AS [
    CASE WHEN list_min(days) = list_max(days) THEN days[1] END
    FOR days IN [[utc_offset(zone_name, (week * 7 + day) * 86400000000) FOR day IN [-2, 3, 9]] FOR week IN range(1700, 3700)]
];
CREATE OR REPLACE MACRO steady_offset(zone_name, micros) AS
    getvariable('offsets in ' || zone_name)[greatest(micros // 604800000000 - 1699, 0)];
CREATE OR REPLACE MACRO wall_time(zone_name, micros) AS
    [x + coalesce(steady_offset(zone_name, x), utc_offset(zone_name, x)) FOR x IN [micros]][1];
-- At a clock change, a wall time is skipped or repeated, and so has two readings.
CREATE OR REPLACE MACRO by_icu(zone_name, wall) AS epoch_us(timezone(zone_name, make_timestamp(wall)));
CREATE OR REPLACE MACRO later_reading(zone_name, wall) AS
    [coalesce(x - steady_offset(zone_name, x), by_icu(zone_name, x)) FOR x IN [wall]][1];
-- The first time that the clocks show it; if they skip it, the later reading.
CREATE OR REPLACE MACRO first_reading(zone_name, wall) AS [
    coalesce(x - steady_offset(zone_name, x), [
        CASE WHEN utc_offset(zone_name, x - before) = before THEN x - before ELSE by_icu(zone_name, x) END
        FOR before IN [utc_offset(zone_name, x - 86400000000)]
    ][1])
    FOR x IN [wall]
][1];
CREATE OR REPLACE MACRO earlier_reading(zone_name, wall) AS [
    coalesce(x - steady_offset(zone_name, x), least(first_reading(zone_name, x), x - utc_offset(zone_name, by_icu(zone_name, x))))
    FOR x IN [wall]
][1];
