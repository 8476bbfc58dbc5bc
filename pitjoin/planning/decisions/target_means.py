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
        """`keys` are the columns of `history` that each mean goes by. Gives each one's lookup by those, as if alone."""
        stage = self.stage
        own = {mean: self._lookup(mean, "own", columns, stage.keys(mean)) for mean, columns in keys.items()}
        priors = {mean: self._lookup(mean, "all", (), ()) for mean in keys}
        shared: dict[tuple[str, tuple[str, ...]], list[Lookup]] = {}
        for lookup in (*own.values(), *priors.values()):
            shared.setdefault((lookup.facts, lookup.keys), []).append(lookup)
        for alike in shared.values():
            stage.steps.append(self._merged(alike))
        totals = {mean: [each.name for each in (*own[mean].measures, *priors[mean].measures)] for mean in keys}
        values = {feature(mean.name): self._smoothed(mean, names) for mean, names in totals.items()}
        stage.project(values, (name for names in totals.values() for name in names))
        return dict(own.items())

    def _lookup(self, mean: TargetMeanNode, scope: str, theirs: Sequence[str], ours: tuple[str, ...]) -> Lookup:
        edges = trailing(mean.extent, self.stage.binding.calendar(mean.row), self.reading)
        bounds = Bounds(edges.reach, self.stage.tick_column(edges.start) if edges.start and not edges.exact else None)
        measures = tuple(
            Measure(f"{scope}.{aggregate.name}.{mean.name}", aggregate, "value_0", type, bounds)
            for aggregate, type in ((COUNT, "BIGINT"), (AGGREGATES["sum"], "DOUBLE"))
        )
        return Lookup("", self.history, self._facts(mean, theirs), ours, measures, expires=self.expires)

    def _merged(self, lookups: Sequence[Lookup]) -> Lookup:
        measures = tuple(measure for lookup in lookups for measure in lookup.measures)
        merged = replace(lookups[0], name=f"lookup_{len(self.stage.steps)}", measures=measures)
        return merged if merged.reach is None or self.reading.future else replace(merged, max_lifetime=merged.reach + 1)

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
