"""A source's rows as states: its clocks say when each appears, and versions, endings and newer copies when it goes."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from pitjoin.planning.binding import Binding, column
from pitjoin.planning.states import States, Viewpoint
from pitjoin.planning.steps import SOURCE_ROW, Input, View, numbered
from pitjoin.planning.templates import aliased, all_of, chained, combined, fill
from pitjoin.planning.timing.availability import Availability, known_after
from pitjoin.planning.timing.ticks import ALWAYS, NEVER, wall_time
from pitjoin.planning.types import Typed
from pitjoin.rules.timing import ResolvedTable, TimedSource, columns_of
from pitjoin.specs.quoting import identifier

NEXT_COPY = "pitjoin.next_copy"


def loaded(binding: Binding, table: ResolvedTable, columns: Iterable[str]) -> dict[str, str]:
    """A source's columns under our names for them, with NaN as NULL."""
    types = binding.columns[table]
    return {f"row.{name}": Typed(f"source.{identifier(name)}", types[name]).without_nan().sql for name in columns}


def select_from(
    binding: Binding,
    table: ResolvedTable,
    read: Iterable[str],
    columns: Mapping[str, str],
    relation: str | None = None,
    also: Mapping[str, str] | None = None,
) -> str:
    """The columns `read` of a source, under our names, and `columns` computed from them and from `also`."""
    source = f"{identifier(relation or table.relation)} AS source"
    own = {**(also or {}), **loaded(binding, table, read)}
    return fill("rows", clocks=aliased(columns, "*"), columns=aliased(own) or "0", source=source)


def sort_key(parts: Iterable[str]) -> str:
    """One value that sorts as these do in turn, whatever their types."""
    return f"""create_sort_key({", ".join(f"{part}, 'ASC NULLS FIRST'" for part in parts)})"""


def version_order(binding: Binding, source: TimedSource) -> list[str]:
    """What ranks a record's versions, most telling first. It reads the tick `arrival`."""
    return list(filter(None, (binding.rank(source, source.sequence), "arrival", binding.rank(source, source.ties))))


def _copy_time(time: Typed, source: TimedSource) -> Typed:
    """What tells one copy from the next. Where a stamp stands for its day, all of a day's rows are one copy."""
    is_day = source.grain == "day" and time.family != "date"
    return Typed(f"{wall_time(time, source)}::DATE", "DATE") if is_day else time


def copy_views(binding: Binding, source: TimedSource, relation: str | None = None) -> tuple[View, ...]:
    """The last of these is the source, or that `relation` of its rows, with the time of each row's next copy."""
    if not source.snapshot:
        return ()
    time = binding.raw(source, source.snapshot, lambda name: f"source.{identifier(name)}")
    taken, rows = _copy_time(time, source).sql, identifier(source.relation)
    copies = View(
        f"{source.relation}.copies",
        f"SELECT DISTINCT {taken} AS taken FROM {rows} AS source",
        (Input(source.relation),),
        True,
    )
    rows = identifier(relation or source.relation)
    query = fill("copies", source=rows, copies=identifier(copies.name), taken=taken, next=identifier(NEXT_COPY))
    return copies, View(f"{source.relation}.rows", query, (Input(source.relation), Input(copies.name, whole=True)))


