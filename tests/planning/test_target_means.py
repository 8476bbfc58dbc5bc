"""Several means of the label, which share its history and their lookups."""

import pytest
import shop

import pitjoin as pj

MEANS = [
    pj.TargetMean(name="own", by="customer"),
    pj.TargetMean(name="recent", by="customer", window="20d", smoothing=1),
    pj.TargetMean(name="monthly", by="customer", window="1mo"),
    pj.TargetMean(name="late", by="customer", lag="1h"),
    pj.TargetMean(name="banded", by={"band": "band"}, window="10d"),
    pj.TargetMean(name="everyone", by=[]),
]
BAND = pj.Derived(name="band", value="(amount > 40)::INTEGER")


@pytest.mark.parametrize("engine", ["sql", "sweep"])
def test_each_mean_is_what_it_would_be_alone(engine):
    orders = shop.orders(600)
    together = pj.build(shop.spec(orders, BAND, *MEANS), engine=engine).to_arrow()
    for mean in MEANS:
        alone = pj.build(shop.spec(orders, BAND, mean), engine=engine).to_arrow()[mean.name]
        assert alone.null_count < len(alone)
        assert together[mean.name].to_pylist() == pytest.approx(alone.to_pylist())


def test_the_labels_are_read_once_for_each_key_and_not_for_each_mean():
    def stages(means):
        seen = []
        pj.build(shop.spec(shop.orders(100), *means), progress=seen.append)
        return [stage for stage in seen if stage.startswith("step")]

    assert stages(MEANS[:3]) == stages(MEANS[:1])
