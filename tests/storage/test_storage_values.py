"""Values whose meaning a reader could lose: each is read rightly, or refused with the option that settles it."""

import re
from datetime import UTC, date, datetime, time, timedelta
from zipfile import ZipFile

import deltalake
import duckdb
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import pitjoin as pj
from pitjoin.storage.tables import read_table

NOON = datetime(2024, 1, 20, 12)
ASKED = pd.DataFrame({"k": ["a"], "t": [NOON]})


def source(name, data, **options):
    return pj.Source(name=name, data=data, **{"event_time": "t", "lag": "0s", **options})


def spec(*events, asked=None, aggregate="sum"):
    asked = asked or source("asked", ASKED)
    return pj.FeatureSet(
        name="totals",
        decisions=pj.Decisions(source=asked, horizon="1d"),
        allowed_sources=[table.name for table in (asked, *events)],
        features=[
            pj.Window(name=e.name, source=e, by="k", value="v", aggregate=aggregate, window="all") for e in events
        ],
    )


def seen(data, aggregate="sum", asked=None, **options):
    """What the one decision sees of `data`."""
    [value] = pj.build(spec(source("e", data, **options), asked=asked, aggregate=aggregate)).to_arrow()["e"].to_pylist()
    return value


def refusal(data, **options):
    with pytest.raises(pj.PitjoinError) as caught:
        seen(data, **options)
    [finding] = caught.value.findings
    return finding


def csv(path, *times):
    """Each row's value is a power of two, so that a sum says which rows were seen."""
    path.write_text("k,t,v\n" + "".join(f"a,{stamp},{2 ** min(row, 9)}\n" for row, stamp in enumerate(times)))
    return path


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in [("k", "t", "v"), *(("a", *row) for row in rows)]:
        book.active.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "times",
    [
        ("2024-01-19", "2024-01-20", "2024-02-20 10:00"),
        ("2024-01-19 10:00:00.123456789", "2024-01-20"),
        ("19.01.2024 10:00", "20.01.2024"),
        ("19-Jan-2024 10:00", "20-Jan-2024"),
    ],
)
def test_text_clock_with_dates_among_timestamps_needs_a_grain(tmp_path, times):
    path = csv(tmp_path / "e.csv", *times)
    finding = refusal(path)
    assert finding.code == "ambiguous-grain"
    assert "e.csv, data row" in finding.message
    assert "is a date among timestamps" in finding.message
    assert (seen(path, grain="day"), seen(path, grain="instant")) == (1, 3)


@pytest.mark.parametrize("stamp", ["2024-01-19 10:00:00", "2024-01-19T10:00:00.5"])
def test_date_is_found_far_down_a_folder(tmp_path, stamp):
    csv(tmp_path / "a.csv", *[stamp] * 3000)
    csv(tmp_path / "b.csv", "2024-01-20")
    assert "b.csv, data row 1, column `t`: '2024-01-20'" in refusal(tmp_path).message


def test_parquet_file_of_dates_beside_one_of_timestamps_needs_a_grain(tmp_path):
    pd.DataFrame({"k": "a", "t": [date(2024, 1, 19), date(2024, 1, 20)], "v": [1, 2]}).to_parquet(
        tmp_path / "a.parquet"
    )
    pd.DataFrame({"k": "a", "t": [datetime(2024, 2, 20, 10)], "v": [4]}).to_parquet(tmp_path / "b.parquet")
    assert "`t` is DATE in" in refusal(tmp_path).message
    assert (seen(tmp_path, grain="day"), seen(tmp_path, grain="instant")) == (1, 3)


def test_dates_among_timestamps_are_midnight_where_nothing_waits_for_them(tmp_path):
    path = csv(tmp_path / "e.csv", "2024-01-19 10:00", "2024-01-20")
    times = [datetime(2024, 1, 19, 10), datetime(2024, 1, 20)]
    assert read_table(path, "e", clocks=["t"])["t"].to_pylist() == times
    built = pj.build(spec(source("e", ASKED.assign(v=1)), asked=source("asked", path)))
    assert built.to_arrow()["decision_time"].to_pylist() == times


