"""Values that are only picked are fetched from their Parquet files by row number. The SQL engine must agree."""

import math
import random
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import batched

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pitjoin as pj
from pitjoin.storage.readers import by_column
from pitjoin.storage.readers.parquet.columns import ColumnReader

START, ROWS = datetime(2024, 1, 1), 240
DRAWS = {
    "double": (pa.float64(), lambda rng: rng.choice([math.nan, -0.0, math.inf, rng.random()])),
    "float": (pa.float32(), lambda rng: rng.choice([math.nan, 1.5, 2.25])),
    "Small": (pa.int16(), lambda rng: rng.randrange(-9, 9)),
    "flag": (pa.bool_(), lambda rng: rng.random() < 0.5),
    "day": (pa.date32(), lambda rng: date(1999, 1, rng.randrange(1, 30))),
    "text": (pa.large_string(), lambda rng: rng.choice(["", "é", "a'b"])),
    "a.b": (pa.int64(), lambda rng: rng.randrange(2**62)),
    "category": (pa.dictionary(pa.int8(), pa.string()), lambda rng: rng.choice("xyz")),
    "vector": (pa.list_(pa.float32()), lambda rng: [rng.choice([0.5, None]) for _ in range(rng.randrange(3))]),
    "wait": (pa.duration("ms"), lambda rng: timedelta(seconds=rng.randrange(9))),
    "seen": (pa.timestamp("us"), lambda rng: datetime(rng.choice([1700, 2200]), 1, 1, 0, 0, 0, rng.randrange(99))),
}


@pytest.fixture
def fetched(monkeypatch):
    """Each column that was read by Arrow, with the row groups of it."""
    seen, read = {}, ColumnReader.read

    def recorded(self, groups, name, *rest):
        seen.setdefault(name, []).extend(groups)
        return read(self, groups, name, *rest)

    monkeypatch.setattr(ColumnReader, "read", recorded)
    return seen


def events():
    rng = random.Random(1)
    times = [START + timedelta(hours=row) for row in range(ROWS)]
    columns = {
        "user": [rng.choice([1, 2, 3, None]) for _ in times],
        "at": pa.array(times, pa.timestamp("ms")),
        "id": [row - row % 2 for row in range(ROWS)],
        "loaded": [time + timedelta(hours=rng.choice([0, 30]), seconds=row) for row, time in enumerate(times)],
    }
    for name, (kind, draw) in DRAWS.items():
        columns[name] = pa.array([draw(rng) if rng.random() < 0.8 else None for _ in times], kind)
    return pa.table(columns)


def saved(table, folder, files=3):
    size = len(table) // files
    for number in range(files):
        (folder / f"part={number}").mkdir()
        pq.write_table(table.slice(number * size, size), folder / f"part={number}/0.parquet", row_group_size=20)
    return folder


def spec_over(data, features, hours=range(0, ROWS, 7), allowed=(), **timing):
    asked = pa.table({"user": [hour % 5 for hour in hours], "at": [START + timedelta(hours=hour) for hour in hours]})
    source = pj.Source(name="events", data=data, lag="0s", **({"event_time": "at"} | timing))
    return pj.FeatureSet(
        name="wide",
        decisions=pj.Decisions(source=pj.Source(name="asked", data=asked, event_time="at", lag="0s"), horizon="1w"),
        allowed_sources=["events", "asked", *allowed],
        features=features(source),
    )


def latest_of_each(source, **options):
    values = [*(f'"{name}"' for name in DRAWS), "part", "small + 1"]
    return [pj.Latest(name=f"f{n}", source=source, by="user", value=value, **options) for n, value in enumerate(values)]


def check_against_sql(spec):
    swept, joined = (pj.build(spec, engine=engine).to_arrow() for engine in ("sweep", "sql"))
    assert swept.schema.types == joined.schema.types
    assert repr(swept.to_pylist()) == repr(joined.to_pylist())


LATE_COLUMN = {"columns": {"double": pj.Written(lag="5h")}, "with_row": ["user", "part", "loaded", *list(DRAWS)[1:]]}


@pytest.mark.parametrize("timing", [{}, {"record_id": "id", "arrival_time": "loaded"}, LATE_COLUMN])
def test_every_type_is_what_sql_gives(tmp_path, fetched, timing):
    check_against_sql(spec_over(saved(events(), tmp_path), latest_of_each, **timing))
    assert {"float", "Small", "flag", "day", "seen", "text", "a.b"} <= set(fetched)


