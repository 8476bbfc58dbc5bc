"""The decision table of `Decisions.every`."""

from dataclasses import dataclass, replace
from datetime import date, datetime, time
from functools import cached_property

from pitjoin.planning.facts import Facts
from pitjoin.planning.made.relations import Relations
from pitjoin.planning.measures import COUNT
from pitjoin.planning.stage import Stage
from pitjoin.planning.states import Viewpoint
from pitjoin.planning.steps import Input, Program, View
from pitjoin.planning.templates import aliased, all_of, fill
from pitjoin.planning.timing.edges import Edges, trailing
from pitjoin.planning.timing.readings import AS_OF
from pitjoin.rules.nodes import DECISION_TIME, EntitiesNode
from pitjoin.specs.base import moment
from pitjoin.specs.decisions import Schedule
from pitjoin.specs.durations import span
from pitjoin.specs.quoting import identifier


@dataclass(frozen=True)
class Scheduled:
    """With `at`, there is one decision, at that time, for each entity known by then."""

    relations: Relations
    entities: EntitiesNode
    schedule: Schedule
    at: date | None = None

    @cached_property
    def facts(self) -> Facts:
        return self.relations.facts([self.entities], Viewpoint())

    @cached_property
    def known(self) -> Input:
        """Each piece of the source finds its own entities. The queries below bring those together."""
        facts, keys = self.facts, ", ".join(self.facts.keys)
        rows = f"(\n{facts.query({}, facts.conditions(self.entities))}\n)"
        query = fill("entities", keys=keys, first_known="visible_from", last_event="event", rows=rows)
        name = self.relations.name(self.entities.source, "entities")
        return Input(self.relations.add(View(name, query, (facts.states.input,), materialized=True)), tuple(facts.keys))

    @property
    def periods(self) -> str:
        """SQL for at least as many times as the schedule has."""
        return f"({self._end} - {self._start}) // {self._shortest} + 2"

    @property
    def size(self) -> str:
        """A query over `known` for about how many decisions there are, which does not make them."""
        last = self._end if self._edges.reach is None else f"least({self._end}, later(last_event, {self._edges.reach}))"
        periods = f"({last}::HUGEINT - greatest(first_known, {self._start})) // {self._shortest} + 1"
        return f"SELECT coalesce(sum(greatest({periods}, 0)), 0) FROM ({self._merged})"

    @property
    def times(self) -> str:
        """A query for the tick `t` of each time of the schedule."""
        return f"FROM (SELECT {self._time} AS t FROM range({self.periods}) AS periods(number)) WHERE t <= {self._end}"

    def rows(self, columns: dict[str, str], *conditions: str) -> str:
        """A query over `known`, with the tick `t`, for each time at which an entity may have a decision."""
        reach = self._edges.reach
        recent = None if reach is None else f"t <= later(last_event, {reach})"
        return fill(
            "schedule",
            columns=aliased(columns),
            entities=self._merged,
            times=self.times,
            conditions=all_of(["first_known <= t", recent, *conditions]),
        )

    def add(self, name: str, in_time: str = "true") -> None:
        """Makes the relation `name`, in order of time and then entity, for the times that meet a condition."""
        binding, keys = self.relations.binding, {key: key for key in self.facts.keys}
        columns = dict(zip(self.entities.row.schema or (), keys, strict=False))
        columns[DECISION_TIME] = binding.ticks.timestamp("t", nanoseconds=False).sql
        query, rows = self.rows(columns, in_time), self.known
        if self._edges.reach is not None:
            rows = Input(self._counted(keys, in_time))
            query = f"SELECT {aliased(columns)}\nFROM {identifier(rows.relation)} WHERE active > 0"
        order = tuple(map(identifier, dict.fromkeys((DECISION_TIME, *columns))))
        self.relations.add(View(name, query, (rows,), materialized=True, order=order))

    def _counted(self, keys: dict[str, str], in_time: str) -> str:
        """Counts each entity's recent rows at each of those times."""
        stage, table = Stage(self.relations.binding), self.entities.source
        measures = stage.measures(self.facts, tuple(keys))
        measures.measure("active", COUNT, None, "BIGINT", bounds=measures.bounds(self._edges))
        stage.run(measures)
        times = self.relations.add(
            View(self.relations.name(table, "times"), self.rows({**keys, "t": "t"}, in_time), (self.known,))
        )
        spine = stage.spine(f"FROM {identifier(times)}")
        return self.relations.run(table, stage, Program(times, spine, tuple(stage.steps)))

    @property
    def _merged(self) -> str:
        keys, rows = ", ".join(self.facts.keys), identifier(self.known.relation)
        return fill("entities", keys=keys, first_known="first_known", last_event="last_event", rows=rows)

    @cached_property
    def _edges(self) -> Edges:
        table = self.entities.source
        return trailing(self.entities.extent, self.relations.binding.calendar(table), AS_OF, table.boundary)

    @property
    def _start(self) -> str:
        start = self.at or moment(self.schedule.start)
        if isinstance(start, datetime) and start.timetz() == time():  # midnight, even on a day that skips it
            start = start.date()
        return self.relations.binding.ticks.moment(start, self.entities.source, first=True)

    @property
    def _end(self) -> str:
        ticks = self.relations.binding.ticks
        return self._start if self.at else ticks.moment(moment(self.schedule.end), self.entities.source, first=False)

    @property
    def _shortest(self) -> int:
        """In ticks, and at most the average period."""
        binding, period = self.relations.binding, span(self.schedule.period)
        fixed = binding.calendar(self.entities.source).fixed(period)
        return fixed or binding.ticks.span(
            replace(period, business_days=0, days=period.days + period.business_days).shortest * 0.95
        )

    @property
    def _time(self) -> str:
        if self.at:
            return f"{self._start} + number"
        start = moment(self.schedule.start)
        wall = None if isinstance(start, datetime) and start.tzinfo else f"epoch_us(TIMESTAMP '{start}')"
        calendar = self.relations.binding.calendar(self.entities.source)
        return calendar.scheduled(self._start, wall, span(self.schedule.period), "number")
