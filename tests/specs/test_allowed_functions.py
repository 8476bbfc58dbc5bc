"""Only the functions that depend on their arguments alone may be called, and the checker copes with large inputs."""

import multiprocessing

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import examples

from pitjoin.specs.expressions import ONLY, ORDER, catalog, parse, parsing, syntax

DUCKDB = duckdb.connect(config={"threads": 1})
LISTED = catalog.SCALARS | catalog.ORDER_FREE_AGGREGATES | catalog.ORDERED_AGGREGATES | catalog.AGGREGATE_MACROS


def test_what_is_listed_is_in_duckdb_and_of_the_kind_that_it_is_listed_as():
    query = "SELECT DISTINCT lower(function_name), function_type, stability FROM duckdb_functions()"
    functions = DUCKDB.sql(query).fetchall()
    aggregates = {name for name, kind, _ in functions if kind == "aggregate"}
    assert LISTED - {name for name, _, _ in functions} == set()
    assert {name for name, kind, _ in functions if kind == "macro"} & catalog.SCALARS == catalog.SCALAR_MACROS
    assert aggregates & LISTED == catalog.ORDER_FREE_AGGREGATES | catalog.ORDERED_AGGREGATES
    assert {name for name, kind, stability in functions if (kind, stability) == ("scalar", "VOLATILE")} & LISTED == {
        "error"
    }


def test_each_listed_macro_stands_for_an_expression_that_is_allowed_too():
    query = "SELECT function_name, macro_definition FROM duckdb_functions() WHERE function_type = 'macro'"
    refused = {
        name: reason
        for name, definition in DUCKDB.sql(query).fetchall()
        if name in LISTED and (reason := parse(definition, {}, aggregate=name in catalog.AGGREGATE_MACROS).unsafe)
    }
    assert refused == {}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("bitstring_agg(v)", "the whole column"),
        ("max(timezone('Europe/Paris', v::TIMETZ))", "the machine's clock"),
        ("max(TIMETZ '12:00:00' AT TIME ZONE 'Europe/Paris')", "the machine's clock"),
        ("list_aggregate(list(v), 'BITSTRING_AGG')", "not the name of an allowed aggregate"),
        ("aggregate(list(v), 'reservoir' || '_quantile', 0.5)", "not the name of an allowed aggregate"),
        ("reservoir_quantile(v, 0.5)", "its arguments alone"),
        ("max(enum_last(v))", "its arguments alone"),
        ("max(vector_type(v))", "its arguments alone"),
        ("sum(v) EXPORT_STATE", "EXPORT_STATE"),
        (f"max({'nullif(' * 11}v{', 0)' * 11})", "nested more than 10 deep"),
        ("avg(geomean(v))", "inside another aggregate"),
        ("wavg(DISTINCT v, v)", "wavg(value, weight)"),
        ("max(lenght(v))", "not one of DuckDB's functions"),
        ("max(abs(v, v))", "wrong number of arguments"),
        ("max(list_sum([v], v))", "wrong number of arguments"),
        ("max(CAST(v AS flaot[]))", "not one of DuckDB's types"),
    ],
)
def test_a_call_that_is_impure_or_cannot_work_is_refused_with_its_reason(text, reason):
    assert reason in parse(text, {}, aggregate=True).unsafe


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("geomean(v)", pytest.approx(4)),
        ("geometric_mean(v) FILTER (v > 1)", pytest.approx(8)),
        ("wavg(v, 1 / v)", pytest.approx(3 / (1 + 1 / 4 + 1 / 16))),
        ("json_group_array(v)", "[1,4,16]"),
        ("json_group_object(v, v + 1)", '{"1":2,"4":5,"16":17}'),
        ("bit_count(bitstring_agg(v, 0, 200))", 3),
        ("mode() WITHIN GROUP (ORDER BY v // 10)", 0),
    ],
)
def test_an_aggregate_covers_only_the_rows_that_count_in_their_order(text, expected):
    sql = parse(text, {}, aggregate=True).sql({ONLY: "v < 100", ORDER: "v", "v": "v"}.__getitem__)
    assert DUCKDB.sql(f"SELECT {sql} FROM unnest([16, 100, 1, 4]) AS facts(v)").fetchall() == [(expected,)]


