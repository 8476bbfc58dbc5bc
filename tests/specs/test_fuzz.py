"""Seeded fuzzing of the two parsers that read users' text, and the package's docstring examples."""

import doctest
import re
from datetime import timedelta
from importlib import import_module
from pathlib import Path

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import examples

import pitjoin
from pitjoin.specs.durations import LONGEST, duration, spell
from pitjoin.specs.expressions import parse
from pitjoin.specs.quoting import identifier, literal

UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}
DUCKDB = duckdb.connect(config={"enable_external_access": False, "autoload_known_extensions": False, "threads": 1})


@pytest.mark.slow
@examples(200)
@given(st.dictionaries(st.sampled_from(list(UNITS)), st.integers(0, 2_000), min_size=1))
def test_a_duration_is_the_sum_of_its_parts(parts):
    text = "".join(f"{number}{unit}" for unit, number in parts.items())
    assert duration(text) == timedelta(**{UNITS[unit]: number for unit, number in parts.items()})


@examples(200)
@given(st.timedeltas(timedelta(0), LONGEST))
def test_a_spelled_duration_reads_back(span):
    assert duration(spell(span)) == span


@examples(500)
@given(st.text("0123456789wdhmsMyoe.-+ \n٣") | st.text() | st.integers() | st.floats() | st.timedeltas() | st.none())
def test_anything_is_a_duration_in_range_or_a_value_error(given):
    try:
        span = duration(given)
    except ValueError as problem:
        assert re.search("duration|varies in length|whole number of months", str(problem))
    else:
        assert timedelta(0) <= span <= LONGEST
        assert span == given or re.fullmatch(r"\s*([0-9.]+ ?([wdhmsy]|mo) ?)+\s*", given)


@pytest.mark.parametrize("text", ["-1h", "1h-5m", "7", 7, 1.5, "1M", "1MO", "1Y", "1ms", "", "h", "1e3s", "101000d"])
def test_negative_spans_bare_numbers_and_unknown_units_are_refused(text):
    with pytest.raises(ValueError, match="duration"):
        duration(text)


SHAPES = [
    *["({} + {})", "({} - {})", "-({}) * {}", "- {} - - {}", "coalesce({}, {})", "nullif({}, {})", "[{}, {}][2]"],
    *["CASE WHEN {} > 2 THEN {} END", "(({}) IN (2, {}))::INT", "{{'a': {}, 'b': {}}}.b", "greatest({} /* b */, {})"],
    *["list_transform([{}], lambda a: a + {})[1]", "[{} FOR b IN [{}]][1]", "(NOT {} BETWEEN 1 AND {})::INT"],
]
SAFE = st.sampled_from(["a", "A", '"b"', '"c d"', "1", "-2", "0.5", "NULL", "length('a''$b')"])


def nested(leaves):
    return st.recursive(
        leaves, lambda inner: st.builds(str.format, st.sampled_from(SHAPES), inner, inner), max_leaves=8
    )


@pytest.mark.slow
@examples(150)
@given(nested(SAFE))
def test_a_checked_expression_means_what_was_written(text):
    expression = parse(text, {"a": "a", "b": "b", "c d": "c d"})
    assert not expression.unsafe
    checked = expression.sql({"a": "2", "b": "3", "c d": "5"}.__getitem__)
    written = DUCKDB.execute(f'SELECT {text} FROM (VALUES (2, 3, 5)) AS given(a, b, "c d")').fetchall()
    assert DUCKDB.execute(f"SELECT {checked}").fetchall() == written


@examples(150)
@given(nested(SAFE | st.just("@")), st.sampled_from(["random()", "(SELECT 1)", "sum(a)", "current_date", "#1"]))
def test_an_unsafe_part_is_found_at_any_depth(text, part):
    assert bool(parse(text.replace("@", part), {}).unsafe) == ("@" in text)


WORDS = [*"ab1()[],.;'\"+*:$\n", "--", "/*", "*/", "::", "->"]
WORDS += ["AS", "FROM", "SELECT", "OVER", "lambda", "INT", "abs(", "secret"]


@pytest.mark.slow
@examples(500)
@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=7).map(" ".join))
def test_any_text_that_passes_reads_only_the_columns_that_it_lists(text):
    """With its columns filled in by constants, it must give the same beside any row."""
    sql = parse(text, {}).sql(lambda name: "1")

    def beside(value):
        try:
            return DUCKDB.execute(
                f"SELECT {sql} FROM (SELECT {value} AS a, {value} AS b, {value} AS secret)"
            ).fetchall()
        except duckdb.Error as problem:
            return type(problem)

    assert beside(7) == beside(8)


@examples(150)
@given(st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("'\"\\\n$-"), min_size=1))
def test_quoted_text_comes_back_unchanged(text):
    name = text.replace("\0", "0")
    result = DUCKDB.execute(f"SELECT {literal(text)} AS {identifier(name)}")
    assert (result.description[0][0], result.fetchall()) == (name, [(text,)])


PACKAGE = Path(pitjoin.__file__).parent
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples_hold(module):
    assert doctest.testmod(import_module(module)).failed == 0
