"""A whole program as one query."""

from pitjoin.planning.queries import lookup_query
from pitjoin.planning.steps import Lookup, Program, Projection, Subprogram
from pitjoin.planning.templates import aliased, all_of, chained
from pitjoin.specs.quoting import identifier


def as_query(program: Program, relations: dict[str, str]) -> str:
    """`relations` holds the query behind each table that the program reads."""
    steps = {f"{identifier(name)} AS NOT MATERIALIZED": query for name, query in relations.items()}
    spine = _add_steps(program, "", steps)
    columns = aliased({name: identifier(column) for name, column in program.outputs})
    only = (
        f"\nWHERE {all_of(f'{identifier(name)} IS NOT NULL' for name in program.required)}" if program.required else ""
    )
    return chained(steps, f"SELECT {columns}\nFROM {spine} AS spine{only}\nORDER BY spine.row")


def _add_steps(program: Program, prefix: str, steps: dict[str, str]) -> str:
    """Returns the name of the last spine."""
    spine = f"{prefix}decisions"
    # A history has a row for each version of a decision, so its rows are numbered afresh.
    renumbered = f"SELECT * REPLACE (row_number() OVER () AS row) FROM (\n{program.decisions}\n)"
    steps[f"{spine} AS MATERIALIZED"] = renumbered if prefix else program.decisions
    for number, step in enumerate(program.steps, 1):
        if not isinstance(step, Lookup | Projection | Subprogram):
            continue
        if isinstance(step, Subprogram):
            steps[step.name] = f"FROM {_add_steps(step.program, f'{step.name}_', steps)}"
            continue
        if isinstance(step, Lookup):
            facts, lookup = f"{prefix}facts_{number}", f"{prefix}lookup_{number}"
            steps[facts] = step.facts
            steps[lookup] = lookup_query(step, spine, facts, ties=False)
            query = f"FROM {spine} JOIN {lookup} USING (row)"
        else:
            query = f"SELECT {aliased(step.columns, '*')}\nFROM {spine}"
        steps[spine := f"{prefix}spine_{number}"] = query
    return spine
