-- At a clock change a wall time has two readings. timezone() gives the later; doubt() says by how many microseconds.
CREATE OR REPLACE MACRO utc_offset(zone_name, micros) AS
    epoch_us(timezone(zone_name, make_timestamptz(micros))) - micros;
CREATE OR REPLACE MACRO doubt_at(zone_name, wall, micros) AS CASE
    WHEN micros + utc_offset(zone_name, micros) <> wall THEN micros + utc_offset(zone_name, micros) - wall
    WHEN utc_offset(zone_name, wall - utc_offset(zone_name, micros - 86400000000))
        = utc_offset(zone_name, micros - 86400000000)
    THEN micros - wall + utc_offset(zone_name, micros - 86400000000)
    ELSE 0
END;
CREATE OR REPLACE MACRO doubt(zone_name, wall) AS
    doubt_at(zone_name, epoch_us(wall), epoch_us(timezone(zone_name, wall)));
