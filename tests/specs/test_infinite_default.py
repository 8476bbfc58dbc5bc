"""JSON has no infinity, but a default may be one."""

from cards import payments, spec_of, window

import pitjoin as pj


def test_an_infinite_default_survives_json(tmp_path):
    payments(5).to_parquet(tmp_path / "p.parquet")
    spec = spec_of(tmp_path / "p.parquet", window("age", "since_last", default=float("inf")))
    again = pj.FeatureSet.model_validate_json(spec.model_dump_json())
    assert pj.build(again, tmp_path / "t.parquet").to_arrow()["age"][0].as_py() == float("inf")
