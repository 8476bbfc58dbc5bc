"""The time rule: turns a source's rows into facts, each with the interval of decision times that can see it."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from functools import cached_property

from pitjoin.planning.binding import Binding, column
from pitjoin.planning.readings import Reading
from pitjoin.planning.steps import PushdownBounds
from pitjoin.planning.templates import aliased, all_of, chained, combined, fill
from pitjoin.planning.ticks import DAY, stands_for_a_day
from pitjoin.planning.types import Typed
from pitjoin.rules.nodes import Node
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.durations import ZERO
from pitjoin.specs.expressions import Expression
from pitjoin.specs.quoting import identifier

NEVER, ALWAYS = "never()", "always()"


def loaded(binding: Binding, table: TimedSource, columns: Iterable[str]) -> dict[str, str]:
    """A table's columns under our names for them, with NaN as NULL."""
    types = binding.columns[table]
    return {f"row.{name}": Typed(f"source.{identifier(name)}", types[name]).without_nan().sql for name in columns}


def select_from(
    binding: Binding, table: TimedSource, read: Iterable[str], columns: Mapping[str, str], relation: str | None = None
) -> str:
    """The columns `read` of a table, under our names, and `columns` computed from them."""
    source = f"{identifier(relation or table.relation)} AS source"
    return fill(
        "rows", clocks=aliased(columns, "*"), columns=aliased(loaded(binding, table, read)) or "0", source=source
    )


def dated(binding: Binding, table: TimedSource, event: str) -> str:
    """The tick `event`, or for a deletion that has none, the tick of its arrival."""
    if not (table.tombstone and table.arrival):
        return event
    arrival = binding.ticks.of(binding.raw(table, table.arrival), table.spec)
    return f"coalesce({event}, CASE WHEN {binding.raw(table, table.tombstone).cast('BOOLEAN').sql} THEN {arrival} END)"


