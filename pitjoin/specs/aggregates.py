"""The aggregates that a `Window` or an `Outcome` can name: one entry each."""

import re
from dataclasses import dataclass, replace
from typing import Literal

KernelName = (
    Literal["count", "sum", "mean", "min", "max", "std", "var", "skew", "kurtosis", "decayed_sum", "decayed_mean"]
    | Literal["trend", "distinct", "quantile", "quantile_disc", "mad", "mode", "entropy", "top", "oldest", "newest"]
)


@dataclass(frozen=True)
class Aggregate:
    name: str
    in_words: str
    sql: str
    """The definition, over one decision's visible facts. `planning/queries/aggregation.py` fills its holes.

    `$only` keeps the facts in the window that have a value. `$number` is `$value` as a DOUBLE, and `$centered` is its
    distance from one of the values, which keeps the digits of a small spread. `$order` sorts oldest to newest.
    `$sum` is the function that adds up the value: for floats, one that carries the digits that each addition drops.
    """
    kernel: KernelName | None
    """Its entry in the sweep's table of kernels; None if only SQL can."""
    takes: Literal["number", "any", "time"] = "number"
    """`time` aggregates the event time of the rows that have a value, and gives its age in seconds."""
    gives: Literal["count", "total", "float", "value", "list"] = "float"
    ordered: bool = False
    """Whether the result rests on the order of facts, so that a tie can decide it."""
    needs_value: bool = True
    parameter: float | None = None
    """The fraction of a percentile, the length of a list, or the place of a row counted from the newest."""
    skips_null: bool = True
    """Whether a fact with a NULL value is passed over."""
    takes_weight: bool = False
    undecayed: str | None = None
    """For an aggregate that needs a half-life, the name of the one that weighs all facts alike."""
    scales_with_age: bool = False
    """Whether the result shrinks as time passes, even though the facts stay the same."""
    needs_event: bool = False
    """Whether it computes with event times, so that a table without them cannot have it."""
    looks_back: bool = False
    """Whether it measures age at the decision, so that it cannot be an outcome."""
    tie_sql: str | None = None
    """SQL that changes when equal facts are ranked the other way, if a tie decided the result; by default `sql`."""
    columns: tuple[str, ...] = ()
    """The columns of the facts that a user's own aggregate reads."""

    @property
    def compares_values(self) -> bool:
        """Whether it gives the smallest or the largest of the values."""
        return self.gives == "value" and self.kernel in ("min", "max")

    @property
    def takes_newest(self) -> bool:
        """Whether the newest facts are all that it needs: `parameter` of them, or one."""
        return self.kernel == "newest" or (self.takes, self.kernel) == ("time", "max")


def _since(which: str, function: Literal["min", "max"]) -> Aggregate:
    name, in_words, sql = f"since_{which}", f"seconds since the {which}", f"{function}($value) $only"
    return Aggregate(name, in_words, sql, function, "time", needs_value=False, needs_event=True, looks_back=True)


def _decayed(name: KernelName, plain: str, sql: str) -> Aggregate:
    return Aggregate(name, f"decayed {plain}", sql, name, undecayed=plain, needs_event=True, looks_back=True)


# Weights count from the newest fact, so that a mean of very old facts does not underflow to 0 / 0.
_WEIGHT = "pow(0.5, ($newest::HUGEINT - event) / $half_life)"
_DECAYED_SUM = "coalesce(sum($number * pow(0.5, ($origin::HUGEINT - event) / $half_life)) $only, 0)"
_TREND = "regr_slope($centered, ($time::HUGEINT - $newest) / $day) $only"
# A sum of floats is rounded to 36 bits, so that the order in which it was added up does not break a tie.
_ROUNDED = "coalesce(not_nan($total * 131073e0 - ($total * 131073e0 - $total)), $total)"
_HEAVIEST_FIRST = f"-{_ROUNDED}, CASE WHEN typeof($total) <> 'DOUBLE' THEN -$total END"

# DuckDB's own skewness and kurtosis take a small variance for none, and raise an error on a large one.
_N, _VAR = "(count(*) $only)::DOUBLE", "var_samp($centered) $only"
_M1, _M2, _M3, _M4 = (f"avg($centered ** {power}) $only" for power in (1, 2, 3, 4))
_THIRD = f"({_M3} - {_M1} * (3 * {_M2} - 2 * {_M1} ** 2))"
_FOURTH = f"({_M4} - {_M1} * (4 * {_M3} - {_M1} * (6 * {_M2} - 3 * {_M1} ** 2)))"
_SKEW = f"CASE WHEN {_N} > 2 THEN {_N} ** 2 / ({_N} - 1) / ({_N} - 2) * {_THIRD} / {_VAR} ** 1.5 END"
_EXCESS = f"({_N} ** 2 * ({_N} + 1) / ({_N} - 1) * {_FOURTH} / {_VAR} ** 2 - 3 * ({_N} - 1) ** 2)"
_KURTOSIS = f"CASE WHEN {_N} > 3 THEN {_EXCESS} / ({_N} - 2) / ({_N} - 3) END"

