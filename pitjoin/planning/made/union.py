"""A `Union`: the states of each part, one under another."""

from dataclasses import replace

from pitjoin.planning.binding import Binding
from pitjoin.planning.source_rows import sort_key
from pitjoin.planning.states import States, Viewpoint
from pitjoin.planning.steps import View
from pitjoin.planning.timing.ticks import ALWAYS, NEVER
from pitjoin.planning.types import Typed
from pitjoin.rules.extents import Boundary
from pitjoin.rules.made import MadeTable
from pitjoin.rules.timing import ResolvedTable
from pitjoin.specs.quoting import literal
lazy from pitjoin.planning.made.relations import Relations


def united(relations: Relations, table: MadeTable, viewpoint: Viewpoint) -> States:
    wanted = relations.wanted(table, viewpoint)
    parts = [_part(relations, table, index, viewpoint, wanted) for index in range(len(table.inputs))]
    delays = {part.delay for part in parts}
    whole = States(
        relations.name(table, "parts"),
        values=dict.fromkeys(wanted, ""),
        clocks={name: "" for part in parts for name in part.clocks},
        event=ALWAYS if all(part.event == ALWAYS for part in parts) else "event",
        began="began",
        visible_until="visible_until" if any(part.expires for part in parts) else NEVER,
        extras={name: "" for part in parts for name in part.extras},
        delay=delays.pop() if len(delays) == 1 else None,
    )
    queries = []
    for part in parts:
        missing = {"began": part.began, "visible_until": NEVER, "arrival": part.event, "tied_versions": "false"}
        missing |= {"inclusive": "0"} | {f"clock.{name}": ALWAYS for name in whole.clocks}
        queries.append(part.query({name: part.fields.get(name) or missing.get(name, "NULL") for name in whole.fields}))
    query = "\nUNION ALL\n".join(f"({query})" for query in queries)
    return whole.stored_in(relations.add(View(whole.relation, query, tuple(dict.fromkeys(p.input for p in parts)))))


def in_union(binding: Binding, table: MadeTable, part: ResolvedTable, name: str, sql: str) -> Typed:
    """A part's column. Naive times keep their zone, where the parts' zones differ."""
    value = Typed(sql, binding.columns[part][name]).portable()
    naive = all(Typed("", binding.columns[other].get(own, "")).family != "zoned" for other, own in table.holders(name))
    return value if naive and table.zone == part.zone else value.in_zone(part.zone)


def _part(relations: Relations, table: MadeTable, index: int, viewpoint: Viewpoint, wanted: list[str]) -> States:
    binding, part = relations.binding, table.inputs[index]
    own = {name: spelled for name in wanted for holder, spelled in table.holders(name) if holder is part}
    states = relations.states(part, viewpoint, list(own.values()))
    values = {name: Typed("NULL", '"NULL"') for name in wanted}
    values |= {name: Typed(literal(part.name), "VARCHAR") for name in table.own_columns if name in wanted}
    values |= {name: in_union(binding, table, part, spelled, states.values[spelled]) for name, spelled in own.items()}
    numbered = {
        name: sort_key([str(index), sql]) for name, sql in states.extras.items() if name in ("identity", "position")
    }
    extras = {**states.extras, **numbered}
    if "tie" in extras and _tie_types(binding, table) is None:
        extras["tie"] = sort_key([str(index), extras["tie"]])
    if table.boundary is Boundary.BY_PART and part.boundary is Boundary.INCLUSIVE:
        extras["inclusive"] = "1"
    return replace(
        states,
        values={name: value.cast(binding.columns[table][name]).sql for name, value in values.items()},
        clocks={name: states.clocks[spelled] for name, spelled in own.items() if spelled in states.clocks},
        extras=extras,
    )


def _tie_types(binding: Binding, table: ResolvedTable) -> tuple[str, ...] | None:
    """The kind of each expression in a table's `tie_break`; None if its parts' cannot be compared."""
    if not (isinstance(table, MadeTable) and table.passed_on):
        ties = (tie for tie in table.ties if all(name in binding.columns[table] for name in tie.columns))
        return tuple(binding.value(table, tie).family for tie in ties)
    kinds = {_tie_types(binding, part) for part in table.passed_on} - {()}
    return None if len(kinds) > 1 else next(iter(kinds), ())
