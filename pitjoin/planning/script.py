"""A whole program as one query."""

from pitjoin.planning.queries import lookup_query
from pitjoin.planning.steps import Lookup, Program, Projection, Publish, Relation, Subprogram, View
from pitjoin.planning.templates import aliased, all_of, chained
from pitjoin.specs.quoting import identifier


def as_query(program: Program, relations: dict[str, str]) -> str:
    """`relations` holds the query behind each table that the program reads and does not make."""
    steps = {f"{identifier(name)} AS NOT MATERIALIZED": query for name, query in relations.items()}
    spine = _add_steps(program, "", steps)
    columns = aliased({name: identifier(column) for name, column in program.outputs})
    return chained(steps, f"SELECT {columns}\nFROM {spine} AS spine{_required(program)}\nORDER BY spine.row")


def _required(program: Program) -> str:
    present = all_of(f"spine.{identifier(name)} IS NOT NULL" for name in program.required)
    return f"\nWHERE {present}" if program.required else ""


def _add_relation(relation: Relation, steps: dict[str, str]) -> None:
    name = identifier(relation.name)
    if isinstance(relation, View):
        kept = relation.materialized or relation.order
        steps[f"{name} AS {'MATERIALIZED' if kept else 'NOT MATERIALIZED'}"] = relation.sql
    else:
        spine = _add_steps(relation.program, f"{relation.name}.", steps)
        steps[name] = f"FROM {spine}"


def _add_steps(program: Program, prefix: str, steps: dict[str, str]) -> str:
    """Adds the program's common table expressions to `steps`, and returns the name of its last spine."""

    def named(name: str) -> str:
        return identifier(f"{prefix}{name}") if prefix else name

    for relation in program.prelude:
        _add_relation(relation, steps)
    spine = named("decisions")
    numbered = f"SELECT row_number() OVER () AS row, * FROM (\n{program.decisions}\n)"  # lookups are joined back by it
    steps[f"{spine} AS MATERIALIZED"] = numbered if prefix else program.decisions
    for number, step in enumerate(program.steps, 1):
        match step:
            case View() | Subprogram():
                _add_relation(step, steps)
                continue
            case Publish():
                steps[identifier(step.name)] = f"SELECT {', '.join(map(identifier, step.columns))} FROM {spine}"
                continue
            case Lookup():
                facts, lookup = named(f"facts_{number}"), named(f"lookup_{number}")
                steps[facts] = step.facts
                steps[lookup] = lookup_query(step, spine, facts, ties=False)
                query = f"FROM {spine} JOIN {lookup} USING (row)"
            case Projection():
                query = f"SELECT {aliased(step.columns, '*')}\nFROM {spine}"
        steps[spine := named(f"spine_{number}")] = query
    return spine
