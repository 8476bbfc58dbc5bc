"""Users' expressions as typed SQL. DuckDB works out each type from constants, so no data is read."""

from collections.abc import Callable, Mapping

import duckdb

from pitjoin.findings import Code
from pitjoin.planning.templates import aliased
from pitjoin.planning.types import Typed
from pitjoin.rules.faults import Fault
from pitjoin.specs.expressions import ONLY, ORDER, Expression

Render = Callable[[str], str]
"""From the name of a column in an expression to the SQL that reads it."""
Describe = Callable[[str], Mapping[str, str]]
"""From a query to the type of each of its columns."""
CONVERT = "convert one of them in the expression, as in CAST(x AS DOUBLE)"
_LOCAL = "say whose calendar is meant: timezone('Europe/Paris', x) turns the zoned time x into a local one"


class TypeCheckError(Exception):
    """Types or zones that do not go together."""

    def __init__(self, says: str, help: str, code: Code = Code.INVALID_EXPRESSION) -> None:
        self.fault = Fault(code, says, help)


class Scalars:
    def __init__(self, describe: Describe) -> None:
        self._describe = describe
        self._bound: dict[str, str] = {}

    def typed(self, expression: Expression, types: Mapping[str, str], render: Render, zone: str | None) -> Typed:
        """`types` are those of the columns that it may read, and `zone` is their table's declared `timezone`."""
        if expression.column:
            return Typed(render(expression.column), types[expression.column])
        gaps = {ONLY: "BOOLEAN", ORDER: "BIGINT", **{name: types[name] for name in expression.columns}}
        aliases = {name: f"c{index}" for index, name in enumerate(gaps)}

        def widened(spell: Render) -> str:
            return expression.sql(lambda name: Typed(spell(name), gaps[name]).roomy().sql)

        constants = dict(zip(aliases.values(), gaps.values(), strict=True))
        return Typed(widened(render), self.type_of(widened(aliases.__getitem__), constants, expression.text))

    def type_of(self, sql: str, types: Mapping[str, str], text: str) -> str:
        """The type of `sql` over columns of these types. `text` is what the user wrote, for the error."""
        query = f"SELECT {sql} AS x FROM (SELECT {aliased({name: f'NULL::{type}' for name, type in types.items()})})"
        if query not in self._bound:
            try:
                self._bound[query] = self._describe(query)["x"]
            except duckdb.Error as error:
                why = str(error).splitlines()[0].split("Error: ", 1)[-1]
                if "without an explicit time zone" in why:
                    says = f"mixes a zoned time with a date or a naive time, in `{text}`"
                    raise TypeCheckError(says, _LOCAL, Code.MIXED_TIME_ZONES) from None
                raise TypeCheckError(f"cannot compute `{text}`: {why}", CONVERT) from None
        return self._bound[query]