def test_each_source_over_one_file_answers_for_its_own_clock(tmp_path):
    (path := tmp_path / "e.csv").write_text("k,t,u,v\na,2024-01-19 10:00,2024-01-19 11:00,1\na,2024-01-20,,2\n")
    stated = source("stated", path, grain="instant")
    built = pj.build(spec(stated, source("other", path, event_time="u"))).to_arrow()
    assert (built["stated"].to_pylist(), built["other"].to_pylist()) == ([3], [1])
    with pytest.raises(pj.PitjoinError, match=r"`unstated`: .* is a date among timestamps"):
        pj.build(spec(stated, source("unstated", path)))


def test_midnight_in_a_workbook_is_a_time_like_the_rest(tmp_path):
    assert seen(workbook(tmp_path / "e.xlsx", (datetime(2024, 1, 19, 10), 1), (datetime(2024, 1, 20), 2))) == 3


def saved(write, name):
    return lambda frame, folder: write(frame, folder / name) or folder / name


ZONED = {
    "pandas": lambda frame, folder: frame,
    "nanoseconds": lambda frame, folder: frame.assign(t=frame.t.dt.as_unit("ns")),
    "objects": lambda frame, folder: frame.astype({"t": object}),
    "polars": lambda frame, folder: pl.from_pandas(frame),
    "parquet": saved(pd.DataFrame.to_parquet, "e.parquet"),
    "polars parquet": saved(lambda frame, path: pl.from_pandas(frame).write_parquet(path), "e.parquet"),
    "arrow": saved(pyarrow.feather.write_feather, "e.arrow"),
    "csv": saved(pd.DataFrame.to_csv, "e.csv"),
}


def local(zone, *times):
    stamps = pd.to_datetime(times, format="ISO8601").tz_localize(zone)
    return pd.DataFrame({"k": "a", "t": stamps, "v": [2 ** min(row, 9) for row in range(len(times))]})


@pytest.mark.parametrize("form", ZONED)
def test_days_stamped_at_local_midnight_need_their_zone(tmp_path, form):
    data = ZONED[form](local("Europe/Berlin", "2024-01-19", "2024-01-20", "2024-07-01"), tmp_path)
    asked = source("asked", ASKED, timezone="Europe/Berlin")
    for options, cause in (({}, "always at local midnight"), ({"grain": "day"}, "days in UTC")):
        finding = refusal(data, asked=asked, **options)
        assert (finding.code, cause in finding.message) == ("ambiguous-grain", True)
        assert ("`timezone`" if form == "csv" else 'timezone="Europe/Berlin"') in finding.help
    assert seen(data, asked=asked, grain="day", timezone="Europe/Berlin") == 1
    assert seen(data, asked=asked, grain="instant") == 3


@pytest.mark.parametrize("zone", ["+05:30", "-03:30"])
@pytest.mark.parametrize("form", ["pandas", "csv"])
def test_local_midnight_is_seen_at_a_fixed_offset(tmp_path, form, zone):
    data = ZONED[form](local(zone, "2024-01-19", "2024-01-20", None), tmp_path)
    assert "local midnight" in refusal(data, asked=source("asked", ASKED, timezone="UTC")).message


@pytest.mark.parametrize("form", ["pandas", "csv"])
def test_other_zoned_times_are_instants(tmp_path, form):
    asked = source("asked", ASKED, timezone="UTC")
    late_exception = local("Asia/Tokyo", "2024-01-19", "2024-01-20", *["2024-02-01"] * 3000, "2024-02-01 10:00")
    assert seen(ZONED[form](late_exception, tmp_path), asked=asked) == 3
    assert seen(ZONED[form](local("Asia/Tokyo", "2024-01-20", "2024-01-20"), tmp_path), asked=asked) == 3
    assert seen(ZONED[form](local("UTC", "2024-01-19", "2024-01-20"), tmp_path), asked=asked, grain="day") == 1


