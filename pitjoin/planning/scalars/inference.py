"""DuckDB works out the type of each expression from constants, so no data is read."""

import re
from collections.abc import Callable, Mapping

import duckdb

from pitjoin.findings import reason
from pitjoin.planning.scalars.errors import CONVERT, TypeCheckError, mixed_zones
from pitjoin.planning.scalars.rewriting import may_change, rewritten
from pitjoin.planning.templates import aliased
from pitjoin.planning.types import Typed
from pitjoin.specs.expressions import ONLY, ORDER, Expression
from pitjoin.specs.expressions.model import placeholder
from pitjoin.specs.expressions.syntax import ask

Render = Callable[[str], str]
"""From the name of a column in an expression to the SQL that reads it."""
Describe = Callable[[str], Mapping[str, str]]
"""From a query to the type of each of its columns."""

_INTERNAL = {ONLY: "BOOLEAN", ORDER: "BIGINT"}
_TEXT, _NUMBER = "'(?:[^']|'')*'", r"[0-9]{1,18}(?:\.[0-9]+)?"
_QUOTED = f'{_TEXT}|"(?:[^"]|"")*"'
_OPERAND = r"(?:\bc[0-9]+|\))"
_CONSTANT_OPERAND = re.compile(
    rf"(?P<compared>{_OPERAND} (?:[!<>=]+ |(?:NOT )?IN \()){_TEXT}(?:, {_TEXT})*(?=\))"
    rf"|(?P<operator>{_OPERAND} [-+*/%!<>=]+ )(?P<number>{_NUMBER})(?=\))|{_QUOTED}"
)
"""In SQL as DuckDB writes it, where each operation has its own parentheses."""
_COMPARED_CONSTANT = re.compile(
    rf"(?P<operator> (?:[!<>]?=|[<>]) )(?P<constant>(?!'\s*[0-9]){_TEXT}|{_NUMBER})(?=\))|{_QUOTED}"
)
"""Not text that may be a time."""
_Key = tuple[Expression, tuple[str, ...], str | None]


class Scalars:
    def __init__(self, describe: Describe) -> None:
        self._describe = describe
        self._bound: dict[str, str] = {}
        self._prepared: dict[_Key, tuple[Expression, str]] = {}
        self._shapes: dict[_Key, Expression] = {}

    def typed(self, expression: Expression, types: Mapping[str, str], render: Render, zone: str | None) -> Typed:
        """`types` are those of the columns that it may read, and `zone` is their table's declared `timezone`."""
        if expression.column:
            return Typed(render(expression.column), types[expression.column])
        read = {name: _INTERNAL.get(name) or types[name] for name in expression.gaps}
        if (key := (expression, tuple(read.values()), zone)) not in self._prepared:
            local = self._rewritten(expression, read, zone or "UTC") if may_change(expression, read) else expression
            self._prepared[key] = local, self._type(local, read)
        local, type = self._prepared[key]
        return Typed(_widened(local, read, render), type)

    def _rewritten(self, expression: Expression, types: Mapping[str, str], zone: str) -> Expression:
        """Done once for all the expressions that differ only in the constants that they compare with."""
        constants: dict[str, str] = {}

        def lift(match: re.Match[str]) -> str:
            if not match["constant"]:
                return match[0]
            constants[gap := f"\0constant {len(constants)}"] = match["constant"]
            return match["operator"] + placeholder(gap)

        shape = Expression.from_sql(expression.text, _COMPARED_CONSTANT.sub(lift, expression.sql(placeholder)))
        known = {**types, **dict.fromkeys(constants, '"NULL"')}
        if (key := (shape, tuple(types.values()), zone)) not in self._shapes:
            self._shapes[key] = rewritten(shape, known, zone, lambda part: self._type(part, known))
        return self._shapes[key].filled(expression.text, constants)

    def _type(self, expression: Expression, types: Mapping[str, str]) -> str:
        aliases = {name: f"c{index}" for index, name in enumerate(dict.fromkeys(expression.gaps))}
        sql = _widened(expression, types, aliases.__getitem__)
        return self.type_of(sql, {alias: types[name] for name, alias in aliases.items()}, expression.text)

    def type_of(self, sql: str, types: Mapping[str, str], text: str) -> str:
        """The type of `sql` over columns of these types. `text` is what the user wrote, for the error."""
        columns = aliased({name: f"NULL::{type}" for name, type in types.items()}) or "1"
        key = f"{_CONSTANT_OPERAND.sub(_kind_of_constant, sql)} FROM {columns}"
        if key not in self._bound:
            query = f"SELECT {sql} AS x FROM (SELECT {columns})"
            try:
                self._bound[key] = self._describe(query)["x"]
            except duckdb.Error as error:
                if _binds_if_zones_are_guessed(query):
                    raise mixed_zones(text) from None
                raise TypeCheckError(f"cannot compute `{text}`: {reason(error)}", CONVERT) from None
        return self._bound[key]


def _binds_if_zones_are_guessed(query: str) -> bool:
    """The parser's connection keeps DuckDB's default, which casts between naive and zoned times."""
    try:
        ask(f"DESCRIBE {query}")
    except duckdb.Error:
        return False
    return True


def _widened(expression: Expression, types: Mapping[str, str], render: Render) -> str:
    return expression.sql(lambda name: Typed(render(name), types[name]).roomy().sql)


def _kind_of_constant(match: re.Match[str]) -> str:
    """All that a constant operand adds to the type: that it is text, or a number of so many bits and digits."""
    if match["compared"]:
        return f"{match['compared']}<text>"
    if not match["number"]:
        return match[0]
    whole, _, fraction = match["number"].partition(".")
    return f"{match['operator']}<{int(whole).bit_length()} {len(whole)} {len(fraction)}>"
