"""An aggregate expression is split into the named aggregates wherever that gives DuckDB's own answer."""

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import examples

from pitjoin.planning.templates import substitute
from pitjoin.specs.expressions import ONLY, parse

DUCKDB = duckdb.connect(config={"threads": 1})
OF_NUMBERS = ["sum", "fsum", "avg", "mean", "favg", "min", "max", "count", "median", "stddev", "stddev_samp", "sem"]
OF_NUMBERS += ["stddev_pop", "variance", "var_samp", "var_pop", "skewness", "kurtosis", "mad", "entropy"]
CALLS = [f"{name}({value})" for name in OF_NUMBERS for value in ("a", "x", "a * x")]
CALLS += ["count(*)", "count(DISTINCT a)", "max(DISTINCT x)", "count_if(a > 1)", "bool_or(a > 1)", "bool_and(x > 0)"]
CALLS += ["quantile_cont(x, 0.25)", "quantile_cont(a, 1)", "quantile_cont(a, 0)", "sum(1)", "count(NULL)"]
CALLS += ["quantile_disc(a, 0.3)", "quantile(x, 1)"]
FILTERED = st.builds(str.__add__, st.sampled_from(CALLS), st.sampled_from(["", " FILTER (WHERE x > 0)", " FILTER (a)"]))
SHAPES = ["{}", "{}::INT // 2", "{} IS NULL", "{}::DOUBLE / {}::DOUBLE", "coalesce({}::DOUBLE, -1) + {}::DOUBLE"]
ROWS = st.lists(st.tuples(*map(st.sampled_from, (["0", "1", "2", "7", "NULL"], ["-1.5", "0.25", "3", "NULL"]))))


def answer(sql, rows):
    values = ", ".join(f"({a}::INT, {x}::DOUBLE, {counts})" for a, x, counts in rows)
    result = DUCKDB.sql(f"SELECT {sql} FROM (VALUES {values}) AS facts(a, x, counts) WHERE counts GROUP BY ()")
    return result.fetchall()[0][0], str(result.types[0])


def by_definition(call, rows):
    """A call's result, from the definition of the named aggregate, as a constant of the type that DuckDB gives."""
    aggregate, value = call.aggregate, call.value.sql(str) if call.value else "true"
    only = f"FILTER (WHERE {value} IS NOT NULL AND {call.where.sql(str) if call.where else 'true'})"
    holes = {"value": value, "number": f"{value}::DOUBLE", "only": only, "parameter": str(aggregate.parameter)}
    result, _ = answer(substitute(aggregate.sql, {**holes, "centered": holes["number"], "sum": "sum"}), rows)
    _, type = answer(call.original.sql(lambda name: "counts" if name == ONLY else name), rows)
    return f"CAST({'NULL' if result is None else repr(str(result))} AS {type})"


def check_split(text, rows):
    rows = [(9, 9, False), *((a, x, True) for a, x in rows)]
    split = parse(text, {}, aggregate=True).split
    results = [by_definition(call, rows) for call in split.calls]
    value, type = answer(split.outer.sql(lambda name: results[int(name)]), rows)
    assert (pytest.approx(value, abs=1e-9, nan_ok=True), type) == answer(text, rows)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [[], [("NULL", "NULL")], [(1, 3)], [(0, 3), (1, -1), (1, 2), (7, 5), (2, "NULL")]])
def test_every_call_that_splits_gives_duckdbs_value_and_type(rows):
    for text in CALLS:
        check_split(text, rows)


@pytest.mark.slow
@examples(100)
@given(st.builds(str.format, st.sampled_from(SHAPES), FILTERED, FILTERED), ROWS)
def test_a_split_expression_gives_duckdbs_value_and_type(text, rows):
    check_split(text, rows)


def test_a_split_shares_repeated_calls_and_spells_columns_as_their_table_does():
    split = parse("sum(A) / count(A) + count(*) FILTER (B)", {"a": "a", "b": "b"}, aggregate=True).split
    calls = [
        (call.aggregate.name, call.value and call.value.column, call.where and call.where.column)
        for call in split.calls
    ]
    assert calls == [("count", "a", None), ("sum", "a", None), ("count", None, "b")]
    assert split.calls[2].original.columns == ("b",)


def test_any_value_is_the_smallest_whether_or_not_it_is_split():
    expression = parse("any_value(a)", {}, aggregate=True)
    assert [call.aggregate.name for call in expression.split.calls] == ["min"]
    rows = [(7, 0, True), ("NULL", 0, True), (2, 0, True)]
    assert answer(expression.sql(lambda name: "counts" if name == ONLY else name), rows)[0] == 2


@pytest.mark.parametrize(
    "text",
    [
        *[
            "sum(DISTINCT a)",
            "max(a, 3)",
            "arg_max(a, x, 2)",
            "list(a)",
            "sum(a) / corr(a, x)",
            "any_value(a ORDER BY x)",
        ],
        *[
            "quantile_cont(a, [0.5])",
            "quantile_cont(a, -0.2)",
            "quantile_cont(a, 1.5)",
            "quantile_cont(a, 0.123456789)",
        ],
        "percentile_cont(0.2) WITHIN GROUP (ORDER BY a DESC)",
    ],
)
def test_a_call_with_no_exact_equivalent_is_left_to_duckdb(text):
    expression = parse(text, {}, aggregate=True)
    assert (expression.unsafe, expression.split.is_named) == (None, False)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("avg(sum(a))", "`sum()` inside another aggregate"),
        ("count(*) FILTER (a > avg(a))", "`avg()` inside another aggregate"),
        ("sum(a) / x", "`x` outside any aggregate"),
        ("a + 1", "no aggregate function"),
    ],
)
def test_a_misplaced_aggregate_or_column_is_refused(text, reason):
    assert reason in parse(text, {}, aggregate=True).unsafe


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("lag(a, 2) OVER (PARTITION BY k ORDER BY t)", 'source=rows, by="k", value="a", nth=2)'),
        ("sum(a) OVER (PARTITION BY k, j ORDER BY t)", 'by=["k", "j"], aggregate="sum(a)", window="all")'),
        ("row_number() OVER ()", 'by=[], aggregate="count(*)"'),
        ("max(a / sum(a) OVER (PARTITION BY k))", 'by="k", columns={"per_group": "sum(a)"})'),
        ("lead(a) OVER ()", "pj.Outcome"),
        ("avg(sum(a))", 'columns={"per_group": "sum(a)"})'),
        ("sum(a) GROUP BY basket", 'pj.Rollup(name="groups", source=rows, by="basket"'),
        ("sum(a) WHERE x", 'where="x"'),
        ("max((SELECT price FROM products WHERE id = k))", 'source=products, by="key", value="price")'),
        ("max((SELECT max(price) FROM products))", 'source=products, by="key", aggregate="max(price)"'),
        ("max(products.price)", 'source=products, by="key", value="price")'),
        ("a FROM sales JOIN products USING (k)", "pj.Enrich("),
        ("sales JOIN products ON k", "pj.Enrich("),
    ],
)
def test_a_join_or_grouping_is_answered_with_the_table_to_make(text, advice):
    assert advice in parse(text, {}, aggregate=True).advice
