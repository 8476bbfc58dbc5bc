"""probe on the code that people really write."""

import subprocess
import sys

import pandas as pd
import pytest
import shop

import pitjoin as pj

DAY = pd.Timedelta(days=1)


@pytest.fixture(scope="module")
def orders():
    return shop.orders(300)


def with_scores(orders):
    """Each customer's score is stamped half an hour before one order, and takes an hour to arrive."""
    scores = orders.iloc[[7, 101]][["customer"]].assign(seen=orders.ordered_at - DAY / 48, score=[600, 700])
    source = pj.Source(name="scores", data=scores, event_time="seen", lag="1h")
    spec = shop.spec(orders, pj.Latest(name="score", source=source, by="customer"))
    return spec.model_copy(update={"allowed_sources": ("orders", "scores")}), scores


def ignoring_lag(orders, scores):
    return pd.merge_asof(orders, scores, left_on="ordered_at", right_on="seen", by="customer")[["order_id", "score"]]


def test_probe_finds_a_leak_that_touches_two_rows(orders):
    assert pj.probe(ignoring_lag, with_scores(orders)[0], samples=8).changed == ["score"]


def test_probe_finds_a_label_given_away_by_its_blanks(orders):
    data = orders.assign(refund=orders.amount.where(orders.order_id.isin([11, 203])))
    spec = shop.wide(data, {"refund": pj.Written(lag="3d")}, "refund IS NOT NULL")
    assert pj.probe(lambda orders: orders[["order_id"]].assign(x=orders.refund.isna()), spec).changed == ["x"]


def test_probe_passes_code_that_reads_a_label_as_it_stood(orders):
    data = orders.assign(back_at=(orders.ordered_at + 2 * DAY).where(orders.returned))
    columns = {"back_at": pj.Written(at="back_at"), "returned": pj.Written(lag="3d")}
    query = "SELECT order_id, (SELECT count(*) FROM orders b WHERE b.back_at < o.ordered_at) AS n FROM orders o"
    assert pj.probe(query, shop.wide(data, columns, "back_at IS NOT NULL"), samples=4).ok

    def labelled(orders):
        return orders[["order_id", "amount"]].assign(y=orders.returned.astype(int))

    assert pj.probe(labelled, shop.wide(data, columns, "returned"), samples=4).ok


def test_probe_passes_bins_periods_and_one_hot_columns(orders):
    def features(orders):
        return pd.get_dummies(orders[["order_id", "customer"]].assign(c=orders.customer), columns=["c"]).assign(
            size=pd.cut(orders.amount, [0, 30, 500]),
            month=orders.ordered_at.dt.to_period("M"),
            mixed=[1 if amount > 30 else "low" for amount in orders.amount],
        )

    assert pj.probe(features, shop.spec(orders), samples=8).ok


def test_probe_notices_rows_joined_from_the_future(orders):
    query = "SELECT o.order_id, o.customer, b.amount FROM orders o LEFT JOIN orders b USING (customer)"
    assert [finding.code for finding in pj.probe(query, shop.spec(orders), samples=2).findings] == ["row-needs-future"]
    with pytest.raises(pj.PitjoinError, match="2 columns named `amount`"):
        pj.probe("SELECT order_id, amount, amount FROM orders", shop.spec(orders))


def test_probe_hands_over_frames_like_the_users_own(orders):
    data = orders.sample(frac=1, random_state=0).assign(size=lambda df: pd.cut(df.amount, 2, labels=["S", "L"]))

    def features(orders):
        return orders[["order_id", "customer"]].assign(x=pd.Series(orders["size"].cat.codes.to_numpy()))

    assert pj.probe(features, shop.spec(data.reset_index(drop=True)), samples=4).ok


def test_probe_refuses_a_result_whose_ids_repeat_without_a_time(orders):
    spec = shop.spec(orders)
    with pytest.raises(pj.PitjoinError, match="which decision"):
        pj.probe("SELECT customer, lead(amount) OVER (PARTITION BY customer ORDER BY ordered_at) FROM orders", spec)


@pytest.mark.slow
def test_the_command_takes_a_source_that_the_spec_does_not_read(tmp_path):
    (tmp_path / "asks.csv").write_text("id,at\n1,2024-01-01T09:00\n2,2024-01-03T09:00\n")
    (tmp_path / "rates.csv").write_text("rate,at\n5,2024-01-01T08:00\n7,2024-01-02T08:00\n")
    (tmp_path / "query.sql").write_text("SELECT id, (SELECT max(rate) FROM rates) AS top FROM asks")
    (tmp_path / "features.py").write_text(
        "import pitjoin as pj\n"
        "asks, rates = (pj.Source(name=n, data=f'{n}.csv', event_time='at', lag='0s') for n in ('asks', 'rates'))\n"
        "spec = pj.FeatureSet(name='x', decisions=pj.Decisions(source=asks, horizon='1h', keep=['id']))"
    )
    command = [sys.executable, "-m", "pitjoin", "probe", "query.sql", "features.py", "--source", "rates"]
    assert subprocess.run([*command, "--html", "page.html"], cwd=tmp_path, check=False).returncode == 1
    assert "rates.rate" in (tmp_path / "page.html").read_text()
