"""Times at the ends of what nanoseconds can hold. DuckDB takes the very first and last for infinities."""

import pandas as pd
import pytest

import pitjoin as pj


@pytest.mark.parametrize(
    "timing",
    [{"lag": "1mo"}, {"lag": "2bd"}, {"lag": "1h", "batch": "day"}, {"lag": "0s", "valid_through": "until"}],
    ids=str,
)
def test_the_first_nanosecond_moves_on_a_calendar(timing):
    first, last = pd.Timestamp.min + pd.Timedelta(1), pd.Timestamp.max - pd.Timedelta(1)
    rows = pd.DataFrame({"k": [1, 2], "since": [first, first], "until": [last, first], "price": [5, 7]})
    asked = pd.DataFrame({"k": [1, 2], "at": pd.Timestamp("2024-03-01 12:30")})
    prices = pj.Source(name="prices", data=rows, event_time="since", **timing)
    spec = pj.FeatureSet(
        name="prices",
        decisions=pj.Decisions(source=pj.Source(name="asked", data=asked, event_time="at"), horizon="1y"),
        allowed_sources=["prices"],
        features=[pj.Latest(name="price", source=prices, by="k")],
    )
    assert pj.build(spec).to_arrow()["price"].to_pylist() == [5, None if "valid_through" in timing else 7]
