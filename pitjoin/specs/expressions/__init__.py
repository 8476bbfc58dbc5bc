"""Users' expressions. DuckDB parses each one, and only the checked tree, written back out, ever reaches a query."""

from pitjoin.specs.expressions.model import ONLY, ORDER, Call, Expression, Split
from pitjoin.specs.expressions.parsing import parse

__all__ = ["ONLY", "ORDER", "Call", "Expression", "Split", "parse"]