def test_decisions_at_local_midnight_are_instants_unless_they_are_called_days():
    mornings, events = local("Europe/Berlin", "2024-01-19", "2024-01-20"), local("UTC", "2024-01-19 10:00")
    assert pj.build(spec(source("e", events), asked=source("asked", mornings))).to_arrow()["e"].to_pylist() == [0, 1]
    assert "days in UTC" in refusal(events, asked=source("asked", mornings, grain="day")).message


def test_zone_of_a_duckdb_connection_is_not_that_of_its_data():
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'Asia/Tokyo'")
        rows = connection.sql("SELECT 'a' AS k, TIMESTAMPTZ '2024-01-19 20:00:00Z' AS t, 1 AS v")
        assert seen(rows, asked=source("asked", ASKED, timezone="UTC"), grain="day") == 1


def in_duckdb(frame, folder):
    with duckdb.connect(folder / "e.duckdb") as connection:
        connection.from_arrow(pa.table(frame)).create("e")
    return folder / "e.duckdb"


def as_spark_writes(frame, path, **metadata):
    rows = pa.table(frame).replace_schema_metadata()
    with pq.ParquetWriter(path, rows.schema, use_deprecated_int96_timestamps=True, store_schema=False) as writer:
        writer.write_table(rows)
        writer.add_key_value_metadata(metadata)


WITH_NO_ZONE = {
    "duckdb": in_duckdb,
    "delta": saved(
        lambda frame, path: deltalake.write_deltalake(path, frame.assign(t=frame.t.dt.tz_convert(UTC))), "e"
    ),
    "int96": saved(as_spark_writes, "e.parquet"),
    "offsets": lambda frame, folder: frame.assign(
        t=pd.Series(map(datetime.fromisoformat, map(str, frame.t)), dtype="O")
    ),
}
WINTER = [f"2024-01-{day}" for day in range(16, 21)]


@pytest.mark.parametrize("form", WITH_NO_ZONE)
@pytest.mark.parametrize(
    ("zone", "later"),
    [("Asia/Kolkata", []), ("Europe/London", ["2024-07-01"]), ("America/New_York", ["2024-07-01", "2024-12-01"])],
)
def test_local_midnights_are_noticed_where_no_zone_is_kept(tmp_path, form, zone, later):
    data, asked = WITH_NO_ZONE[form](local(zone, *WINTER, *later), tmp_path), source("asked", ASKED, timezone=zone)
    for options in ({}, {"grain": "day"}):
        assert refusal(data, asked=asked, **options).code == "ambiguous-grain"
    assert seen(data, asked=asked, grain="day", timezone=zone) == 15
    assert seen(data, asked=asked, grain="instant") == 31


@pytest.mark.parametrize("clock", ["to_timestamp(seconds)", "nested.t"])
def test_local_midnights_are_noticed_in_a_clock_that_is_computed(clock):
    days, asked = local("Asia/Kolkata", *WINTER), source("asked", ASKED, timezone="Asia/Kolkata")
    data = days.assign(seconds=[t.timestamp() for t in days.t], nested=[{"t": t} for t in days.t]).drop(columns="t")
    assert "local midnight" in refusal(data, asked=asked, event_time=clock).message
    assert seen(data, asked=asked, event_time=clock, grain="day", timezone="Asia/Kolkata") == 15


@pytest.mark.parametrize("zone", [None, "America/Los_Angeles"])
def test_export_that_stamps_each_row_is_one_copy_only_if_it_has_a_grain(zone):
    copies = local(zone, "2024-01-18 10:00", "2024-01-19 15:59:59", "2024-01-19 16:00:01")
    options = {"event_time": None, "snapshots": "t", "timezone": zone, "asked": source("asked", ASKED, timezone=zone)}
    assert "under a minute apart" in refusal(copies, **options).message
    assert (seen(copies, grain="day", **options), seen(copies, grain="instant", **options)) == (6, 4)


@pytest.mark.parametrize("form", WITH_NO_ZONE)
def test_a_daily_time_that_is_no_zones_midnight_is_an_instant(tmp_path, form):
    mornings = local("Europe/Berlin", *(f"{day} 09:00" for day in (*WINTER, "2024-03-20", "2024-07-01")))
    mornings.loc[len(mornings)] = "a", pd.Timestamp("2024-10-30 09:00", tz="Europe/Berlin"), 0
    assert seen(WITH_NO_ZONE[form](mornings, tmp_path), asked=source("asked", ASKED, timezone="UTC")) == 31


