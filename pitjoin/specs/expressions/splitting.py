"""Recognises the named aggregates inside an aggregate expression, so that it can run on the sweep."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from pitjoin.specs.aggregates import AGGREGATES, ENTROPY, MAD, Aggregate, discrete_quantile, named
from pitjoin.specs.expressions.model import ONLY, ORDER, Call, Expression, Split, placeholder
from pitjoin.specs.expressions.syntax import Node, arguments, function_name, to_sql

_DUCKDB = {
    **{name: name + "({})" for name in ("count", "sum", "min", "max", "kurtosis", "mode", "mad", "entropy")},
    "mean": "avg({})",
    "std": "stddev_samp({})",
    "var": "var_samp({})",
    "skew": "skewness({})",
    "count_distinct": "count(DISTINCT {})",
    "lower": "quantile_disc({}, 0.5)",
    "upper": "quantile_disc({}, -0.5)",
}
"""Each named aggregate as DuckDB calls it."""
_NAMED = AGGREGATES | {"mad": MAD, "entropy": ENTROPY}
_NAMED |= {"lower": discrete_quantile("0.5"), "upper": discrete_quantile("-0.5")}


@dataclass(frozen=True)
class _Formula:
    """A DuckDB aggregate in terms of named ones, each of which is taken of `value`."""

    result: str
    value: str = "{}"


_POPULATION = "(CASE WHEN {count} = 1 THEN 0 ELSE {var} * (({count} - 1) / {count}) END)"
_SUM = "(CASE WHEN {count} > 0 THEN {sum} END)"
_FORMULAS = {
    name: formula
    for names, formula in {
        "count count_star": _Formula("{count}"),
        "sum": _Formula(_SUM),
        "fsum kahan_sum sumkahan": _Formula(_SUM, "CAST({} AS DOUBLE)"),
        "count_if countif": _Formula(_SUM, "CAST({} AS INTEGER)"),
        "avg mean": _Formula("{mean}"),
        "favg": _Formula("{mean}", "CAST({} AS DOUBLE)"),
        "min bool_and any_value": _Formula("{min}"),
        "max bool_or": _Formula("{max}"),
        "stddev stddev_samp": _Formula("{std}"),
        "variance var_samp": _Formula("{var}"),
        "var_pop": _Formula(_POPULATION),
        "stddev_pop": _Formula(f"sqrt({_POPULATION})"),
        "sem": _Formula(f"sqrt({_POPULATION} / {{count}})"),
        "skewness": _Formula("{skew}"),
        "kurtosis": _Formula("{kurtosis}"),
        # From the middle two, DuckDB then rounds a decimal, a time or a text just as it would from them all.
        "median": _Formula("list_median([{lower}, {upper}])"),
        "mode": _Formula("{mode}"),
        "mad": _Formula("{mad}"),
        "entropy": _Formula("{entropy}"),
    }.items()
    for name in names.split()
}
_IGNORE_REPEATS = ("{min}", "{max}")
_ENDS = {"first": "min", "arbitrary": "min", "last": "max"}
_EXTREMES = dict.fromkeys(("arg_min", "argmin", "min_by"), "ASC") | dict.fromkeys(
    ("arg_max", "argmax", "max_by"), "DESC"
)


def split(text: str, outer: Expression, calls: Mapping[str, Node], confined: Mapping[str, str]) -> Split:
    """`outer` has a gap for each of the checked `calls`, under its key. `confined` holds the SQL that runs each."""
    found: dict[Call, int] = {}
    results = {}
    for gap, node in calls.items():
        where = to_sql([node["filter"]])[0] if node["filter"] else None
        if pick := _pick(text, node, where):
            results[gap] = f"({placeholder(str(found.setdefault(pick, len(found))))}).value"
            continue
        if not (match := _formula(node)):
            own = Call(
                None,
                None,
                Expression.from_sql(text, where) if where else None,
                Expression.from_sql(text, confined[gap]),
            )
            results[gap] = placeholder(str(found.setdefault(own, len(found))))
            continue
        formula, definitions = match
        value = formula.value.format(*to_sql(arguments(node)[:1])) if node["arguments"] else None
        columns = {}
        for key, (aggregate, definition) in definitions.items():
            call = _call(text, aggregate, definition, value, where)
            columns[key] = placeholder(str(found.setdefault(call, len(found))))
        results[gap] = formula.result.format(**columns)
    sql = results[outer.column] if outer.column else outer.sql(results.__getitem__)
    return Split(tuple(found), Expression.from_sql(text, sql))


def _pick(text: str, node: Node, where: str | None) -> Call | None:
    """A call that picks one row's value, as the least or greatest of that value behind a sort key."""
    name, given = function_name(node), arguments(node)
    is_plain = not node["distinct"] and not any(each["name"] for each in node["arguments"])
    if not is_plain or name not in {1: _ENDS, 2: _EXTREMES}.get(len(given), ()):
        return None
    columns, orders = to_sql(given), node["order_bys"]["orders"]
    terms = [f"{column}, '{_EXTREMES[name]} NULLS LAST'" for column in columns[1:]]
    for order in orders:
        direction, nulls = (
            "DESC" if "DESC" in order["type"] else "ASC",
            "FIRST" if "FIRST" in order["null_order"] else "LAST",
        )
        terms.append(f"{to_sql([order['expression']])[0]}, '{direction} NULLS {nulls}'")
    key = f"create_sort_key({', '.join(terms)}{', ' if terms else ''}{placeholder(ORDER)}, 'ASC NULLS LAST')"
    value = f"struct_pack(key := {key}, value := {columns[0]})"
    if name in _EXTREMES:
        value = f"CASE WHEN ({columns[0]}) IS NOT NULL AND ({columns[1]}) IS NOT NULL THEN {value} END"
    extreme = _ENDS.get(name, "min")
    return _call(text, _NAMED[extreme], _DUCKDB[extreme], value, where)


