"""A window that closes before any label in it is known."""

import pytest
import shop

import pitjoin as pj


@pytest.fixture(scope="module")
def orders():
    return shop.orders(300)


def test_a_target_mean_window_shorter_than_the_labels_clock_is_empty(orders):
    def codes(window):
        spec = shop.wide(
            orders,
            {"returned": pj.Written(lag="9d")},
            "returned",
            lambda _: pj.TargetMean(name="rate", by="customer", window=window),
        )
        return [finding.code for finding in pj.validate(spec, data=False).findings]

    assert (codes("9d"), codes("10d")) == (["empty-window"], [])
