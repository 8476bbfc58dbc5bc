"""What the checker allows is computed by a whole build, and what it refuses needs no data."""

from datetime import datetime

import pytest

import pitjoin as pj

ROWS = {"k": [1, 1], "t": [datetime(2024, 1, 2, 9), datetime(2024, 1, 3, 9)], "v": [1, 16]}
ASKED = pj.Source(name="asked", data={"k": [1], "t": [datetime(2024, 1, 10, 12)]}, event_time="t")


def window(aggregate, name="x", days=30, data=ROWS):
    source = pj.Source(name="s", data=data, event_time="t", lag="0s")
    return pj.Window(name=name, source=source, by="k", aggregate=aggregate, window=f"{days}d")


def spec(*features):
    decisions = pj.Decisions(source=ASKED, horizon="1d")
    return pj.FeatureSet(name="case", decisions=decisions, allowed_sources=["s"], features=features)


def test_a_macro_is_an_aggregate():
    assert pj.build(spec(window("geomean(v)"))).to_arrow()["x"].to_pylist() == [pytest.approx(4)]


@pytest.mark.slow
def test_a_hundred_features_can_be_added_up():
    parts = [window("count", f"f{number}", number + 9) for number in range(100)]
    total = pj.Derived(name="total", value=" + ".join(part.name for part in parts))
    assert pj.build(spec(*parts, total)).to_arrow()["total"].to_pylist() == [200]


@pytest.mark.parametrize("aggregate", ["avg(sum(v))", "bit_count(bitstring_agg(v))"])
def test_an_aggregate_that_cannot_be_allowed_is_refused_with_no_data(aggregate):
    [finding] = pj.validate(spec(window(aggregate, data="absent.parquet")), data=False).findings
    assert finding.code == "unsafe-expression"