@dataclass(frozen=True)
class SourceRows:
    binding: Binding
    source: TimedSource
    viewpoint: Viewpoint
    columns: tuple[str, ...]
    unmasked: Collection[str] = ()
    """Columns whose clocks the reader applies for itself."""
    relation: str | None = None
    """Other rows in place of the source's own, which have only `given` columns."""
    given: Collection[str] | None = None

    @cached_property
    def availability(self) -> Availability:
        return Availability(self.binding, self.source, self.viewpoint.reading, self.viewpoint.own_lags)

    @cached_property
    def versioned(self) -> bool:
        source = self.source
        needed = columns_of(source.arrival, source.deleted, *source.ties, *source.sequence, *source.record)
        return bool(source.record) and (self.given is None or all(name in self.given for name in needed))

    @cached_property
    def read(self) -> tuple[str, ...]:
        """The columns that are read as they stood."""
        source, own_row = self.source, self.viewpoint.reading.own_row
        implied = (source.deleted, *source.ties) if self.versioned or not own_row else ()
        return tuple(dict.fromkeys((*self.columns, *columns_of(*implied, source.valid_to if self._ends else None))))

    @cached_property
    def known(self) -> dict[str, str]:
        """When each column that has a clock is written."""
        timings = {name: self.source.timing(name) for name in self.read if name not in self.unmasked}
        today = self.viewpoint.reading.today
        return {
            name: self.availability.column(timing) for name, timing in timings.items() if timing.masked and not today
        }

    @cached_property
    def clocks(self) -> dict[str, str]:
        """The column of `timed` that holds each of those ticks."""
        names = {tick: f"known_{index}" for index, tick in enumerate(dict.fromkeys(self.known.values()))}
        return {name: names[tick] for name, tick in self.known.items()}

    def unsplit(self) -> States:
        """One state for each version, with no column masked and no deletion left out."""
        source, reading, availability = self.source, self.viewpoint.reading, self.availability
        event = availability.tick(source.event) if source.event else ALWAYS
        kept = reading.own_row or not reading.windows
        ticks = self._ticks()
        ends = [name for name in ("ended_at", "removed_at") if name in ticks]
        steps, own_rows = self._steps(ticks), self.relation in (None, source.relation) and not self.viewpoint.narrowed
        states = States(
            relation=self._relation,
            record=self.binding.together(source, source.record) if self.versioned else (),
            steps=steps,
            values={name: column(name) for name in self.read},
            clocks=self.clocks,
            event=f"coalesce({event}, {ALWAYS})" if kept else event,
            began=availability.began(source.event) if source.event else ALWAYS,
            visible_from="available_at",
            visible_until=combined("least", [*ends, "replaced" if "versions" in steps else NEVER], NEVER),
            conditions=(availability.is_set(source.event),) if source.event and not kept else (),
            numbered=self._steps(ticks, numbering=True)["timed"] if own_rows else None,
        )
        if reading.today and not reading.future and source.event:
            states = states.not_before(availability.after(event))
        irregular = source.arrival or source.commits or source.snapshot or states.expires or reading.future or kept
        if irregular:
            return states
        return replace(states, delay=availability.wait() if source.event else 0, finite="available_at")

    def states(self) -> States:
        source, states = self.source, self.unsplit()
        states = states.masked({name: self.availability.due(clock) for name, clock in self.clocks.items()})
        deleted = source.deleted if self.versioned and not self.viewpoint.reading.own_row else None
        live = [f"{self.binding.condition(source, deleted, states.value_as_of)} IS NOT TRUE"] if deleted else []
        return replace(states, conditions=(*states.conditions, *live), extras=self.extras(states)).only(self.columns)

    def extras(self, states: States) -> dict[str, str]:
        ordered = self.versioned or not self.viewpoint.reading.own_row
        extras = {
            "arrival": self.source.arrival and ordered and f"coalesce(arrival, {ALWAYS})",
            "tie": ordered and self.binding.rank(self.source, self.source.ties, states.value_as_of),
            "tied_versions": self.versioned and "tied_versions",
            "identity": self.viewpoint.identified and "identity",
            "position": self.viewpoint.identified and sort_key(["position"]),
            "revises": self.viewpoint.identified and "versions" in states.steps and "revises",
        }
        return {name: sql for name, sql in extras.items() if isinstance(sql, str)}

    @property
    def views(self) -> tuple[View, ...]:
        """What must be made before the states can be read."""
        return copy_views(self.binding, self.source) if self._superseded else ()

    @property
    def _relation(self) -> str:
        whole = self.views[-1].name if self.views else self.source.relation
        return self.relation or self.viewpoint.narrowed.get(self.source, whole)

    @property
    def _ends(self) -> bool:
        viewpoint = self.viewpoint
        return bool(self.source.ending and viewpoint.reading.windows and not viewpoint.include_ended)

    @property
    def _superseded(self) -> bool:
        """Where copies are a table's only time, those that have been replaced count as ended rows."""
        source = self.source
        return bool(source.snapshot and (source.spec.event_time or not self.viewpoint.include_ended))

    def _in_force(self, tick: str) -> str:
        """When a change at `tick` is both known and, to an `Enrich`, not later than its row's event."""
        known, viewpoint = self.availability.after(tick), self.viewpoint
        if not viewpoint.event_ticks:
            return known
        return f"greatest({known}, {known_after(self.binding, tick, viewpoint.event_lags, viewpoint.event_ticks)})"

    def _ticks(self) -> dict[str, str]:
        source, availability, reading = self.source, self.availability, self.viewpoint.reading
        # Where copies are a table's only time, a query that keeps its windows joins each decision to a copy by date.
        today = reading.today and (reading.future or not source.snapshot or bool(source.spec.event_time))
        ticks = {
            "available_at": availability.row(source),
            **{self.clocks[name]: tick for name, tick in self.known.items()},
        }
        if source.arrival and (self.versioned or not self.viewpoint.reading.own_row):
            ticks["arrival"] = availability.tick(source.arrival)
        if self._ends and source.ending and (end := availability.time_of(source.ending)):
            readable = (self.known[name] for name in columns_of(source.valid_to) if name in self.known)
            ticks["ended_at"] = combined("greatest", [self._in_force(end), *readable], ALWAYS)
        removal = availability.recorded(source.commits[1]) if source.commits else None
        if source.commits and self.viewpoint.event_ticks and not (source.event or today):
            ticks["available_at"], removal = (self._in_force(availability.tick(time)) for time in source.commits)
        if source.snapshot and self._superseded:
            kind = _copy_time(self.binding.raw(source, source.snapshot), source).type
            removal = self._in_force(self.binding.ticks.of(Typed("next_copy", kind), source))
            if self.viewpoint.event_ticks and not today:
                ticks["available_at"] = (
                    f"greatest({ticks['available_at']}, {self._in_force(availability.tick(source.snapshot))})"
                )
        if removal:
            ticks["removed_at"] = f"CASE WHEN {removal} < {NEVER} THEN {ALWAYS} ELSE {NEVER} END" if today else removal
        return ticks

    def _stand_ins(self) -> dict[str, str]:
        """Rows that are scored at one time, and do not say when they happened, happen then."""
        if self.given is None or not self.viewpoint.at:
            return {}
        binding, source = self.binding, self.source
        at, types = binding.ticks.timestamp(self.viewpoint.at), binding.columns[source]
        wall = Typed(wall_time(at, source), "TIMESTAMP") if binding.ticks.zoned else at
        return {
            name: (at if Typed("", types[name]).family == "zoned" else wall).cast(types[name]).sql
            for name in binding.resolved.timing_columns
            if name not in self.given
        }

    def _steps(self, ticks: Mapping[str, str], *, numbering: bool = False) -> dict[str, str]:
        source, binding, own_row = self.source, self.binding, self.viewpoint.reading.own_row
        versions = (source.arrival, *source.sequence, *source.record) if self.versioned else ()
        times = [source.event, *versions] if own_row else [*source.times, *versions]
        needed = tuple(dict.fromkeys((*columns_of(*times, *source.clock_times(self.read)), *self.read)))
        record = {
            f"record_{i}": binding.raw(source, part).sql for i, part in enumerate(source.record) if self.versioned
        }
        relation, also, computed = self._relation, {}, {**ticks, **record}
        if numbering:
            relation, also[SOURCE_ROW] = numbered(relation), f"source.{identifier(SOURCE_ROW)}"
        if self.views:
            also["next_copy"] = f"source.{identifier(NEXT_COPY)}"
        if self.viewpoint.identified or (own_row and record):
            also["position"] = binding.position
            unnamed = f"CASE WHEN NOT ({all_of(f'{part} IS NOT NULL' for part in record.values())}) THEN position END"
            computed["identity"] = sort_key([*record.values(), unnamed] if record else ["position"])
        stand_ins = self._stand_ins()
        also |= {f"row.{name}": sql for name, sql in stand_ins.items()}
        timed = select_from(binding, source, (n for n in needed if n not in stand_ins), computed, relation, also)
        if numbering and self.views:
            copies = copy_views(binding, source, numbered(source.relation))[-1]
            timed = chained({identifier(relation): copies.query}, timed)
        if not record:
            return {"timed": timed}
        order, contents = version_order(binding, source), ", ".join(map(column, needed))
        if own_row:
            deletes = f"{binding.condition(source, source.tombstone)} IS TRUE" if source.tombstone else "false"
            oldest_first = ", ".join(f"{part} NULLS FIRST" for part in order)
            return {
                "timed": timed,
                "first_rows": fill("first_rows", contents=contents, deletes=deletes, oldest_first=oldest_first),
            }
        query = fill(
            "versions",
            record=", ".join(record),
            repeated=all_of(f"{part} = lag({part}) OVER ()" for part in record),
            same_record=all_of(f"revised.{part} = timed.{part}" for part in record),
            identity=contents,
            newest_first=", ".join(f"{part} DESC NULLS LAST" for part in order),
        )
        return {"timed": timed, "versions": query}