@pytest.mark.parametrize("form", ["pandas", "csv"])
def test_times_written_as_utc_are_instants_unless_they_follow_summer_time(tmp_path, form):
    days, asked = local("Europe/Berlin", *WINTER, "2024-07-01"), source("asked", ASKED, timezone="UTC")
    days["t"] = days.t.dt.tz_convert(UTC)
    assert seen(ZONED[form](days[:-1], tmp_path), asked=asked) == 31
    assert "local midnight" in refusal(ZONED[form](days, tmp_path), asked=asked).message


def test_int96_is_utc_unless_its_writer_saved_naive_times(tmp_path):
    frame = pd.DataFrame({"t": [NOON]})
    as_spark_writes(frame, tmp_path / "spark.parquet")
    as_spark_writes(frame, tmp_path / "pandas.parquet", pandas="{}")
    frame.to_parquet(tmp_path / "naive.parquet", use_deprecated_int96_timestamps=True)
    frame.assign(t=frame.t.dt.tz_localize(UTC)).to_parquet(
        tmp_path / "utc.parquet", use_deprecated_int96_timestamps=True
    )
    read = {path.stem: read_table(path, "e")["t"][0].as_py() for path in tmp_path.iterdir()}
    assert read == {"spark": NOON.replace(tzinfo=UTC), "utc": NOON.replace(tzinfo=UTC), "pandas": NOON, "naive": NOON}


def test_timestamps_from_before_parquet_had_naive_ones_are_utc(tmp_path):
    pq.write_table(pa.table({"t": [NOON]}), path := tmp_path / "e.parquet", store_schema=False)
    micros_then_logical_type = b"\x25\x14\x4c"  # the last byte becomes the number of a field that readers skip
    assert path.read_bytes().count(micros_then_logical_type) == 1
    path.write_bytes(path.read_bytes().replace(micros_then_logical_type, b"\x25\x14\xfc"))
    assert read_table(path, "e")["t"].to_pylist() == [NOON.replace(tzinfo=UTC)]


def test_durations_in_parquet_are_not_counts_of_their_unit(tmp_path):
    for unit in ("s", "ms", "us", "ns"):
        waits = pd.to_timedelta([90], "s").as_unit(unit)
        pd.DataFrame({"k": "a", "t": [datetime(2024, 1, 19, 9)], "v": waits}).to_parquet(tmp_path / f"{unit}.parquet")
    assert seen(tmp_path) == 4 * 90


def test_times_and_durations_inside_structs_lists_and_maps_keep_their_meaning(tmp_path):
    def nested(value, type):
        inner = pa.struct({"n": pa.int64(), "It's": type, "all": pa.list_(pa.list_(type))})
        columns = {
            "struct": pa.array([{"n": 1, "It's": value, "all": [[value, None], None]}, None], inner),
            "map": pa.array([[("a", value)], None], pa.map_(pa.string(), type)),
        }
        return pa.table(columns)

    times, waits = nested(NOON.replace(tzinfo=UTC), pa.timestamp("us", UTC)), nested(90, pa.duration("s"))
    as_spark_writes(times, tmp_path / "times.parquet")
    pq.write_table(waits, tmp_path / "waits.parquet")
    for name, table in (("times", times), ("waits", waits)):
        assert read_table(tmp_path / f"{name}.parquet", "e").to_pylist() == read_table(table, "e").to_pylist()


def test_int96_files_join_zoned_ones_but_not_naive_ones(tmp_path):
    times = [datetime(2024, 1, day, 9, tzinfo=UTC) for day in (1, 2, 3)]
    for n, write in enumerate((as_spark_writes, pd.DataFrame.to_parquet, as_spark_writes)):
        (tmp_path / f"n={n}").mkdir()
        write(pd.DataFrame({"t": [times[n]]}), tmp_path / f"n={n}/a.parquet")
    assert read_table(tmp_path, "e").to_pydict() == {"t": times, "n": [0, 1, 2]}
    pd.DataFrame({"t": [NOON]}).to_parquet(tmp_path / "n=1/a.parquet")
    with pytest.raises(pj.PitjoinError, match=r"`t` is TIMESTAMP WITH TIME ZONE in .* but TIMESTAMP(_NS)? in"):
        read_table(tmp_path, "e")


