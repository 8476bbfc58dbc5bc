"""Rewrites a user's own aggregate expression so that it can run over a window frame, or be merged from parts.

The text is as DuckDB writes it, with a FILTER clause on every aggregate call.
"""

import re
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_NAME = re.compile(r'"?(\w+)"?$')
_SORT_TERM = re.compile(r"(.*?)(?: (ASC|DESC))?(?: NULLS (FIRST|LAST))?", re.DOTALL)
_PICKS = {"first": "arg_min_null", "arbitrary": "arg_min_null", "last": "arg_max_null", "any_value": "arg_min"}
_EXTREMES = re.compile(r"(?:arg_?(min|max)|(min|max)_by)(_null)?")
_COUNTS = {"count", "count_star", "regr_count", "approx_count_distinct"}
_MERGEABLE = _COUNTS | {
    *("sum", "fsum", "kahan_sum", "sumkahan", "avg", "favg", "mean", "decimal_average", "product", "min", "max"),
    *("count_if", "countif", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor", "skewness", "kurtosis"),
    *("kurtosis_pop", "sem", "stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop"),
}
_OF_PAIRS = re.compile(rf"corr|covar_(pop|samp)|regr_\w+|{_EXTREMES.pattern}")


class AggregateCall(NamedTuple):
    function: str
    arguments: str

    @property
    def is_mergeable(self) -> bool:
        """Whether its state is of fixed size, and does not rest on the order of the rows."""
        return self._takes(2) if _OF_PAIRS.fullmatch(self.function) else self.function in _MERGEABLE and self._takes(1)

    @property
    def is_histogram(self) -> bool:
        """Whether it counts each value. That can be merged too, at a cost that grows with the distinct values."""
        return self.function == "histogram" and self._takes(1)

    def _takes(self, count: int) -> bool:
        """Whether it has so many arguments, with no DISTINCT or ORDER BY."""
        is_plain = not self.arguments.startswith("DISTINCT ") and len(_split(self.arguments, " ORDER BY ")) == 1
        return is_plain and len(_split(self.arguments, ", ")) == count


def framed(sql: str, frame: str) -> str:
    """
    >>> framed("sum(x) FILTER (WHERE y <> ')') + 1", "w")
    "sum(x) FILTER (WHERE y <> ')') OVER w + 1"
    """
    return _rewritten(sql, lambda name, arguments, only: f"{name}({arguments}){only} OVER {frame}")


def without_sorting(sql: str) -> str:
    """Makes each call that picks one row by ORDER BY pick it by a sort key. DuckDB would sort every frame afresh.

    >>> without_sorting("last(x ORDER BY y DESC) FILTER (WHERE z)")
    "arg_max_null(x, create_sort_key(y, 'DESC NULLS LAST')) FILTER (WHERE z)"
    """
    return _rewritten(sql, lambda name, arguments, only: _picked(name, arguments) + only)


def calls_in(sql: str) -> list[AggregateCall]:
    calls = []

    def noted(name: str, arguments: str, only: str) -> str:
        calls.append(AggregateCall(name.strip('"').lower(), arguments))
        return f"{name}({arguments}){only}"

    _rewritten(sql, noted)
    return calls[::-1]


def is_mergeable(sql: str) -> bool:
    """
    >>> [is_mergeable(f"{call} FILTER (WHERE z)") for call in ("corr(x, y)", "max(x, 3)", "sum(DISTINCT x)")]
    [True, False, False]
    """
    return all(call.is_mergeable or call.is_histogram for call in calls_in(sql))


def is_of_sets(sql: str) -> bool:
    """Whether a repeated row makes no difference to any call.

    >>> [is_of_sets(f"list({value}) FILTER (WHERE z)") for value in ("DISTINCT x", "x")]
    [True, False]
    """
    return "$sequence" not in sql and all(call.arguments.startswith("DISTINCT ") for call in calls_in(sql))


def merged(sql: str, state_of: Callable[[str], str], histogram_of: Callable[[str], str]) -> str:
    """Makes each call merge parts of its rows. Given a call on one part, each function names what merges them all.

    >>> merged("1 - corr(x, y) FILTER (WHERE z)", lambda call: "state", str)
    '1 - finalize(state)'
    """

    def merging(name: str, arguments: str, only: str) -> str:
        call, function = f"{name}({arguments}){only}", name.strip('"').lower()
        result = histogram_of(call) if function == "histogram" else f"finalize({state_of(f'{call} EXPORT_STATE')})"
        return f"coalesce({result}, 0)" if function in _COUNTS else result

    return _rewritten(sql, merging)


def _picked(name: str, arguments: str) -> str:
    listed, *order = _split(arguments, " ORDER BY ")
    value, *others = _split(listed, ", ")
    function = name.strip('"').lower()
    if order and not value.startswith("DISTINCT "):
        terms = _split(order[0], ", ")
        if function in _PICKS:
            return f"{_PICKS[function]}({value}, {_sort_key(terms)})"
        if len(others) == 1 and (extreme := _EXTREMES.fullmatch(function)):
            key = _sort_key([f"{others[0]} {'DESC' if 'max' in function else 'ASC'}", *terms])
            return f"arg_min{extreme[3] or ''}({value}, CASE WHEN ({others[0]}) IS NOT NULL THEN {key} END)"
    return f"{name}({arguments})"


def _sort_key(terms: list[str]) -> str:
    parts = (match.groups() for term in terms if (match := _SORT_TERM.fullmatch(term)))
    keys = (f"{key}, '{direction or 'ASC'} NULLS {nulls or 'LAST'}'" for key, direction, nulls in parts)
    return f"create_sort_key({', '.join(keys)})"


def _rewritten(sql: str, rewrite: Callable[[str, str, str], str]) -> str:
    """Replaces each aggregate call with what `rewrite` makes of its name, its arguments and its FILTER clause."""
    masked, depths = _scanned(sql)
    for match in reversed(list(re.finditer(r"\) FILTER \(", masked))):
        closing, outside = match.start(), depths[match.start()]
        opening = max(index for index in range(closing) if depths[index] == outside) + 1
        end = depths.index(outside, match.end()) + 1
        if name := _NAME.search(sql, 0, opening):
            sql = sql[: name.start()] + rewrite(name[0], sql[opening + 1 : closing], sql[closing + 1 : end]) + sql[end:]
    return sql


def _split(sql: str, separator: str) -> list[str]:
    """Cuts at each separator that is outside all quotes and brackets."""
    masked, depths = _scanned(sql)
    cuts = [match.start() for match in re.finditer(separator, masked) if depths[match.start()] == 0]
    return [
        sql[start:end] for start, end in zip([0, *(cut + len(separator) for cut in cuts)], [*cuts, None], strict=True)
    ]


def _scanned(sql: str) -> tuple[str, list[int]]:
    """The text with all that is quoted blanked out, and how many brackets are open after each character."""
    masked = _QUOTED.sub(lambda match: "_" * len(match[0]), sql)
    return masked, list(accumulate(1 if each in "([{" else -1 if each in ")]}" else 0 for each in masked))
