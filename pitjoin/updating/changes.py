"""What has changed since the last update, and so which columns are stale on which days."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache, cached_property
from typing import Literal, cast

from pitjoin.builds.job import Job
from pitjoin.checks.evidence import Inspection
from pitjoin.checks.grain import midnight_verdict
from pitjoin.checks.keys import may_be_todays_state
from pitjoin.engines.protocol import Spine
from pitjoin.planning.plan import Plan
from pitjoin.rules.nodes import LabelBase, Node, TargetMeanNode
from pitjoin.rules.resolution import Resolved
from pitjoin.rules.timing import TimedSource
from pitjoin.specs.base import moment
from pitjoin.updating.definitions import ROWS, definition, node_key, rows_definition, source_key
from pitjoin.updating.folder import StoredFolder
from pitjoin.updating.reach import Influence, influences
from pitjoin.updating.reading import Chosen, are_too_few
from pitjoin.updating.state import FOREVER, Digests, Inputs, Interval, State, day_number, hashed, software
from pitjoin.updating.survey import SourceSurvey, compare_decisions

Days = frozenset[int]


@dataclass(frozen=True)
class ChangeCause:
    says: str
    stale: Mapping[Node, Days]
    origin: Literal["data", "spec"] | None = None
    """What changed. None where rows are computed only to restore or check them."""


class Rebuild(Exception):
    """Nothing that is stored can be used, for the reason given."""


@dataclass(frozen=True)
class Changes:
    job: Job
    inputs: Inputs
    chosen: Chosen
    stored: StoredFolder | None

    @property
    def before(self) -> State | None:
        return self.stored.state if self.stored else None

    @cached_property
    def surveys(self) -> dict[TimedSource, SourceSurvey]:
        surveys, recorded = {}, self.before.inputs if self.before else {}
        for source in self.job.resolved.sources:
            listing, opened = self.inputs.listings[source.spec.identity], self.chosen.get(source.spec.identity)
            is_partial = opened is not None and len(opened) < len(listing or ())
            surveys[source] = SourceSurvey(self.job, source, listing, recorded.get(source_key(source.spec)), is_partial)
        return surveys

    @cached_property
    def plan(self) -> Plan:
        return self.job.plan()

    @cached_property
    def definitions(self) -> dict[str, str]:
        resolved, binding = self.job.resolved, self.job.binding
        own = {node_key(n): hashed([definition(resolved, n), binding.types.get(n.name)]) for n in resolved.own_nodes}
        return {ROWS: hashed([rows_definition(resolved), binding.ticks]), **own}

    @cached_property
    def observed_until(self) -> dict[str, str]:
        labels = self.job.resolved.labels
        return {label.name: moment(until).isoformat() for label in labels if (until := label.spec.observed_until)}

    @cached_property
    def _compared_decisions(self) -> tuple[Digests, list[Interval]]:
        return compare_decisions(self.job, self.plan, self.surveys, self.before.decisions if self.before else None)

    @property
    def decisions(self) -> Digests:
        digests, _ = self._compared_decisions
        return digests

    @cached_property
    def days(self) -> list[int]:
        """All that have decisions, or had."""
        return sorted({*self.decisions.days, *(self.before.decisions.days if self.before else ())})

    @cached_property
    def inconclusive(self) -> set[TimedSource]:
        """The sources of which only a part is open, where that part does not settle their types or their checks."""
        inconclusive = {*self._todays_states}
        recorded = self.before.midnight_clocks if self.before else []
        for name, (source, verdict, _) in self._clocks.items():
            if verdict == "undecided" or (verdict == "midnight" and name not in recorded):
                inconclusive.add(source)
        for source, survey in self.surveys.items():
            table, before = self.job.tables[source], survey.before
            is_alike = before and (before.shape, before.columns) == (survey.shape, list(table.columns))
            if are_too_few(table.rows) or not is_alike or self.redefined:
                inconclusive.add(source)
        return {source for source in inconclusive if self.surveys[source].is_partial}

    @property
    def midnight_clocks(self) -> list[str]:
        return [name for name, (_, verdict, _) in self._clocks.items() if verdict == "midnight"]

    def check_comparable(self) -> None:
        """Raises `Rebuild` if the stored rows may be wrong in a way that cannot be traced."""
        if (before := self.before) is None:
            return
        if before.software != software():
            raise Rebuild(f"it was written by {before.software}")
        for source, survey in self.surveys.items():
            recorded = survey.before.shape if survey.before else {}
            if retyped := [name for name, shape in survey.shape.items() if recorded.get(name, shape) != shape]:
                raise Rebuild(f"the type of `{source.name}.{retyped[0]}` changed")
        if before.definitions[ROWS] != self.definitions[ROWS]:
            raise Rebuild("the decisions are defined or timed differently")

    @cached_property
    def causes(self) -> list[ChangeCause]:
        if (stored := self.stored) is None:
            return []
        found = [*self._in_folder(stored), *self._in_spec(stored.state), *self._in_data(stored.state)]
        spread = (ChangeCause(c.says, with_dependents(self.job.resolved, c.stale, self.days), c.origin) for c in found)
        return [cause for cause in spread if cause.stale]

    @cached_property
    def redefined(self) -> set[Node]:
        """The nodes that are new or mean something else, and all that build on them."""
        own = dict.fromkeys(self._changed_nodes, frozenset([0]))
        return set(with_dependents(self.job.resolved, own, [0], dropping=False))

    @cached_property
    def _changed_nodes(self) -> set[Node]:
        """Those whose own definition is not the one that was recorded."""
        before = self.before.definitions if self.before else {}
        return {n for n in self.job.resolved.own_nodes if before.get(node_key(n)) != self.definitions[node_key(n)]}

    def _in_folder(self, stored: StoredFolder) -> Iterator[ChangeCause]:
        time, state = self.job.resolved.time, stored.state
        yield ChangeCause("an earlier update stopped before these days", {time: frozenset(state.unfinished)})
        for name in sorted(stored.damaged):
            yield ChangeCause(f"{name} is missing or damaged", {time: frozenset(state.parts[name].rows)})

    def _in_spec(self, before: State) -> Iterator[ChangeCause]:
        resolved, every = self.job.resolved, frozenset(self.days)
        shown = {column["name"] for column in self.stored.manifest["columns"]} if self.stored else set()
        written = {node for node, _ in self.plan.written.values()}.difference(resolved.choosing)
        changed = self._changed_nodes
        new = {node for node in changed if node_key(node) not in before.definitions}
        newly_shown = {node for node in written if node.name not in shown}
        yield ChangeCause("new in the spec", dict.fromkeys(new | newly_shown, every))
        yield ChangeCause("redefined in the spec", dict.fromkeys(changed - new, every), "spec")
        yield from self._in_observed_until(before, [label for label in resolved.labels if label not in changed])

    def _in_observed_until(self, before: State, labels: Iterable[LabelBase]) -> Iterator[ChangeCause]:
        resolved, every = self.job.resolved, frozenset(self.days)
        moves: dict[str, dict[Node, Days]] = {}
        for label in labels:
            old, now = before.observed_until.get(label.name), self.observed_until.get(label.name)
            if old and now and old != now:
                stale = moves.setdefault(f"`observed_until` moved from {old} to {now}", {})
                waiting = every.intersection(before.unobserved.get(label.name, ()))
                stale[label] = waiting if _is_later(moment(now), moment(old)) else every
                averaging = (mean for mean in resolved.means if label in resolved.label_lineage(mean.label))
                stale |= dict.fromkeys(averaging, self._within([(day_number(moment(old)) - 1, FOREVER)]))
        return (ChangeCause(says, stale, "spec") for says, stale in moves.items())

    def _in_data(self, before: State) -> Iterator[ChangeCause]:
        _, differing_times = self._compared_decisions
        resolved, every, differing = self.job.resolved, frozenset(self.days), self._within(differing_times)
        new = differing.difference(before.decisions.days)
        yield ChangeCause("new decisions", {resolved.time: new}, "data")
        under = [self.surveys[source] for source in resolved.row.sources if self.surveys[source].touched]
        why = "the schedule changed" if resolved.entities else "; ".join(survey.cause for survey in under)
        yield ChangeCause(why or "the decisions changed", {resolved.time: differing - new}, "data")

        @cache
        def reached(influence: Influence) -> Days:
            _, days = self.surveys[influence.source].compared[influence.dating]
            return self._within((first - influence.before, last + influence.after) for first, last in days)

        reaching = {node: list(influences(resolved, node)) for node in set(resolved.own_nodes) - self.redefined}
        for source, survey in self.surveys.items():
            own = {node: [reached(each) for each in found if each.source is source] for node, found in reaching.items()}
            yield ChangeCause(survey.cause, {node: _united(days) for node, days in own.items()}, "data")
            if any(days for _, days in survey.compared.values()) and (nodes := self._todays_states.get(source)):
                says = f"`{source.name}` has one row for each key, so it is checked on every day (set `overwritten`)"
                yield ChangeCause(says, dict.fromkeys(nodes, every))
        for name, (source, verdict, nodes) in self._clocks.items():
            if verdict == "midnight" and name not in before.midnight_clocks:
                says = f"a clock of `{source.name}` is now all midnight, so it is checked on every day (set `grain`)"
                yield ChangeCause(says, dict.fromkeys(set(nodes) - self.redefined, every))

    def _within(self, intervals: Iterable[Interval]) -> Days:
        days = self.days
        return frozenset(
            d for first, last in intervals for d in days[bisect_left(days, first) : bisect_right(days, last)]
        )

    @cached_property
    def _inspection(self) -> Inspection:
        """For the checks' questions about whole sources, which need no spine."""
        return Inspection(self.plan, self.plan.stage, self.job.runner, cast("Spine", None), self.job.tables)

    @cached_property
    def _clocks(self) -> dict[str, tuple[TimedSource, str, list[Node]]]:
        """Each clock with its source, whether it is all midnight, and the nodes that wait for it."""
        resolved, clocks = self.job.resolved, {}
        for node in resolved.own_nodes:
            for table, time in resolved.traced(node).times():
                if isinstance(table, TimedSource) and table in self.surveys:
                    if (name := f"{source_key(table.spec)} {time.text}") not in clocks:
                        verdict: str = midnight_verdict(self._inspection, table, time, table.relation)
                        clocks[name] = table, verdict, list[Node]()
                    clocks[name][2].append(node)
        return clocks

    @cached_property
    def _todays_states(self) -> dict[TimedSource, list[Node]]:
        """A new row in one of these can make a build refuse a decision long before it."""
        found: dict[TimedSource, list[Node]] = {}
        for lookup in self._inspection.source_lookups:
            if may_be_todays_state(self._inspection, lookup):
                found.setdefault(lookup.source, []).extend(lookup.nodes)
        return found


