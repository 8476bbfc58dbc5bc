"""A `TargetMean`: totals of the earlier decisions' labels, for its own key and for all keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pitjoin.planning.binding import feature, spine_column
from pitjoin.planning.decisions.labels import known_column
from pitjoin.planning.measures import COUNT
from pitjoin.planning.stage import Stage
from pitjoin.planning.steps import Bounds, Lookup, Measure
from pitjoin.planning.templates import aliased, all_of, fill
from pitjoin.planning.timing.availability import known_after
from pitjoin.planning.timing.edges import trailing
from pitjoin.planning.timing.readings import Reading
from pitjoin.planning.timing.ticks import ALWAYS, NEVER
from pitjoin.planning.types import Typed
from pitjoin.rules.nodes import Node, TargetMeanNode
from pitjoin.rules.timing import Lag
from pitjoin.specs.aggregates import AGGREGATES
from pitjoin.specs.quoting import identifier, literal


@dataclass(frozen=True)
class TargetMeans:
    """Adds the means of one label to a stage. Those with the same keys and lag share a lookup."""

    stage: Stage
    reading: Reading
    history: str
    """The relation of earlier decisions and their labels."""
    expires: bool
    """Whether one of its rows can give way to another."""

    def add(self, keys: Mapping[TargetMeanNode, Sequence[str]]) -> dict[Node, Lookup]:
        """`keys` are the columns of `history` that each mean goes by. Gives each one's lookup by those keys."""
        stage, totals, own = self.stage, {mean: list[str]() for mean in keys}, dict[Node, Lookup]()
        shared: dict[tuple[str, tuple[str, ...]], list[Measure]] = {}
        for mean, columns in keys.items():
            for scope, theirs, ours in (("own", columns, stage.keys(mean)), ("all", (), ())):
                facts, measures = self._facts(mean, theirs), self._measures(mean, scope)
                shared.setdefault((facts, ours), []).extend(measures)
                own.setdefault(mean, self._lookup(facts, ours, measures))
                totals[mean] += [measure.name for measure in measures]
        for (facts, ours), together in shared.items():
            stage.steps.append(self._lookup(facts, ours, together))
        values = {feature(mean.name): self._smoothed(mean, names) for mean, names in totals.items()}
        stage.project(values, (name for names in totals.values() for name in names))
        return own

    def _measures(self, mean: TargetMeanNode, scope: str) -> list[Measure]:
        edges = trailing(mean.extent, self.stage.binding.calendar(mean.row), self.reading)
        bounds = Bounds(edges.reach, self.stage.tick_column(edges.start) if edges.start and not edges.exact else None)
        return [
            Measure(f"{scope}.{aggregate.name}.{mean.name}", aggregate, "value_0", type, bounds)
            for aggregate, type in ((COUNT, "BIGINT"), (AGGREGATES["sum"], "DOUBLE"))
        ]

    def _lookup(self, facts: str, keys: tuple[str, ...], measures: Sequence[Measure]) -> Lookup:
        name = f"lookup_{len(self.stage.steps)}"
        lookup = Lookup(name, self.history, facts, keys, tuple(measures), expires=self.expires)
        return lookup if lookup.reach is None or self.reading.future else replace(lookup, max_lifetime=lookup.reach + 1)

    def _smoothed(self, mean: TargetMeanNode, totals: Sequence[str]) -> str:
        n, total, all_n, all_total = map(identifier, totals)
        smoothing = literal(float(mean.smoothing))
        value = f"({total} + {smoothing} * {all_total} / nullif({all_n}, 0)) / nullif({n} + {smoothing}, 0)"
        return self.stage.binding.defaulted(mean, Typed(value, "DOUBLE").without_nan()).sql

    def _facts(self, mean: TargetMeanNode, keys: Sequence[str]) -> str:
        reading, label = self.reading, identifier(spine_column(mean.label))

        def usable(tick: str) -> str:
            lags = [Lag(mean.lag, mean.row)] if reading.lags else []
            return known_after(self.stage.binding, tick, lags, int(not reading.own_instant))

        visible_from = f"greatest({usable(f'greatest({identifier(known_column(mean.label))}, t)')}, available_at)"
        if reading.today:
            visible_from = ALWAYS if reading.future else usable("t")
        columns = {f"key_{index}": identifier(key) for index, key in enumerate(keys)}
        conditions = [f"{name} IS NOT NULL" for name in (label, *columns)]
        conditions += [f"replaced = {NEVER}"] if reading.today else []
        visible_until = f"least(replaced, {usable('label_until')})"
        columns |= {"event": "t", "visible_from": visible_from, "visible_until": visible_until}
        columns["value_0"] = f"CAST({label} AS DOUBLE)"
        history = identifier(self.history)
        return fill("label_facts", columns=aliased(columns), history=history, conditions=all_of(conditions))
