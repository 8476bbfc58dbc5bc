"""From a table's states to a lookup's *facts*: a key, an event time, values, and the decision times that see them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pitjoin.planning.binding import Binding
from pitjoin.planning.source_rows import sort_key
from pitjoin.planning.states import States, Viewpoint
from pitjoin.planning.timing.availability import Availability, known_after
from pitjoin.planning.timing.ticks import ALWAYS, NEVER
from pitjoin.rules.extents import Boundary
from pitjoin.rules.nodes import GroupNode, LookupNode
from pitjoin.rules.timing import columns_of
from pitjoin.specs.expressions import Expression


def columns_read(nodes: Iterable[LookupNode]) -> tuple[str, ...]:
    """What some lookups name in the table that they look up."""
    uses = (use for node in nodes for use in node.uses() if isinstance(node, GroupNode) or not use.on_row)
    return columns_of(*(use.expression for use in uses))


class Facts:
    """The facts behind some nodes, which share a table, keys and event time. They have the first one's lag."""

    def __init__(self, nodes: Sequence[LookupNode], states: States, binding: Binding, viewpoint: Viewpoint) -> None:
        self.nodes, self.node, self.table = nodes, nodes[0], nodes[0].source
        self.binding, self.viewpoint, self.reading = binding, viewpoint, viewpoint.reading
        self.availability = Availability(binding, self.table, self.reading, viewpoint.own_lags, states.value_as_of)
        own_event = self.node.own_event
        states = self._at_own_event(states, own_event) if own_event and own_event != self.table.event else states
        if isinstance(self.node, GroupNode) and viewpoint.event_ticks and not self.reading.future:
            # An `Enrich` still sees the rows that ended after its event, so it must not see those that replaced them.
            states = states.not_before(known_after(binding, states.event, viewpoint.event_lags, viewpoint.event_ticks))
        self.states = self._by_part(states) if self.table.boundary is Boundary.BY_PART else states

    @property
    def keys(self) -> dict[str, str]:
        node, binding = self.node, self.binding
        values = ((key, binding.term(self.table, key.source, self.states.value_as_of)) for key in node.keys)
        return {
            f"key_{index}": value.as_key(binding.key_type(node, key)) if node.matches_row else value.sql
            for index, (key, value) in enumerate(values)
        }

    @property
    def event_is_timed(self) -> bool:
        return self.node.event is not None

    @property
    def order(self) -> dict[str, str]:
        """What ranks facts that share an event time."""
        return {name: self.states.extras[name] for name in ("arrival", "tie") if name in self.states.extras}

    def place(self, values: Iterable[str]) -> str:
        """What sorts facts from oldest to newest, and those that tie by `values`."""
        ranks = (f"{sql} IS NOT NULL, {sql}" if name == "tie" else sql for name, sql in self.order.items())
        return f"row({', '.join([self.states.event, *ranks, *values])})"

    def holds(self, condition: Expression) -> str:
        return self.binding.condition(self.table, condition, self.states.value_as_of)

    def conditions(self, node: LookupNode) -> list[str]:
        """A node's `where` and `per`."""
        buckets = (
            (self.binding.value(self.table, name, self.states.value_as_of), value) for name, value in node.bucket
        )
        return [*map(self.holds, filter(None, [node.where])), *(f"{b.sql} = {b.constant(v)}" for b, v in buckets)]

    def query(self, values: Mapping[str, str], conditions: Iterable[str] = (), states: States | None = None) -> str:
        """`states` are these facts' own, seen in another way."""
        states, keys = states or self.states, self.keys
        times = {"event": states.event, "visible_from": states.visible_from, "visible_until": states.visible_until}
        keyed = (f"{sql} IS NOT NULL" for sql in keys.values())
        return states.query({**keys, **times, **self.order, **values}, [*keyed, *conditions])

    def as_today(self, ahead: int) -> States:
        """Each row's last state, shown to the decisions up to `ahead` ticks before its event. For outcomes alone."""
        states = self.states
        last = (f"{states.visible_until} = {NEVER}", f"{states.visible_from} < {NEVER}") if states.delay is None else ()
        return replace(
            states,
            visible_from=f"earlier({states.event}, {ahead})",
            visible_until=NEVER,
            conditions=(*states.conditions, *last),
            delay=-ahead,
        )

    def _by_part(self, states: States) -> States:
        """For a `Union` of which only some parts are inclusive. At one event time, their rows are the older.

        An inclusive row is in (start, end] just when the tick before it is in [start, end), so it moves to that tick.
        """
        inclusive, moves = states.extras.get("inclusive", "0"), self.node.has_edges_by_part
        if not (self.reading.future or self.reading.own_instant or isinstance(self.node, GroupNode)):
            states = states.not_before(f"later({states.event}, 1 - {inclusive})")  # a group is not inclusive
        # Once moved, a row shares its tick with the other parts' rows that came just before it.
        order = {"arrival": f"({inclusive if moves else f'1 - {inclusive}'})::BIGINT"}
        if ranks := [states.extras[name] for name in ("arrival", "tie") if name in states.extras]:
            order["tie"] = sort_key(ranks)
        states = replace(states, extras={**states.extras, **order}, delay=None)
        return replace(states, event=f"earlier({states.event}, {inclusive})") if moves else states

    def _at_own_event(self, states: States, time: Expression) -> States:
        event = self.availability.tick(time)
        states = replace(states, event=event, began=self.availability.began(time), delay=None)
        if self.reading.future and not self.reading.windows:
            return replace(states, event=f"coalesce({event}, {ALWAYS})")
        states = replace(states, conditions=(*states.conditions, f"{event} IS NOT NULL"))
        return states if self.reading.future else states.not_before(self.availability.after(event))
