"""`explain`, `compare`, `audit` and `describe` on tables that are made from tables."""

import pandas as pd
import pytest

import pitjoin as pj


def at(*hours):
    return pd.Timestamp("2024-03-01") + pd.to_timedelta(list(hours), "h")


LINES = pd.DataFrame(
    {"who": "a", "basket": [1, 1, 2, 2, 3], "t": at(2, 3, 9, 11, 15), "item": 1, "n": [1, 2, 4, 8, 16]}
)
PRICES = pd.DataFrame({"item": 1, "t": at(0, 5, 12), "price": [10, 20, 900]})
lines = pj.Source(name="lines", data=LINES, event_time="t", lag="0s")
prices = pj.Source(name="prices", data=PRICES, event_time="t", lag="0s")
returns = pj.Source(name="returns", data=pd.DataFrame({"who": "a", "t": at(4, 9.5), "n": -1}), event_time="t", lag="1h")
PRICED = [pj.Latest(name="price", source=prices, by="item"), pj.Derived(name="worth", value="n * price")]
sold = pj.Enrich(name="sold", source=lines, features=PRICED)
held = pj.Enrich(name="held", source=lines, features=PRICED, as_of="decision")
baskets = pj.Rollup(name="baskets", source=sold, by=["who", "basket"], columns={"spend": "sum(worth)"})
moves = pj.Union(name="moves", sources=[lines, returns])
asked = pj.Source(name="asked", data=pd.DataFrame({"who": "a", "t": at(10)}), event_time="t")
SPEC = pj.FeatureSet(
    name="shop",
    decisions=pj.Decisions(source=asked, horizon="1d"),
    allowed_sources=["lines", "prices", "returns"],
    features=[
        pj.Window(name="basket", source=baskets, by="who", value="spend", aggregate="mean", window="1d"),
        pj.Window(name="now", source=held, by="who", value="worth", aggregate="sum", window="450m"),
        pj.Window(name="net", source=moves, by="who", value="n", aggregate="sum", window="all"),
    ],
)


def below(explained, behind, table):
    (rows,) = (rows for rows in explained.tables if (rows.behind, rows.table) == (behind, table))
    return rows


def values(rows, column):
    return sorted(row[column] for row in rows.used)


def test_explain_goes_from_groups_through_a_join_to_the_raw_rows():
    explained = pj.explain(SPEC, "basket")
    assert (explained.value, values(explained, "spend")) == (55, [30, 80])
    assert explained.counts == {"used": 2, "not yet known": 1}
    assert below(explained, "baskets", "sold").counts == {"used": 3, "not yet known": 1}
    assert values(below(explained, "sold", "lines"), "n") == [1, 2, 4]
    assert values(below(explained, "sold.price", "prices"), "price") == [10, 20]
    assert "`sold.price` comes from `prices`" in explained.to_text()


def test_explain_takes_the_price_at_the_decision_and_lists_rows_out_of_view():
    explained = pj.explain(SPEC, "now")
    assert (explained.value, explained.counts) == (120, {"used": 2, "not yet known": 2, "too old": 1})
    looked_up = below(explained, "held.price", "prices")
    assert (values(looked_up, "price"), looked_up.counts["not yet known"]) == ([20], 1)


def test_explain_finds_each_row_of_a_union_in_its_own_source():
    explained = pj.explain(SPEC, "net")
    assert (explained.value, explained.counts) == (6, {"used": 4, "not yet known": 3})
    assert [values(below(explained, "moves", name), "n") for name in ("lines", "returns")] == [[1, 2, 4], [-1]]


def test_explain_says_when_it_followed_only_some_rows():
    assert [pj.explain(SPEC, "basket", limit=limit).tables[0].complete for limit in (1, 2)] == [False, True]


