"""The one place where the templates in `sql/` are filled."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files

from pitjoin.specs.quoting import identifier

_HOLE = re.compile(r"\$([a-z_]+|\$)")
_QUOTED_OR_BREAK = re.compile(r"""("[^"]*"|'[^']*'|--[^\n]*)|\n""")


@cache
def _template(name: str) -> str:
    return (files("pitjoin.sql") / f"{name}.sql").read_text(encoding="utf-8").strip()


def fill(template: str, /, **holes: str | int) -> str:
    """The query in `sql/<template>.sql`. The holes take SQL: names and values must be quoted already."""
    return substitute(_template(template), holes)


def substitute(text: str, holes: Mapping[str, str | int]) -> str:
    """Raises KeyError for a hole that is left unfilled; `$$` is a `$`. What fills a hole is never searched for more."""

    def filled(match: re.Match[str]) -> str:
        if match[1] == "$":
            return "$"
        line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        return indented(str(holes[match[1]]), " " * (len(line) - len(line.lstrip())))

    return _HOLE.sub(filled, text)


def indented(sql: str, margin: str) -> str:
    """Indents all lines but the first, leaving alone the line breaks inside quoted names and values."""
    return _QUOTED_OR_BREAK.sub(lambda match: match[1] or f"\n{margin}", sql) if margin and "\n" in sql else sql


def aliased(columns: Mapping[str, str] | Iterable[tuple[str, str]], *before: str) -> str:
    """A select list, one column a line."""
    named = (sql if sql == identifier(name) else f"{sql} AS {identifier(name)}" for name, sql in dict(columns).items())
    return ",\n".join([*before, *named])


def all_of(conditions: Iterable[str | None]) -> str:
    return " AND ".join(dict.fromkeys(each for each in conditions if each and each != "true")) or "true"


def tried(sql: str, otherwise: str = "") -> str:
    """NULL where a user's expression fails. DuckDB cannot try one that calls `error`: that stays, or is `otherwise`."""
    return f"try({sql})" if '"error"(' not in sql else otherwise or sql


def combined(function: str, arguments: Iterable[str], empty: str | int) -> str:
    """`least` or `greatest`, with no call where there is nothing to choose."""
    distinct = list(dict.fromkeys(argument for argument in arguments if argument != str(empty)))
    return f"{function}({', '.join(distinct)})" if len(distinct) > 1 else distinct[0] if distinct else str(empty)


def chained(steps: Mapping[str, str], last: str) -> str:
    """`WITH name AS (query), ...` and then `last`. A name may carry DuckDB's hint, as in `x AS MATERIALIZED`."""
    heads = (name if name.endswith(" MATERIALIZED") else f"{name} AS" for name in steps)
    clauses = (f"{head} (\n    {indented(query, '    ')}\n)" for head, query in zip(heads, steps.values(), strict=True))
    return "WITH " + ",\n".join(clauses) + f"\n{last}"