AGGREGATES = {
    aggregate.name: aggregate
    for aggregate in (
        Aggregate("count", "number", "count(*) $only", "count", "any", "count", needs_value=False),
        Aggregate("sum", "sum", "coalesce($sum($value) $only, 0)", "sum", gives="total"),
        Aggregate("mean", "mean", "favg($number) $only", "mean"),
        Aggregate("min", "smallest", "min($value) $only", "min", "any", "value"),
        Aggregate("max", "largest", "max($value) $only", "max", "any", "value"),
        Aggregate("std", "sample standard deviation", "stddev_samp($centered) $only", "std"),
        Aggregate("var", "sample variance", _VAR, "var"),
        Aggregate("skew", "sample skewness", _SKEW, "skew"),
        Aggregate("kurtosis", "sample excess kurtosis", _KURTOSIS, "kurtosis"),
        Aggregate("count_distinct", "number of distinct", "count(DISTINCT $value) $only", "distinct", "any", "count"),
        Aggregate("median", "median", "quantile_cont($number, $parameter) $only", "quantile", parameter=0.5),
        Aggregate("mode", "most common", "mode($value ORDER BY $value) $only", "mode", "any", "value"),
        Aggregate("first", "first", "arg_min($value, $order) $only", "oldest", "any", "value", ordered=True),
        Aggregate("last", "last", "arg_max($value, $order) $only", "newest", "any", "value", ordered=True),
        _since("first", "min"),
        _since("last", "max"),
        replace(_decayed("decayed_sum", "sum", _DECAYED_SUM), scales_with_age=True),
        _decayed("decayed_mean", "mean", f"sum($number * {_WEIGHT}) $only / sum({_WEIGHT}) $only"),
        Aggregate("trend", "daily trend", _TREND, "trend", needs_event=True),
    )
}
LATEST = replace(
    AGGREGATES["last"], name="latest", in_words="latest", sql="arg_max_null($value, $order) $only", skips_null=False
)
"""What a `Latest` feature computes: unlike `last`, it does not skip a NULL."""
LONGEST_LIST = 1000
ENTROPY = Aggregate("entropy", "entropy", "entropy($value) $only", "entropy", "any")
MAD = Aggregate("mad", "median absolute deviation", "mad($number) $only", "mad", parameter=0.5)
"""These two, and `discrete_quantile`, have no name in a spec. They stand for calls in an aggregate expression."""


def discrete_quantile(fraction: str) -> Aggregate:
    """The least value with at least this fraction of them at or below it. The fraction is a decimal, and exact.

    A negative one counts down from the greatest value.
    """
    name, sql = "quantile_disc", f"quantile_disc($value, {fraction}) $only"
    return Aggregate(name, f"quantile {fraction}", sql, "quantile_disc", "any", "value", parameter=float(fraction))


def nth(n: int) -> Aggregate:
    """The value in the `n`th newest fact, NULL or not; NULL if there are fewer facts.

    >>> nth(1) is LATEST, nth(2).parameter
    (True, 2)
    """
    sql = "(arg_max({'value': $value}, $order, $parameter) $only)[$parameter].value"
    # The middle one of three equal facts is the same both ways, so look at the first of its equals.
    newest = "(arg_max({'value': $value, 'at': row($sequence)}, $order, $parameter) $only)"
    tie_sql = f"list_filter({newest}, lambda entry: entry.at = {newest}[$parameter].at)[1].value"
    later = replace(LATEST, name=f"nth{n}", in_words=f"latest but {n - 1}", sql=sql, tie_sql=tie_sql, parameter=n)
    return LATEST if n == 1 else later


def named(name: str) -> Aggregate | None:
    """
    >>> named("p90").parameter, named("last3").parameter, named("regr_slope(y, x)")
    (0.9, 3, None)
    """
    if (match := re.fullmatch(r"p([0-9]{1,3}(?:\.[0-9]{1,6})?)", name)) and float(match[1]) <= 100:
        return replace(
            AGGREGATES["median"], name=name, in_words=f"percentile {match[1]}", parameter=float(match[1]) / 100
        )
    if (match := re.fullmatch(r"last([1-9][0-9]{0,3})", name)) and int(match[1]) <= LONGEST_LIST:
        sql = "arg_max($value, $order, $parameter) $only"
        return Aggregate(name, f"last {match[1]}", sql, "newest", "any", "list", ordered=True, parameter=int(match[1]))
    if (match := re.fullmatch(r"top([1-9][0-9]{0,3})", name)) and int(match[1]) <= LONGEST_LIST:
        sql = f"arg_min(DISTINCT $value, ({_HEAVIEST_FIRST}, $value), $parameter) $only"
        return Aggregate(name, f"top {match[1]}", sql, "top", "any", "list", parameter=int(match[1]), takes_weight=True)
    return AGGREGATES.get(name)
