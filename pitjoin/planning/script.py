"""A whole program as one query."""

from pitjoin.planning.queries import lookup_query
from pitjoin.planning.steps import History, Lookup, Program
from pitjoin.planning.templates import aliased, chained
from pitjoin.specs.quoting import identifier


def as_query(program: Program, relations: dict[str, str]) -> str:
    """`relations` holds the query behind each table that the program reads."""
    steps = {f"{identifier(name)} AS NOT MATERIALIZED": query for name, query in relations.items()}
    ledger = _add_steps(program, "", steps)
    columns = aliased({name: identifier(column) for name, column in program.outputs})
    only = f"\nWHERE {identifier(program.required)} IS NOT NULL" if program.required else ""
    return chained(steps, f"SELECT {columns}\nFROM {ledger} AS ledger{only}\nORDER BY ledger.row")


def _add_steps(program: Program, prefix: str, steps: dict[str, str]) -> str:
    """Returns the name of the last ledger."""
    ledger = f"{prefix}decisions"
    # A history has a row for each version of a decision, so its rows are numbered afresh.
    renumbered = f"SELECT * REPLACE (row_number() OVER () AS row) FROM (\n{program.decisions}\n)"
    steps[f"{ledger} AS MATERIALIZED"] = renumbered if prefix else program.decisions
    for number, step in enumerate(program.steps, 1):
        if isinstance(step, History):
            steps[step.name] = f"FROM {_add_steps(step.program, f'{step.name}_', steps)}"
            continue
        if isinstance(step, Lookup):
            facts, lookup = f"{prefix}facts_{number}", f"{prefix}lookup_{number}"
            steps[facts] = step.facts
            steps[lookup] = lookup_query(step, ledger, facts, ties=False)
            query = f"FROM {ledger} JOIN {lookup} USING (row)"
        else:
            query = f"SELECT {aliased(step.columns, '*')}\nFROM {ledger}"
        steps[ledger := f"{prefix}ledger_{number}"] = query
    return ledger