EARLY, LATER = datetime(2024, 1, 18, 1), datetime(2024, 1, 19, 1, 2, 3)


@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!"])
def test_broken_formula_is_refused_where_it_is_read(tmp_path, error):
    path = workbook(tmp_path / "e.xlsx", (EARLY, 2), (LATER, error))
    assert f"e.xlsx, row 3, column `v`: the cell holds the error {error}" in refusal(path).message
    assert seen(path, "min", text=["v"]) == error
    assert read_table(path, "e")["v"].to_pylist() == ["2", error]


def edited(path, change):
    book = openpyxl.load_workbook(path)
    change(book, book.active)
    book.save(path)
    return path


def with_saved_value(path, cell, recalculate):
    """As other programs save a formula, which openpyxl cannot."""
    with ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with ZipFile(path, "w") as archive:
        for name, xml in parts.items():
            xml = re.sub(rb'<c r="C3".*?</c>', b'<c r="C3" ' + cell + b"</c>", xml)
            archive.writestr(name, xml if recalculate else xml.replace(b'fullCalcOnLoad="1"', b""))
    return path


@pytest.mark.parametrize(
    ("cell", "recalculate", "total"),
    [
        (b"><f>C2*2</f><v/>", True, None),
        (b"><f>C2*2</f>", False, None),
        (b"><f>C2*2</f><v>0</v>", True, None),
        (b"><f>C2*0</f><v>0</v>", False, 5),
        (b"><f>C2*2</f><v>10</v>", True, 15),
        (b't="str"><f>""</f><v></v>', False, 5),
    ],
)
def test_formula_counts_only_if_its_value_was_saved(tmp_path, cell, recalculate, total):
    path = with_saved_value(workbook(tmp_path / "e.xlsx", (EARLY, 5), (LATER, "=C2*2")), cell, recalculate)
    if total is None:
        assert "row 3, column `v`: the cell holds a formula with no saved value" in refusal(path).message
    else:
        assert seen(path) == total


@pytest.mark.parametrize("cells", ["A2:A3", "B2:B3"])
def test_merged_key_or_time_belongs_to_each_of_its_rows(tmp_path, cells):
    path = workbook(tmp_path / "e.xlsx", (EARLY, 1), (LATER, 2))
    assert seen(edited(path, lambda book, sheet: sheet.merge_cells(cells))) == 3


@pytest.mark.parametrize(("cells", "row"), [("C2:C3", 3), ("B2:C2", 2)])
def test_merged_amount_is_refused(tmp_path, cells, row):
    path = edited(workbook(tmp_path / "e.xlsx", (EARLY, 1), (LATER, 2)), lambda book, sheet: sheet.merge_cells(cells))
    assert f"row {row}, column `v`: the cell is merged" in refusal(path).message


def test_day_numbers_count_from_the_workbooks_own_first_day(tmp_path):
    path = workbook(tmp_path / "e.xlsx", (LATER, 1), (43844.5, 2))
    edited(path, lambda book, sheet: setattr(book, "epoch", datetime(1904, 1, 1)))
    times = read_table(pj.Data(data=path, time_format={"t": "excel_days"}), "e")["t"]
    assert times.to_pylist() == [LATER, datetime(2024, 1, 15, 12)]


@pytest.mark.parametrize("format", ["mm-dd-yy", 'd "des" mmmm yyyy', "[$-en-US]d-mmm-yy;@"])
def test_date_cell_among_timestamp_cells_needs_a_grain(tmp_path, format):
    path = workbook(tmp_path / "e.xlsx", (LATER, 1), (date(2024, 1, 20), 2))
    edited(path, lambda book, sheet: setattr(sheet["B3"], "number_format", format))
    assert "'2024-01-20' is a date among timestamps" in refusal(path).message
    assert (seen(path, grain="day"), seen(path, grain="instant")) == (1, 3)


