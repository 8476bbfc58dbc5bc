"""An `Enrich` at the event: a program whose decisions are the rows of its source."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pitjoin.planning.binding import Binding, spine_column
from pitjoin.planning.measures import Anchor
from pitjoin.planning.stage import Stage, sharing_facts
from pitjoin.planning.states import States, Viewpoint
from pitjoin.planning.steps import Program
from pitjoin.planning.timing.availability import Availability, binding_lags, known_after, longest_wait
from pitjoin.planning.timing.readings import AS_OF
from pitjoin.planning.timing.ticks import ALWAYS
from pitjoin.rules.extents import Boundary
from pitjoin.rules.leaks import is_static
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import LookupNode, Node
from pitjoin.rules.timing import Lag, columns_of
lazy from pitjoin.planning.made.relations import Relations


def enriched(relations: Relations, table: MadeTable, viewpoint: Viewpoint) -> States:
    binding, wanted = relations.binding, relations.wanted(table, viewpoint)
    rows = source_states(relations, table, viewpoint, wanted)
    nodes = [table.providers[name] for name in wanted if name in table.providers]
    if not any(isinstance(node, LookupNode) for node in nodes):
        return computed(binding, rows, nodes)
    stage, lags = Stage(binding), {node: _lags(binding, node, viewpoint) for node in nodes}
    for layer in in_layers(binding, nodes):
        project_computed(stage, layer)
        lookups = (node for node in layer if isinstance(node, LookupNode))
        for group in sharing_facts(binding, lookups, lambda node: (lags[node], _ages_in_days(binding, node))):
            _look_up(relations, stage, group, lags[group[0]], viewpoint, rows)
    spine = stage.spine(rows.query({"t": rows.event, **rows.fields}))
    name = relations.run(table, stage, Program(rows.relation, spine, tuple(stage.steps), record=rows.record))
    states = replace(rows, values={**rows.values, **dict.fromkeys((node.name for node in nodes), "")}).stored_in(name)
    clocks = {node.name: _clock(binding, node, lags, states, viewpoint) for node in nodes}
    return with_clocks(states.masked(clocks), nodes, clocks)


def source_states(relations: Relations, table: MadeTable, viewpoint: Viewpoint, wanted: Iterable[str]) -> States:
    passed = {name: own for name in wanted if name not in table.providers for _, own in table.holders(name)}
    return relations.states(table.inputs[0], viewpoint, list(passed.values()))


def in_layers(binding: Binding, nodes: Iterable[Node]) -> list[list[Node]]:
    chosen = set(nodes)
    return [own for layer in binding.resolved.layers if (own := [node for node in layer if node in chosen])]


def computed(binding: Binding, states: States, nodes: Sequence[Node]) -> States:
    """Adds expressions over the row, which need no step of their own."""
    for node in (node for layer in in_layers(binding, nodes) for node in layer):
        value = binding.defaulted(node, binding.derived(node, states.value_as_of))
        states = replace(states, values={**states.values, node.name: value.sql})
    return states


def project_computed(stage: Stage, layer: Sequence[Node]) -> None:
    binding, nodes = stage.binding, [node for node in layer if not isinstance(node, LookupNode)]
    values = {spine_column(node): binding.defaulted(node, binding.derived(node)).sql for node in nodes}
    stage.project(values, (f"row.{name}" for name in columns_of(*(node.value for node in nodes))))


def with_clocks(states: States, nodes: Sequence[Node], clocks: dict[str, str]) -> States:
    return replace(
        states, clocks={**states.clocks, **{n.name: clocks[n.name] for n in nodes if clocks[n.name] != ALWAYS}}
    )


def _lags(binding: Binding, node: Node, viewpoint: Viewpoint) -> tuple[Lag, ...] | None:
    """What must pass after a row's event before a lookup for it is final; None if it is the same at any time."""
    resolved = binding.resolved
    if not isinstance(node, LookupNode) or is_static(resolved, node):
        return None
    if not viewpoint.reading.lags:
        return ()
    lineage = resolved.traced(node)
    tables = (node.row, *(lookup.source for lookup, _ in lineage.lookups))
    of_rows = (lag for table in tables for lag in Availability(binding, table, AS_OF, viewpoint.own_lags).lags())
    return tuple(binding_lags([*of_rows, *(lag for lag, _ in lineage.lags())]))


def _ages_in_days(binding: Binding, node: LookupNode) -> bool:
    return binding.is_daily(node.row) and binding.is_daily(node.source, node.own_event)


def _look_up(
    relations: Relations,
    stage: Stage,
    nodes: Sequence[LookupNode],
    lags: tuple[Lag, ...] | None,
    viewpoint: Viewpoint,
    rows: States,
) -> None:
    binding, node = stage.binding, nodes[0]
    scope = "features" if viewpoint.reading.own_row else viewpoint.scope
    inner = Viewpoint(viewpoint.reading.inside_enrich, scope, viewpoint.own_lags)
    if lags is None:
        stage.look_back(relations.facts(nodes, inner))
        return
    is_self = node.owner is not None and node.source is node.owner.inputs[0]
    facts = relations.facts(nodes, replace(inner, event_lags=lags, event_ticks=1 + is_self))
    ages_from = "began" if _ages_in_days(binding, node) and "began" in rows.fields else "t"
    anchor = Anchor(stage.tick_column(known_after(binding, "t", lags, 1)), longest_wait(binding, lags) + 1, ages_from)
    stage.look_back_later(facts, anchor, Boundary.STRICT if is_self else Boundary.INCLUSIVE)


def _clock(
    binding: Binding, node: Node, lags: dict[Node, tuple[Lag, ...] | None], states: States, viewpoint: Viewpoint
) -> str:
    """When an added column shows: just after its own lookup is final, and those that it builds on."""
    reading = viewpoint.reading
    timed = [own for each in (node, *binding.resolved.under(node)) if (own := lags.get(each)) is not None]
    if not timed or reading.future:
        return ALWAYS
    waits = binding_lags(lag for own in timed for lag in own)
    availability = Availability(binding, node.row, reading, viewpoint.own_lags)
    row_waits = binding_lags(availability.lags())
    if (
        len(node.row.bases) == 1
        and availability.strict
        and not reading.own_row
        and binding_lags([*row_waits, *waits]) == row_waits
    ):
        return ALWAYS  # the row itself comes no sooner
    return known_after(binding, states.event, waits, 1)
