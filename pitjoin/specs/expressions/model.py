"""A checked expression: SQL with a gap for each column that it reads."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from pitjoin.specs.aggregates import Aggregate

ONLY, ORDER = "\0only", "\0order"
"""What an aggregate expression reads besides columns: whether a fact counts, and its place among the facts."""

_PREFIX = f"gap_{os.urandom(8).hex()}_"
_PLACEHOLDER = re.compile(f"{_PREFIX}([0-9a-f]*)")


def placeholder(name: str) -> str:
    """An identifier that stands for a column while DuckDB handles the SQL, and that no user's text can hold."""
    return _PREFIX + name.encode().hex()


@dataclass(frozen=True)
class Expression:
    """SQL with a gap for each column that it reads."""

    text: str = field(compare=False)
    pieces: tuple[str, ...]
    gaps: tuple[str, ...]
    unsafe: str | None = None
    """What it holds that is not allowed."""
    unparsed: str | None = field(default=None, compare=False)
    """Why the text had to be taken for a column's name."""
    advice: str | None = field(default=None, compare=False)
    """What to write instead, if it is unsafe or names an unknown column, and looks like a join or a grouping."""
    split: Split | None = field(default=None, compare=False)
    """An aggregate expression's calls, each in terms of the named aggregates if it has an exact equivalent."""

    @classmethod
    def from_sql(cls, text: str, sql: str) -> Expression:
        """From checked SQL in which each column is a `placeholder`."""
        parts = _PLACEHOLDER.split(sql)
        return cls(text, tuple(parts[::2]), tuple(bytes.fromhex(name).decode() for name in parts[1::2]))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name in dict.fromkeys(self.gaps) if name not in (ONLY, ORDER))

    @property
    def column(self) -> str | None:
        """The column that it is, if it is no more than that."""
        return self.gaps[0] if self.pieces == ("", "") else None

    def sql(self, render: Callable[[str], str]) -> str:
        """
        >>> from pitjoin.specs.expressions import parse
        >>> parse("a + b.c", {}).sql(str.upper)
        '((A + (B).c))'
        """
        if self.column:
            return render(self.column)
        filled = (
            (f"({render(name)})" if piece.startswith(".") else render(name)) + piece
            for name, piece in zip(self.gaps, self.pieces[1:], strict=True)
        )
        return f"({self.pieces[0]}{''.join(filled)})"

    def filled(self, text: str, operands: Mapping[str, str]) -> Expression:
        """With some gaps replaced by checked SQL: a constant, or the `placeholder` of another column."""

        def fill(part: Expression) -> Expression:
            rest = (
                (operands.get(gap) or placeholder(gap)) + piece
                for gap, piece in zip(part.gaps, part.pieces[1:], strict=True)
            )
            return Expression.from_sql(text, part.pieces[0] + "".join(rest))

        def fill_call(call: Call) -> Call:
            return Call(
                call.aggregate, call.value and fill(call.value), call.where and fill(call.where), fill(call.original)
            )

        split = self.split and Split(tuple(map(fill_call, self.split.calls)), replace(self.split.outer, text=text))
        return replace(fill(self), advice=self.advice, split=split)


@dataclass(frozen=True)
class Call:
    """A named aggregate of `value`, or of the rows if there is none, over the rows that meet `where`."""

    aggregate: Aggregate | None
    """None if there is no such equivalent, and only `original` can compute it."""
    value: Expression | None
    where: Expression | None
    original: Expression
    """The same call in DuckDB's terms. `Split.outer` expects a result of this expression's type."""


@dataclass(frozen=True)
class Split:
    """An aggregate expression as named aggregates, and a scalar expression over their results."""

    calls: tuple[Call, ...]
    outer: Expression
    """Reads the result of `calls[0]` as the column "0", and so on."""

    @property
    def is_named(self) -> bool:
        """Whether every call is one of the named aggregates."""
        return all(call.aggregate for call in self.calls)
