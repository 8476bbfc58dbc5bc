"""Every Arrow type can be a value and a key, and comes out the same from every engine."""

from datetime import date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cases import ENGINES, complete, feature_set, run

import pitjoin as pj
from pitjoin.engines.sweep.values import Values

PAIRS = {
    "int8": pa.array([-128, 127], pa.int8()),
    "uint32": pa.array([0, 2**32 - 1], pa.uint32()),
    "uint64": pa.array([2**64 - 2, 2**64 - 1], pa.uint64()),
    "float32": pa.array([0.1, 16777216.0], pa.float32()),
    "decimal": pa.array([Decimal(10**26), Decimal(f"{10**26}.0000000001")], pa.decimal128(38, 10)),
    "boolean": pa.array([False, True]),
    "category": pa.DictionaryArray.from_arrays([1, 0], ["b", "a"]),
    "binary": pa.array([b"\0", b"\xff"]),
    "date": pa.array([date(1, 1, 1), date(9999, 12, 31)]),
    "time": pa.array([time(1), time(2)]),
    "milliseconds": pa.array([1, 2], pa.timestamp("ms")),
    "zoned nanoseconds": pa.array([1, 2], pa.timestamp("ns", "UTC")),
    "list": pa.array([[1], [1, 2]]),
    "list with a gap": pa.array([[1.5, 2.5], [2.5, None]]),
    "list of text": pa.array([["a"], ["a", "long" * 9]]),
    "list of lists": pa.array([[[]], [[1], [2, 3]]]),
    "embedding": pa.array([[0.5, 1.5], [2.5, 0.5]], pa.list_(pa.float32(), 2)),
    "map": pa.array([[("a", 1)], [("b", 1), ("c", 2)]], pa.map_(pa.string(), pa.int32())),
    "struct": pa.array([{"a": 1}, {"a": 2}]),
}
"""A smaller value and a larger."""


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_a_value_of_any_type_comes_through_unchanged(pair, tmp_path):
    low, high = pair.to_pylist()
    events = {"t": [datetime(2024, 3, 1, hour) for hour in (1, 2, 3, 4)], "v": pair.take([1, 1, 0, None])}
    pq.write_table(pa.table(events), tmp_path / "s.parquet")
    source = pj.Source(name="s", data=tmp_path / "s.parquet", event_time="t", lag="0s", with_row=["v"])
    aggregates = ["min", "max", "mode", "first", "last2", "count_distinct"]
    spec = pj.FeatureSet(
        name="types",
        decisions=pj.Decisions(source=source, horizon="1d"),
        allowed_sources=["s"],
        features=[
            pj.Column(name="v"),
            pj.Latest(name="latest", source=source, by=[], value="v"),
            pj.Window(name="x", source=source, by=[], value="v", aggregate=aggregates, window="all"),
            pj.Window(name="alike", source=source, by="v", aggregate="count", window="all"),
        ],
    )
    tables = [run(spec, engine) for engine in ENGINES]
    for table in tables:
        assert table.schema == tables[0].schema
        assert table.drop_columns("decision_time").to_pydict() == {
            "v": [high, high, low, None],
            "latest": [None, high, high, low],
            "x_min": [None, high, high, low],
            **{f"x_{name}": [None, high, high, high] for name in ("max", "mode", "first")},
            "x_last2": [None, [high], [high, high], [low, high]],
            "x_count_distinct": [0, 1, 1, 2],
            "alike": [0, 1, 0, 0],
        }


@pytest.mark.parametrize("engine", ENGINES)
def test_a_users_own_sum_of_integers_is_an_integer(engine, tmp_path):
    feature = {"kind": "Window", "name": "x", "source": "d", "by": [], "aggregate": "sum(v * v)", "window": "all"}
    case = complete({"tables": {"d": "t:us v:int; 1 3; 2 4"}, "features": [feature]})
    assert run(feature_set(case, tmp_path), engine)["x"] == pa.chunked_array([[None, 9]], pa.int64())


@pytest.mark.parametrize("engine", ["sql", "sweep"])
def test_a_sum_past_64_bits_is_an_error(engine):
    feature = {
        "kind": "Window",
        "name": "x",
        "source": "d",
        "by": [],
        "value": "v",
        "aggregate": "sum",
        "window": "all",
    }
    case = complete({"tables": {"d": f"t:us v:int; 1 {2**63 - 1}; 2 1; 3 0"}, "features": [feature]})
    with pytest.raises(pj.PitjoinError, match="`x` fails on the data"):
        run(feature_set(case), engine)


@pytest.mark.parametrize("kind", [pa.int8(), pa.uint8(), pa.int16(), pa.uint32()])
def test_arithmetic_on_a_narrow_integer_does_not_overflow(kind):
    rows = pa.table({"t": pa.array([0], pa.timestamp("us")), "x": pa.array([100], kind)})
    source = pj.Source(name="rows", data=rows, event_time="t", with_row=["x"])
    features = [
        pj.Column(name="x"),
        pj.Column(name="cube", value="x * x * x"),
        pj.Derived(name="less", value="x - x * x"),
    ]
    decisions = pj.Decisions(source=source, horizon="1d")
    table = pj.build(
        pj.FeatureSet(name="x", decisions=decisions, allowed_sources=["rows"], features=features)
    ).to_arrow()
    assert (table["x"].type, table["cube"][0].as_py(), table["less"][0].as_py()) == (kind, 1_000_000, -9900)


@pytest.mark.parametrize(
    ("rows", "ranks"),
    [
        ([("b", 1), None, ("a", 9), ("b", 1)], [1, -1, 0, 1]),
        ([("b", 2), ("a", 9), ("b", 1)], [2, 0, 1]),
        ([("b", 2), (None, 1), None], [0, 1, -1]),
    ],
)
def test_structs_rank_by_their_first_field_only_where_that_settles_it(rows, ranks):
    structs = pa.array([("z", 0), *rows], pa.struct([("key", pa.string()), ("value", pa.int64())]))[1:]
    assert Values(structs).ranks.tolist() == ranks