def with_dependents(
    resolved: Resolved, own: Mapping[Node, Days], days: list[int], *, dropping: bool = True
) -> dict[Node, Days]:
    """Adds the nodes that build on those that are stale. With `dropping`, a label that drops rows affects them all."""
    stale, last = {node: found for node, found in own.items() if found}, dict[Node, Days]()
    own_nodes = set(resolved.own_nodes) if stale else set()
    nodes = [node for node in resolved.ordered if node in own_nodes]
    while stale != last:
        last = dict(stale)
        for node in nodes:
            below = [node, *resolved.choosing, *resolved.under(node)]
            if isinstance(node, TargetMeanNode):  # it looks back on every earlier decision
                found = _united(stale.get(each, frozenset()) for each in (*below, node.label))
                found = found and frozenset(days[bisect_left(days, min(found)) :])
            else:
                found = _united(stale.get(each, frozenset()) for each in below)
            stale |= {node: found} if found else {}
    drops = (stale.get(label, frozenset()) for label in resolved.labels if label.spec.drop_unknown and dropping)
    if dropped := _united(drops):
        stale = {node: _united([dropped, stale.get(node, frozenset())]) for node in nodes}
    return stale


def _united(sets: Iterable[Days]) -> Days:
    """Thousands of columns may share one set, so it is copied only if it grows."""
    distinct = {each for each in sets if each}
    return distinct.pop() if len(distinct) == 1 else frozenset().union(*distinct)


def _is_later(now: date, old: date) -> bool:
    """Whether that is certain. A date and a time, or two times of which one has no zone, are compared by their days."""
    if isinstance(now, datetime) and isinstance(old, datetime) and bool(now.tzinfo) == bool(old.tzinfo):
        return now > old
    are_dates = not isinstance(now, datetime) and not isinstance(old, datetime)
    return day_number(now) > day_number(old) + (0 if are_dates else 2)