class Facts:
    """The facts behind some nodes, which share a source, keys, event time and lag."""

    def __init__(self, nodes: Sequence[Node], binding: Binding, reading: Reading) -> None:
        self.nodes, self.node, self.table = nodes, nodes[0], nodes[0].table
        self.binding, self.ticks, self.reading = binding, binding.ticks, reading
        table = self.table
        self.read = tuple(dict.fromkeys(r.column for node in nodes for r in node.reads if not r.on_row))
        self.ends = bool(table.valid_to and reading.windows and not self.node.include_ended)
        masked = [name for name in self.read if table.timing(name).after_row or table.timing(name).undatable]
        known = {name: self._known(name) for name in masked if not reading.today}
        self.clocks = {sql: f"known_{index}" for index, sql in enumerate(dict.fromkeys(known.values()))}
        self.clock_of = {name: self.clocks[sql] for name, sql in known.items()}

    def stood(self, name: str) -> str:
        """A column as it stood in one state of its row."""
        return identifier(f"stood.{name}") if name in self.clock_of else column(name)

    def tick(self, time: Expression) -> str:
        clock, source = self.binding.raw(self.table, time), self.table.spec
        return self.ticks.of(clock, source, first=self.reading.own_day and stands_for_a_day(clock, source))

    def wait(self, lag: timedelta = ZERO) -> int:
        """The ticks from an event to the first decision that can see it."""
        strict = not (self.table.spec.inclusive or self.reading.own_instant)
        return self.ticks.span(max(lag, self.node.lag) if self.reading.lags else ZERO) + strict

    @cached_property
    def event(self) -> str:
        return self.began(first=self.reading.own_day)

    def began(self, *, first: bool = True) -> str:
        """The event time as it stood. Ages count from the start of a day, though it is known only at its end."""
        if self.node.event is None:
            return ALWAYS
        time = self.binding.raw(self.table, self.node.event, self.stood)
        return self.ticks.of(time, self.table.spec, first=first and stands_for_a_day(time, self.table.spec))

    @property
    def delay(self) -> int | None:
        """The wait from `event` to `visible_from`, where that is all there is to a fact's interval."""
        irregular = self.table.arrival or self.expires or self.node.event != self.table.event or self.reading.future
        return None if irregular else self.wait() if self.node.event else 0

    @property
    def expires(self) -> bool:
        return bool(self.table.record or self.clocks or self.ends or self.node.is_label)

    @property
    def keys(self) -> dict[str, str]:
        def typed(index: int) -> str:
            key = self.node.keys[index]
            value = self.binding.term(self.table, key.source, self.stood)
            return value.sql if self.node.kind == "entities" else value.as_key(self.binding.key_type(self.node, key))

        return {f"key_{index}": typed(index) for index in range(len(self.node.keys))}

    @property
    def order(self) -> dict[str, str]:
        """What ranks facts that share an event time."""
        tie = {"tie": self.binding.value(self.table, self.table.tie, self.stood).sql} if self.table.tie else {}
        return {"arrival": '"arrival"', **tie} if self.table.arrival else tie

    def stamps(self, windows: Sequence[int | None]) -> PushdownBounds | None:
        """None unless the event time is simply a column. A zone and a whole day can each move its tick by a day."""
        node, source = self.node, self.table.spec
        if not (node.event and node.event.column and self.reading.windows):
            return None
        moved = source.timezone or stands_for_a_day(self.binding.raw(self.table, node.event), source)
        second, slack = self.ticks.span(timedelta(seconds=1)), self.ticks.span(3 * DAY) if moved else 0
        if node.is_label:
            return PushdownBounds(second, slack, self.ticks.span(node.window or ZERO) + slack)
        before = None if None in windows else max(window or 0 for window in windows) + slack
        return PushdownBounds(second, before, None if self.reading.future else slack)

    def holds(self, condition: Expression) -> str:
        return self.binding.raw(self.table, condition, self.stood).cast("BOOLEAN").sql

    def conditions(self, node: Node) -> list[str]:
        """A node's `where` and `per`."""
        buckets = ((self.binding.value(self.table, name, self.stood), value) for name, value in node.bucket)
        return [
            *map(self.holds, filter(None, [node.where])),
            *(f"{b.sql} = {b.constant(value)}" for b, value in buckets),
        ]

    def query(self, values: dict[str, str], conditions: Iterable[str] = ()) -> str:
        steps = self.rows()
        if self.clocks:
            steps["states"] = self._states(list(steps)[-1])
        visible_from, visible_until = self.interval()
        event = f"coalesce({self.event}, {ALWAYS})" if not self.reading.windows else self.event
        sound = [f"{name} IS NOT NULL" for name in (*self.keys, "event")]
        live = f"{self.holds(self.table.deleted)} IS NOT TRUE" if self.table.deleted else None
        facts = fill(
            "facts",
            columns=aliased(
                {
                    **self.keys,
                    "event": event,
                    "visible_from": visible_from,
                    "visible_until": visible_until,
                    **self.order,
                    **values,
                }
            ),
            rows=list(steps)[-1],
            conditions=all_of(
                [*sound, "visible_from < visible_until" if self.delay is None else None, live, *conditions]
            ),
        )
        # Reading the source again is quicker than holding all of its rows.
        hints = {"timed": "timed AS NOT MATERIALIZED"} if self.table.record else {}
        return chained({hints.get(name, name): step for name, step in steps.items()}, facts)

    def rows(self, extra: Iterable[str] = ()) -> dict[str, str]:
        """The steps up to one row for each version, with `there`, `replaced`, `gone` and its columns' clocks."""
        table = self.table
        times = (table.event, table.arrival, table.valid_to, *table.clock_times(self.read))
        needed = dict.fromkeys((*columns_of(*times, *table.record), *self.read))
        clocks = {"there": self._there(), **{name: sql for sql, name in self.clocks.items()}}
        if table.arrival:
            clocks["arrival"] = self.tick(table.arrival)
        if self.ends and table.valid_to:
            readable = (self._known(name) for name in table.valid_to.columns if name in self.clock_of)
            clocks["gone"] = combined("greatest", [self._later(table.valid_to), *readable], ALWAYS)
        record = {f"record_{index}": part.sql(column) for index, part in enumerate(table.record)}
        timed = select_from(self.binding, table, (*needed, *extra), clocks | record)
        if not record:
            return {"timed": timed}
        order = ["arrival", *([table.tie.sql(column)] if table.tie else [])]
        versions = fill(
            "versions",
            record=", ".join(record),
            repeated=all_of(f"{part} = lag({part}) OVER ()" for part in record),
            same_record=all_of(f"revised.{part} = timed.{part}" for part in record),
            identity=", ".join(map(column, needed)),
            newest_first=", ".join(f"{part} DESC NULLS LAST" for part in order),
        )
        return {"timed": timed, "versions": versions}

    def masks(self, tick: str) -> dict[str, str]:
        return {
            f"stood.{name}": f"CASE WHEN {clock} <= {tick} THEN {column(name)} END"
            for name, clock in self.clock_of.items()
        }

    def _later(self, time: Expression | None, lag: timedelta = ZERO) -> str:
        return f"later({self.tick(time)}, {self.wait(lag)})" if time else ALWAYS

    def _there(self) -> str:
        if self.reading.today:
            return ALWAYS
        strict = int(not (self.table.spec.inclusive or self.reading.own_instant))
        arrived = [f"later({self.tick(self.table.arrival)}, {strict})"] if self.table.arrival else []
        event = self.table.event
        happened = f"later({dated(self.binding, self.table, self.tick(event))}, {self.wait()})" if event else ALWAYS
        return combined("greatest", [happened, *arrived], ALWAYS)

    def _known(self, name: str) -> str:
        timing = self.table.timing(name)
        if timing.undatable:
            return NEVER
        ticks = [self._later(clock.at or self.table.event, clock.lag) for clock in timing.clocks]
        return combined("least", ticks, NEVER) if timing.earliest else combined("greatest", ticks, ALWAYS)

    def _states(self, rows: str) -> str:
        clocks = list(self.clocks.values())
        distinct = (
            [f"{clock} > there", *(f"{clock} <> {other}" for other in clocks[:index])]
            for index, clock in enumerate(clocks)
        )
        changes = [f"CASE WHEN {all_of(new)} THEN {clock} END" for clock, new in zip(clocks, distinct, strict=True)]
        following = [f"CASE WHEN {clock} > since THEN {clock} END" for clock in clocks]
        return fill(
            "states",
            rows=rows,
            changes=", ".join(["there", *changes]),
            next_changes=", ".join([*following, NEVER]),
            masked=aliased(self.masks("since")),
        )

    def interval(self) -> tuple[str, str]:
        visible_from = ["since" if self.clocks else "there"]
        visible_until = ["until"] * bool(self.clocks) + ["replaced"] * bool(self.table.record) + ["gone"] * self.ends
        if not self.reading.future:
            if self.reading.today:
                visible_from.append(self._later(self.table.event))
            if self.node.event != self.table.event:
                visible_from.append(f"later({self.event}, {self.wait()})")
        interval = combined("greatest", visible_from, ALWAYS), combined("least", visible_until, NEVER)
        return self._looking_ahead(*interval) if self.node.is_label else interval

    def _looking_ahead(self, visible_from: str, visible_until: str) -> tuple[str, str]:
        """An outcome sees the rows of [t, t + window), as they stand when it matures."""
        window, matures = self.ticks.span(self.node.window or ZERO), self.ticks.span(maturity(self.node))
        after = f"later({self.event}, {int(not self.table.spec.inclusive)})"
        return (
            f"greatest(earlier({after}, {window}), earlier({visible_from}, {matures}))",
            f"least({after}, earlier({visible_until}, {matures}))",
        )


def maturity(outcome: Node) -> timedelta:
    """How long after its decision an outcome is known."""
    lags = (read.timing.lag for read in outcome.reads if not read.on_row and read.use != "order")
    return (outcome.window or ZERO) + max([outcome.lag, *lags])


def shared_by(node: Node) -> object:
    """Equal for the nodes that can share one set of facts."""
    if node.is_label:
        return node
    custom = node.aggregate is None
    return (
        node.source,
        node.keys,
        node.event,
        node.lag,
        node.include_ended,
        custom,
        node.kind == "Latest" and (node.where,),
    )