def test_a_row_of_a_snapshot_is_fetched_while_its_copy_is_the_newest(tmp_path, fetched):
    table = events()
    copies = table.set_column(1, "at", pa.array([START + timedelta(hours=row // 3 * 3) for row in range(ROWS)]))
    copies = copies.set_column(0, "user", pa.array([(row + row // 3) % 5 for row in range(ROWS)]))
    check_against_sql(spec_over(saved(copies, tmp_path), latest_of_each, event_time=None, snapshots="at"))
    assert "text" in fetched


@pytest.mark.parametrize("timing", [{}, {"record_id": "id", "arrival_time": "loaded"}])
@pytest.mark.parametrize("frame", [pa.table, pl.from_arrow, pa.Table.to_pandas], ids=["arrow", "polars", "pandas"])
def test_every_type_in_a_frame_is_what_sql_gives(monkeypatch, frame, timing):
    monkeypatch.setattr(by_column, "GROUP_ROWS", 50)
    table = pa.concat_tables([(whole := events().append_column("part", events()["id"]))[:70], whole[70:]])
    features = partial(latest_of_each, max_age="30h")
    check_against_sql(spec_over(frame(table), features, hours=range(100, ROWS, 3), **timing))


def test_filters_and_aggregates_that_skip_nulls_find_their_rows(tmp_path, fetched):
    def features(source):
        windows = {"source": source, "by": "user", "window": "2d", "aggregate": ["first", "last", "last3"]}
        picks = [pj.Window(name=name, value=name, **windows) for name in ("double", "float", "text", "day")]
        return [*picks, *latest_of_each(source, where="small > 0")]

    check_against_sql(spec_over(saved(events(), tmp_path), features))
    assert "text" in fetched


def test_row_groups_that_no_decision_sees_are_not_read(tmp_path, fetched):
    features = partial(latest_of_each, max_age="10h")
    check_against_sql(spec_over(saved(events(), tmp_path), features, hours=range(150, 170)))
    assert 0 < len(fetched["text"]) <= 3


@pytest.mark.parametrize("hours", [range(-20, -10), range(100, ROWS)], ids=["no rows", "most rows"])
def test_skipped_row_groups_move_no_value(tmp_path, hours):
    check_against_sql(spec_over(saved(events(), tmp_path), partial(latest_of_each, max_age="10h"), hours=hours))


def test_a_file_with_no_row_group_gives_nulls(tmp_path):
    pq.ParquetWriter(tmp_path / "empty.parquet", events().append_column("part", events()["id"]).schema).close()
    check_against_sql(spec_over(tmp_path, latest_of_each))


def test_a_glob_whose_files_duckdb_would_rename_is_refused(tmp_path):
    (folder := tmp_path / "data[1]").mkdir()
    with pytest.raises(pj.PitjoinError, match=r"has `\.\.` after a wildcard"):
        pj.build(spec_over(saved(events(), folder) / "*0/../part=1/*.parquet", latest_of_each))


def test_a_tie_is_found_among_values_that_are_still_in_the_files(tmp_path, fetched):
    table = events()
    spec = spec_over(saved(pa.concat_tables([table, table]), tmp_path), latest_of_each)
    with pytest.raises(pj.PitjoinError) as raised:
        pj.build(spec, engine="sweep")
    assert [(each.code, each.feature) for each in raised.value.findings if each.severity == "error"] == [
        ("ambiguous-tie", "f11")  # only `part` differs
    ]
    assert "text" in fetched


@pytest.mark.parametrize(
    "values",
    [
        pa.array([1.5] * ROWS).cast(pa.float16()),
        pa.array(["x"] * ROWS, pa.string_view()),
        pa.array([date(2020, 1, 1)] * ROWS, pa.date64()),
        pa.nulls(ROWS),
        pa.array([Decimal(row * 7919) / 1000 + Decimal("0.1234567") for row in range(ROWS)], pa.decimal256(60, 30)),
        pa.ExtensionArray.from_storage(pa.bool8(), pa.array([2] * ROWS, pa.int8())),
    ],
    ids=lambda values: str(values.type),
)
def test_a_type_that_only_arrow_has_is_read_as_duckdb_reads_it(tmp_path, values):
    check_against_sql(
        spec_over(saved(events().drop_columns("float").append_column("float", values), tmp_path), latest_of_each)
    )


def latest_text(name):
    return lambda source: [pj.Latest(name="picked", source=source, by="user", value=name)]


@pytest.mark.parametrize("name", ["File_Row_Number", "pitjoin.source_row", "pitjoin.file"])
def test_a_column_named_like_one_that_numbers_the_rows_changes_nothing(tmp_path, name):
    pq.write_table(events().append_column(name, pa.array([0] * ROWS)), tmp_path / "events.parquet")
    check_against_sql(spec_over(tmp_path, latest_text("text")))


@pytest.mark.parametrize("place", ["{top}/elsewhere/../data [old]", "/{top}/data [old]", "{top}/link/../../data [old]"])
def test_a_roundabout_path_with_brackets_finds_each_rows_file(tmp_path, place):
    def features(source):
        return [pj.Latest(name=f"last_{name}", source=source, by="user", value=name) for name in ("text", "part")]

    (tmp_path / "elsewhere/below").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "elsewhere/below")
    (folder := tmp_path / "data [old]").mkdir()
    expected = pj.build(spec_over(saved(events(), folder), features), engine="sql").to_arrow()
    found = pj.build(spec_over(place.format(top=tmp_path), features), engine="sweep").to_arrow()
    assert set(found["last_part"].to_pylist()) == {None, 0, 1, 2}
    assert found.to_pylist() == expected.to_pylist()


@pytest.mark.parametrize(("files", "group_rows", "empty_files"), [(1, 2, 0), (1, ROWS, 100), (120, 2, 0)])
def test_more_categories_than_one_byte_can_number_are_read(tmp_path, files, group_rows, empty_files):
    """pandas gives each frame's categories the narrowest codes that will do."""
    table, names = events().select(["user", "at"]), [f"name {row}" for row in range(ROWS)]
    chunks = [
        pa.DictionaryArray.from_arrays(pa.array([0, 1], pa.int8()), [*two, *(f"{two[0]}{n}" for n in "xy")])
        for two in batched(names, 2, strict=True)
    ]
    for number in range(files + empty_files):
        rows = table.append_column("name", pa.chunked_array(chunks)).slice(
            min(number * ROWS // files, ROWS), ROWS // files
        )
        pq.write_table(rows, tmp_path / f"{number}.parquet", row_group_size=group_rows)
    expected = pj.build(spec_over(table.append_column("name", [names]), latest_text("name")), engine="sql")
    found = pj.build(spec_over(tmp_path, latest_text("name")), engine="sweep")
    assert found.to_arrow()["picked"].equals(expected.to_arrow()["picked"])


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
@pytest.mark.parametrize("hours", [range(100, ROWS, 7), list(range(ROWS)) * 3], ids=["few decisions", "many"])
@pytest.mark.parametrize("saving", [{}, {"use_dictionary": False}, {"dictionary_pagesize_limit": 1}], ids=str)
def test_text_that_repeats_is_the_same_however_it_is_stored(tmp_path, kind, hours, saving):
    def features(source):
        listed = pj.Window(name="listed", source=source, by="user", value="tier", aggregate="last3", window="2d")
        return [listed, pj.Latest(name="tier", source=source, by="user", max_age="9h")]

    tiers = [None if 120 <= row < 140 or row % 7 == 0 else f"tier {row // 9 % 5}é" for row in range(ROWS)]
    table = events().append_column("tier", pa.array(tiers, kind))
    pq.write_table(table, tmp_path / "events.parquet", row_group_size=20, write_batch_size=5, **saving)
    check_against_sql(spec_over(tmp_path, features, hours=hours))


def test_equal_text_in_two_row_groups_is_no_tie(tmp_path):
    table = events().select(["user", "at", "text"])
    pq.write_table(pa.concat_tables([table, table[::-1]]), tmp_path / "events.parquet", row_group_size=50)
    check_against_sql(spec_over(tmp_path, latest_text("text")))


def test_long_text_is_fetched_a_few_values_at_a_time(tmp_path, monkeypatch):
    def measured(*arguments):
        for batch in read(*arguments):
            sizes.append(batch.nbytes)
            yield batch

    texts = pa.array([f"{row}{'x' * 100_000}" for row in range(ROWS)])
    pq.write_table(events().append_column("a.note", texts), tmp_path / "events.parquet")
    sizes, read = [], ColumnReader.read
    monkeypatch.setattr(ColumnReader, "read", measured)
    built = pj.build(spec_over(tmp_path, latest_text('"a.note"')), engine="sweep", memory_limit="400MB")
    assert set(built.to_arrow()["picked"].drop_null().to_pylist()) < set(texts.to_pylist())
    assert sum(sizes) > 24_000_000 and max(sizes) < 4_000_000


def test_a_file_that_grows_meanwhile_is_refused_before_a_row_is_fetched(tmp_path, monkeypatch, fetched):
    def grown(self, columns):
        assert columns.starts == [0, 10]
        pq.write_table(events(), tmp_path / "events.parquet")
        start(self, columns)

    pq.write_table(events().slice(0, 10), tmp_path / "events.parquet")
    start = ColumnReader.__init__
    monkeypatch.setattr(ColumnReader, "__init__", grown)
    with pytest.raises(pj.PitjoinError, match="changed while it was being read"):
        pj.build(spec_over(tmp_path, latest_text("text")), engine="sweep")
    assert not fetched


def test_a_damaged_column_is_refused_with_the_name_of_its_file(tmp_path):
    path = saved(events(), tmp_path) / "part=1/0.parquet"
    footer, damaged = pq.read_metadata(path), bytearray(path.read_bytes())
    start = footer.row_group(0).column(4).dictionary_page_offset
    damaged[start : start + 30] = b"\xff" * 30
    path.write_bytes(damaged)
    with pytest.raises(pj.PitjoinError, match=r"cannot read .*part=1/0\.parquet"):
        pj.build(spec_over(tmp_path, latest_of_each), engine="sweep")
