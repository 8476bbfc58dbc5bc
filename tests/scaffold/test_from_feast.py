"""Feast is not installed. `EXPECTED` is what Feast 0.69 gives for this repository and these rows."""

import runpy
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pitjoin as pj

pytestmark = pytest.mark.slow

SHOPS = """
from datetime import timedelta
import pandas as pd
from feast import Entity, FeatureService, FeatureView, Field, FileSource, RequestSource
from feast.on_demand_feature_view import on_demand_feature_view
from feast.types import Float64, Int64

shop = Entity(name="shop", join_keys=["shop_id"])
tills = FileSource(
    name="tills", path="tills.parquet", timestamp_field="at", created_timestamp_column="made",
    field_mapping={"takings_eur": "takings"},
)
daily = FeatureView(
    name="daily", entities=[shop], ttl=timedelta(hours=2), source=tills, schema=[Field(name="takings", dtype=Float64)]
)
ever = FeatureView(name="ever", entities=[shop], source=tills)
asked = RequestSource(name="asked", schema=[Field(name="price", dtype=Int64)])

@on_demand_feature_view(sources=[daily, asked], schema=[Field(name="part", dtype=Float64)])
def parts(rows: pd.DataFrame) -> pd.DataFrame:
    out = pd.DataFrame()
    out["part"] = -rows["price"] / (rows["takings"] + 1)
    return out

pricing = FeatureService(name="pricing", features=[parts])
rivals = FeatureService(
    name="rivals", features=[daily, ever.with_name("rival").with_join_key_map({"shop_id": "rival_id"})]
)
"""
EXPECTED = {
    "pricing": {"part": [None, -0.5, -0.25, None]},
    "rivals": {
        "daily__takings": [None, 19, 39, None],
        "rival__takings": [None, 5, 5, 5],
        "staff": [None, 4, 4, 4],
    },
}


def at(hour, second=0):
    return datetime(2024, 3, 1, hour, 0, second)


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_repository()


def write_repository():
    Path("repo").mkdir()
    Path("repo/feature_store.yaml").write_text("project: shops\nregistry: registry.db\nprovider: local\n")
    Path("repo/shops.py").write_text(SHOPS)
    tills = {"shop_id": [1, 1, 1, 2], "at": [at(9), at(9), at(10), at(9)], "made": [at(21), at(20), at(20), at(20)]}
    pq.write_table(pa.table(tills | {"takings_eur": [19.0, 7, 39, 5], "staff": [1, 2, 3, 4]}), "repo/tills.parquet")
    rows = {"shop_id": [1] * 4, "rival_id": [2] * 4, "price": [10] * 4}
    pq.write_table(pa.table(rows | {"event_timestamp": [at(8), at(9), at(12), at(12, 1)]}), "rows.parquet")


def more(text):
    Path("repo/more.py").write_text(f"from feast import *\nfrom shops import *\n{text}")


def test_each_service_gives_feasts_historical_values():
    report = pj.init("rows.parquet", from_feast="repo")
    assert (report.left_out, report.questions) == ((), ())
    specs = runpy.run_path("features.py")
    for service, expected in EXPECTED.items():
        built = pj.build(specs[service])
        assert built.to_arrow().select(built.names("feature")).to_pydict() == expected


def test_a_created_time_that_feast_ignores_is_pointed_out():
    assert "before its `made`" in pj.init(from_feast="repo").to_text()


def test_entity_rows_can_be_given_at_the_build():
    pj.init(from_feast="repo")
    built = pj.build(runpy.run_path("features.py")["pricing"], decisions="rows.parquet")
    assert built.to_arrow()["part"].to_pylist() == EXPECTED["pricing"]["part"]


def test_what_cannot_be_carried_over_is_listed_and_the_rest_is_written():
    more("""
from feast.aggregation import Aggregation
staged = FeatureView(name="staged", source=BigQuerySource(query="SELECT 1", timestamp_field="at"))
summed = StreamFeatureView(name="summed", source=tills, aggregations=[Aggregation(column="staff", function="sum")])
far = FeatureView(name="far", source=BigQuerySource(table="a.b", timestamp_field="at"), schema=[Field(name="x")])

@on_demand_feature_view(sources=[daily], schema=[Field(name="mean", dtype=Float64), Field(name="twice", dtype=Float64)])
def mixed(rows):
    out = pd.DataFrame()
    out["mean"] = rows["takings"].mean()
    out["twice"] = rows["takings"] * 2
    return out
""")
    Path("repo/broken.py").write_text("import not_installed")
    Path("repo/script.py").write_text("open('ran', 'w')")
    Path("repo/.feastignore").write_text("script.py  # not a definition")
    report = pj.init("rows.parquet", from_feast="repo")
    assert {name for name, _ in report.left_out} == {"broken.py", "staged", "summed", "mixed:mean"}
    assert [question for _, question in report.questions] == ["data: a URL or an ADBC connection for this table"]
    assert 'name="twice"' in Path("features.py").read_text()
    assert not Path("repo/ran").exists()


def test_a_repositorys_names_stay_text():
    name = 'x"""\nraise SystemExit #'
    more(f"""
odd = FileSource(name={name!r}, path="tills.parquet", timestamp_field="at", created_timestamp_column="made",
                 field_mapping={{"staff": {name!r}}})
view = FeatureView(name={name!r}, entities=[shop], source=odd, schema=[Field(name={name!r})])
""")
    pj.init("rows.parquet", from_feast="repo")
    assert pj.build(runpy.run_path("features.py")["other_views"]).to_arrow()[name].to_pylist() == [None, 1, 3, 3]


@pytest.mark.parametrize(
    ("options", "says"),
    [({"from_feast": "."}, "not a Feast repository"), ({"from_feast": "repo", "every": "1d"}, "no --entity, --every")],
)
def test_a_wrong_call_is_refused_and_leaves_no_file(options, says):
    with pytest.raises(pj.PitjoinError, match=says):
        pj.init(**options)
    assert not Path("features.py").exists()


def test_a_repository_with_nothing_to_carry_over_says_why():
    Path("repo/shops.py").write_text("1 / 0")
    with pytest.raises(pj.PitjoinError, match="ZeroDivisionError"):
        pj.init(from_feast="repo")