def test_cell_that_is_not_available_is_null(tmp_path):
    assert seen(workbook(tmp_path / "e.xlsx", (EARLY, 2), (LATER, "#N/A"))) == 2


def test_duration_cells_are_seconds(tmp_path):
    spans = [timedelta(hours=30), timedelta(seconds=1.5), time(3), 0.5, None]
    path = workbook(tmp_path / "e.xlsx", *((EARLY, span) for span in spans))
    assert read_table(path, "e")["v"].to_pylist() == [108000, 1.5, 10800, 43200, None]
    assert seen(path, "max") == 108000


@pytest.mark.parametrize(
    ("cell", "text", "format", "meant"),
    [
        (LATER, "15/01/2024 10:00", "%d/%m/%Y %H:%M", datetime(2024, 1, 15, 10)),
        (LATER, "15/01/24", "%d/%m/%y", datetime(2024, 1, 15)),
        (date(2024, 1, 2), "2024-03-01", "%Y-%d-%m", date(2024, 1, 3)),
        (LATER, 45306.5, "excel_days", datetime(2024, 1, 15, 12)),
    ],
)
def test_time_format_reads_the_text_among_date_cells(tmp_path, cell, text, format, meant):
    path = workbook(tmp_path / "e.xlsx", (cell, 1), (text, 2))
    assert read_table(pj.Data(data=path, time_format={"t": format}), "e")["t"].to_pylist() == [cell, meant]


@pytest.mark.parametrize(("text", "format"), [("20/01/24", "%d/%m/%y"), ("20240120", "%Y%m%d")])
def test_text_date_among_timestamp_cells_needs_a_grain(tmp_path, text, format):
    path = workbook(tmp_path / "e.xlsx", (LATER, 1), (text, 2))
    assert refusal(path, time_format={"t": format}).code == "ambiguous-grain"
    assert seen(path, time_format={"t": format}, grain="day") == 1


MONTHS = pd.PeriodIndex(["2024-02", None], freq="M")


@pytest.mark.parametrize(
    ("values", "read"),
    [
        (MONTHS, ["2024-02", None]),
        (pd.Categorical(MONTHS), ["2024-02", None]),
        (pd.cut([1, 99], [0, 5, 10]), ["(0, 5]", None]),
        (pd.arrays.SparseArray([0, 2**60 + 1]), [0, 2**60 + 1]),
        (pd.arrays.SparseArray([1.5, float("nan")]), [1.5, None]),
        (pd.arrays.SparseArray([True, False]), [True, False]),
    ],
)
def test_pandas_types_give_the_values_that_pandas_shows(values, read):
    for table in (pd.DataFrame({"v": values}), {"v": values}):
        assert read_table(table, "e")["v"].to_pylist() == read


def test_only_days_among_periods_are_a_clock():
    days, hours = (
        pd.DataFrame({"k": "a", "t": pd.period_range(end=NOON, periods=2, freq=f), "v": [1, 2]}) for f in "Dh"
    )
    assert seen(days) == 1
    assert ".dt.end_time" in refusal(hours).help
    assert seen(hours.assign(t=hours.t.dt.end_time)) == 1


@pytest.mark.parametrize("form", ["parquet", "arrow"])
def test_saved_periods_are_not_read_as_their_ordinals(tmp_path, form):
    frame = pd.DataFrame({"k": "a", "t": [EARLY, LATER], "v": 1, "month": MONTHS})
    assert seen(ZONED[form](frame, tmp_path)) == 2
    assert "column `v`: it holds pandas periods" in refusal(ZONED[form](frame.assign(v=MONTHS), tmp_path)).message


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_pandas_duration_may_be_missing_in_any_unit(unit):
    waits = pd.Series(pd.to_timedelta(["5s", None])).dt.as_unit(unit)
    assert read_table(pd.DataFrame({"wait": waits}), "e")["wait"].to_pylist() == [(0, 0, 5 * 10**9), None]