def test_explain_follows_only_the_newest_lookups_on_a_busy_key(monkeypatch):
    monkeypatch.setattr("pitjoin.audits.leakage.tracing.MOST_PAIRS", len(PRICES))
    looked_up = below(pj.explain(SPEC, "basket"), "sold.price", "prices")
    assert (values(looked_up, "price"), looked_up.complete) == ([20], False)


def test_explain_follows_a_decision_that_is_a_group():
    groups = pj.Rollup(name="groups", source=lines, by="basket", columns={"units": "sum(n)"})
    spec = pj.FeatureSet(
        name="baskets",
        decisions=pj.Decisions(source=groups, horizon="1d", keep="basket"),
        allowed_sources=["lines"],
        features=[pj.Column(name="units", lag="0s")],
        label=pj.Label(name="all_units", value="units", known_after="1d"),
    )
    for name, used in {"units": [4], "all_units": [4, 8]}.items():
        explained = pj.explain(spec, name, {"basket": 2})
        assert (explained.value, values(below(explained, "groups", "lines"), "n")) == (sum(used), used)


@pytest.mark.slow
def test_compare_joins_and_groups_todays_tables():
    comparison = pj.compare(SPEC)
    spend = (LINES.n * 900).groupby(LINES.basket).sum()
    assert comparison.naive.to_pylist()[0] | {"decision_time": 0} == {
        "decision_time": 0,
        "basket": spend.mean(),
        "now": spend.sum(),
        "net": 29,
    }
    assert comparison.careful["basket"].to_pylist() == [(30 + 240) / 2]
    assert comparison.leaks["basket"].through == ("lines",)
    assert comparison.leaks["net"].through == ("returns",)


@pytest.mark.slow
@pytest.mark.parametrize(("basket", "reading"), [(55, None), (135, "whole group"), (9300, "whole table")])
def test_audit_names_a_leak_through_a_made_table(basket, reading):
    audit = pj.audit(pd.DataFrame({"t": at(10), "basket": basket, "now": 120, "net": 6}), SPEC)
    assert (audit.columns["basket"].reading, audit.ok) == (reading, reading is None)


@pytest.mark.slow
def test_audit_traces_todays_price_to_the_table_of_prices():
    audit = pj.audit(pd.DataFrame({"t": at(10), "basket": 7 * 900 / 2, "now": 6 * 900, "net": 6}), SPEC)
    assert [column.reading for column in audit.columns.values()] == ["today's join", "today's join", None]
    assert "`prices.price`" in audit.summary()["statements"][0]


@pytest.mark.slow
def test_the_page_draws_the_lineage_from_a_spec_or_a_manifest(tmp_path):
    pj.build(SPEC, tmp_path / "table.parquet")
    for report in (pj.describe(SPEC), pj.describe(tmp_path / "table.parquet"), pj.validate(SPEC, data=False)):
        (diagram,) = (block for block in report.blocks() if hasattr(block, "boxes"))
        names = [box.name for box in diagram.boxes]
        made = {box.name: [[names[n] for n in way] for way in (box.rows_from, box.looks_up)] for box in diagram.boxes}
        assert (made["sold"], made["baskets"], made["basket"]) == (
            [["lines"], ["prices"]],
            [["sold"], []],
            [["baskets"], []],
        )
        assert ">baskets</text>" in report.to_html()


def test_a_row_with_no_time_has_no_age_in_the_whole_table():
    undated = pj.Source(name="lines", data=LINES.assign(t=at(2, 3, 9, 11, None)), event_time="t", lag="0s")
    age = pj.Window(name="age", source=prices, by="item", aggregate="since_first", window="all")
    aged = pj.Enrich(name="aged", source=undated, features=[age])
    total = pj.Window(name="total", source=aged, by="who", value="age", aggregate="sum", window="all")
    spec = pj.FeatureSet(name="shop", decisions=SPEC.decisions, allowed_sources=["lines", "prices"], features=[total])
    assert pj.compare(spec).naive["total"].to_pylist() == [(2 + 3 + 9 + 11) * 3600]