@pytest.mark.parametrize("terms", [90, 100, 101, 102, pytest.param(2_000, marks=pytest.mark.slow)])
def test_a_long_sum_is_within_the_limits(terms):
    signs = [1, *(-1 if number % 3 == 0 or number % 7 == 1 else 1 for number in range(1, terms))]
    text = "".join(f"{sign:+}"[0] + f" f{number} " for number, sign in enumerate(signs))[1:]
    sql = parse(f"coalesce({text}, 0)", {}).sql(lambda name: name[1:])
    assert DUCKDB.sql(f"SELECT {sql}").fetchall() == [(sum(sign * number for number, sign in enumerate(signs)),)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [(" || ".join(map(str, range(300))), "".join(map(str, range(300)))), ("abs(" * 190 + "-3" + ")" * 190, 3)],
    ids=["joined", "nested"],
)
def test_a_deep_expression_within_the_limits_keeps_its_meaning(text, expected):
    assert DUCKDB.sql(f"SELECT {parse(text, {}).sql(str)}").fetchall() == [(expected,)]


def test_expressions_that_differ_in_columns_and_constants_are_parsed_once(monkeypatch):
    parse("kind_0 = 'it''s 0' AND abs(amount) > 0.5", {})
    monkeypatch.setattr(parsing, "parse_select", None)
    expression = parse("kind_7 = 'it''s 7' AND abs(total) > 70", {})
    assert expression.sql(str.upper) == "(((KIND_7 = 'it''s 7') AND (abs(TOTAL) > 70)))"


OPERANDS = [
    "a",
    "B_1",
    '"a"',
    "day",
    "epoch",
    "NULL",
    "7",
    "0.50",
    "1e+3",
    "'it''s'",
    "'a,b'",
    "E'a'",
    "a.b",
    "DATE 'x'",
]
FORMS = ["{} + {}", "{}-{}", "{}>={}", "({}) * {}", "{} IN (1, {})", "{} BETWEEN {} AND 9", "{} LIKE {}", "{} {}"]
FORMS += ["coalesce({},{})", "CASE WHEN {} THEN {} END", "extract({} FROM {})", "{} + INTERVAL {} DAY", "{}[{}]"]
FORMS += ["list_apply({}, lambda a: 1 + {})", "{}::DECIMAL(9, 2) / {}", "{{a: {}, b: {}}}", "list_aggr({}, {})"]


@pytest.mark.slow
@examples(300)
@given(
    st.recursive(st.sampled_from(OPERANDS), lambda e: st.builds(str.format, st.sampled_from(FORMS), e, e), max_leaves=4)
)
def test_parsing_by_shape_gives_what_parsing_in_full_does(text):
    assert parsing._parse(text, False) == parsing._check(text, False)


@pytest.mark.parametrize(
    "text",
    ["sum(a) / count(a)", "sum(1) FILTER (g = 'x')", "quantile_cont(a, 0.25)", "string_agg(a, ',')", "max(a) / 2"],
)
def test_parsing_an_aggregate_by_shape_gives_the_same_split(text):
    by_shape, in_full = parsing._parse(text, True), parsing._check(text, True)
    assert (by_shape, by_shape.split) == (in_full, in_full.split)


def parse_in_child():
    raise SystemExit(parse("forked + length(child)", {}).columns != ("forked", "child"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_process_that_is_forked_while_the_parser_is_busy_can_parse():
    parse("parent + 1", {})
    child = multiprocessing.get_context("fork").Process(target=parse_in_child, daemon=True)
    with syntax._PARSER._lock:
        child.start()
    child.join(30)
    assert child.exitcode == 0
