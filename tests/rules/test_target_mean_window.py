"""A window that closes before any label in it is known."""

import pytest
import shop

import pitjoin as pj


@pytest.fixture(scope="module")
def orders():
    return shop.orders(300)


def wide(data, columns, label, *features):
    source = pj.Source(
        name="orders", data=data, event_time="ordered_at", lag="0s", with_row=["customer", "amount"], columns=columns
    )
    return pj.FeatureSet(
        name="wide",
        decisions=pj.Decisions(source=source, horizon="1d", keep=["order_id"]),
        allowed_sources=["orders"],
        features=[pj.Column(name="amount"), *(make(source) for make in features)],
        label=label and pj.Label(name="y", value=label),
    )


def test_a_target_mean_window_shorter_than_the_labels_clock_is_empty(orders):
    def codes(window):
        spec = wide(
            orders,
            {"returned": pj.Written(lag="9d")},
            "returned",
            lambda _: pj.TargetMean(name="rate", by="customer", window=window),
        )
        return [finding.code for finding in pj.validate(spec, data=False).findings]

    assert (codes("9d"), codes("10d")) == (["empty-window"], [])
