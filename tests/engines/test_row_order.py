"""Columns are put side by side by position, so DuckDB must keep rows in order however many threads read them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pitjoin as pj

ROWS, LISTED = 280_000, (1, 3, 5, 7, 9, 11, 13, 15, 17, 30)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["sql", "sweep"])
def test_a_long_in_list_moves_no_row_and_no_value(tmp_path, engine):
    ids, keys = np.arange(ROWS), np.random.default_rng(0).integers(0, 50, ROWS)
    asked = pa.table({"id": ids, "key": keys, "at": pa.array((ids + 9) * 10**6, pa.timestamp("us"))})
    pq.write_table(asked, tmp_path / "asked.parquet", row_group_size=9000)
    rows = {"key": np.arange(50), "code": np.arange(50), "at": pa.array([10**6] * 50, pa.timestamp("us"))}
    codes = pj.Source(name="codes", data=rows, event_time="at", lag="0s")
    spec = pj.FeatureSet(
        name="listed",
        decisions=pj.Decisions(
            source=pj.Source(name="asked", data=tmp_path / "asked.parquet", event_time="at"),
            horizon="1h",
            keep=["id"],
            where="key NOT IN (2, 4, 8, 16, 32, 33, 47)",
        ),
        allowed_sources=["codes"],
        features=[
            pj.Latest(name="code", source=codes, by="key"),
            pj.Derived(name="is_listed", value=f"code IN {LISTED}"),
        ],
    )
    table = pj.build(spec, engine=engine, threads=4).to_arrow()
    chosen = ~np.isin(keys, (2, 4, 8, 16, 32, 33, 47))
    assert np.array_equal(table["id"], ids[chosen])
    assert np.array_equal(table["is_listed"], np.isin(keys[chosen], LISTED))