def _formula(node: Node) -> tuple[_Formula, dict[str, tuple[Aggregate, str]]] | None:
    """A call's formula, with each aggregate in it and its DuckDB call."""
    name, given = function_name(node), arguments(node)
    if node["order_bys"]["orders"] or node["export_state"] or any(each["name"] for each in node["arguments"]):
        return None
    if name.startswith("quantile") and len(given) == 2 and not node["distinct"] and (fraction := _fraction(given[1])):
        if not (percentile := named(f"p{(Decimal(fraction) * 100).normalize():f}")):
            return None
        aggregate = percentile if name == "quantile_cont" else discrete_quantile(fraction)
        return _Formula("{quantile}"), {"quantile": (aggregate, f"{name}({{}}, {fraction})")}
    formula = _Formula("{count_distinct}") if name == "count" and node["distinct"] else _FORMULAS.get(name)
    if formula is None or len(given) != (0 if name == "count_star" else 1):
        return None
    if node["distinct"] and name != "count" and formula.result not in _IGNORE_REPEATS:
        return None
    return formula, {key: (_NAMED[key], call) for key, call in _DUCKDB.items() if f"{{{key}}}" in formula.result}


def _fraction(node: Node) -> str | None:
    written = node.get("literal", {})
    is_plain = written.get("kind") in ("INTEGER", "NUMERIC") and written["text"].replace(".", "").isdigit()
    return str(written["text"]) if is_plain else None


def _call(text: str, aggregate: Aggregate, definition: str, value: str | None, where: str | None) -> Call:
    original = f"{definition.format(value or '*')} FILTER (WHERE ({placeholder(ONLY)} AND {where or 'true'}))"
    parts = (Expression.from_sql(text, sql) if sql else None for sql in (value, where))
    return Call(aggregate, next(parts), next(parts), Expression.from_sql(text, original))
