"""The arithmetic of a Feast on-demand view, as SQL. Anything else is refused, since pandas and SQL differ on it."""

import ast
from collections.abc import Callable

_OPERATORS: dict[type[ast.operator], str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}


class UntranslatableError(Exception):
    """Its text is the reason that the user is shown."""


def assignments(function_text: str) -> tuple[str, dict[str, ast.expr]]:
    """The name of the input, and each output's formula, for a function that only fills a new DataFrame."""
    match ast.parse(function_text).body:
        case [ast.FunctionDef(args=ast.arguments(args=[inputs]), body=body) as function]:
            steps = body[1:] if ast.get_docstring(function) is not None else body
        case _:
            steps = []
    match steps:
        case [ast.Assign([ast.Name(frame)], ast.Call(empty, [], [])), *fills, ast.Return(ast.Name(returned))]:
            if frame == returned != inputs.arg and ast.unparse(empty).endswith("DataFrame"):
                return inputs.arg, dict(_filled(step, frame) for step in fills)
    raise UntranslatableError("its function does more than fill a new DataFrame; write it as a `Derived`")


def _filled(step: ast.stmt, frame: str) -> tuple[str, ast.expr]:
    match step:
        case ast.Assign([ast.Subscript(ast.Name(name), ast.Constant(str(column)))], formula) if name == frame:
            return column, formula
    raise UntranslatableError(f"its function has the step `{ast.unparse(step)[:60]}`; write it as a `Derived`")


def as_sql(formula: ast.expr, inputs: str, column: Callable[[str], str], nested: bool = False) -> str:
    """`column` gives the SQL for a column of the DataFrame `inputs`."""
    match formula:
        case ast.Subscript(ast.Name(name), ast.Constant(str(read))) if name == inputs:
            return column(read)
        case ast.Constant(int(number) | float(number)) if not isinstance(number, bool):
            return repr(number)
        case ast.UnaryOp(ast.USub(), operand):
            return f"(-{as_sql(operand, inputs, column, True)})"
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            sql = f" {_OPERATORS[type(operator)]} ".join(as_sql(side, inputs, column, True) for side in (left, right))
            return f"({sql})" if nested else sql
    raise UntranslatableError(f"`{ast.unparse(formula)[:60]}` is not plain arithmetic; write it as a `Derived`")
