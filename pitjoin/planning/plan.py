"""Puts the nodes of a spec together into one program."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from pitjoin.planning.binding import Binding, feature
from pitjoin.planning.decision_rows import DecisionRows, Request
from pitjoin.planning.facts import ALWAYS, NEVER, Facts, maturity, shared_by
from pitjoin.planning.measures import COUNT, Measures
from pitjoin.planning.readings import AS_OF, HINDSIGHT, Reading
from pitjoin.planning.steps import Bounds, Lookup, Measure, Program, Projection, Step, Subprogram
from pitjoin.planning.templates import aliased, all_of, combined, fill
from pitjoin.planning.types import Typed
from pitjoin.rules.nodes import DECISION_TIME, LABEL_KNOWN_AT, Node, Term
from pitjoin.specs.aggregates import AGGREGATES
from pitjoin.specs.base import moment
from pitjoin.specs.durations import ZERO, duration
from pitjoin.specs.features import TargetMean
from pitjoin.specs.labels import Label
from pitjoin.specs.quoting import identifier, literal

LABEL, LABEL_TICK = "label", "label.known"


class Plan:
    """Computes `nodes` and all that they build on. With `history_of`, it is what that `TargetMean` looks back on."""

    def __init__(
        self,
        nodes: Iterable[Node],
        binding: Binding,
        reading: Reading,
        request: Request,
        history_of: Node | None = None,
    ) -> None:
        resolved = binding.resolved
        self.binding, self.reading, self.history = binding, reading, history_of is not None
        self.nodes = set(resolved.lineage([*nodes, *(n for n in resolved.decisions if n.kind in ("time", "where"))]))
        keyed = [history_of] if history_of else []
        in_order = [node for node in resolved.nodes if node in self.nodes]
        self.rows = DecisionRows([*in_order, *keyed], binding, reading, request, self.history)
        self.measures: list[Measures] = []
        self.label_lookups: dict[Node, Lookup] = {}
        """For each `TargetMean`, the lookup of the labels with its own key."""
        self._fields = {"row": '"row"', "t": '"t"', DECISION_TIME: self._decision_time()}
        self.unfit_keys: dict[str, tuple[Node, Term]] = {}
        """Spine columns that hold each float key which cannot stand for an integer."""
        self._keys: dict[str, str] = {}
        self._steps: list[Step] = []
        for layer in resolved.layers:
            self._add([node for node in layer if node in self.nodes])
        self.history_keys = [
            self._key(node, key.source, binding.key_type(node, key)) for node in keyed for key in node.keys
        ]
        if self.history:
            self._fields |= {name: identifier(name) for name in ("there", "replaced")}
            self._fields["label_until"] = "label_until" if self.rows.label_has_states else NEVER
        self.written = {} if self.history else self._outputs(in_order)
        """The node behind each column of the result, and its spine column."""
        label = resolved.spec.label
        self.program = Program(
            source=self.rows.relation,
            decisions=self.rows.query(self._fields, ["t IS NOT NULL", self.rows.chosen]),
            steps=tuple(self._steps),
            outputs=tuple((name, column) for name, (_, column) in self.written.items()),
            record=self.rows.record,
            required=(LABEL,)
            if label and label.drop_unknown and resolved.label in self.nodes and not request.scoring
            else (),
        )

    def _decision_time(self) -> str:
        nanoseconds = Typed("", self.binding.types[DECISION_TIME]).in_nanoseconds
        return self.binding.ticks.timestamp("t", nanoseconds=nanoseconds).sql

    def _add(self, layer: Sequence[Node]) -> None:
        groups: dict[object, list[Node]] = {}
        derived = {}
        for node in layer:
            if node.kind in ("Column", "keep"):
                self._fields[spine_column(node)] = self.rows.field(node).sql
            elif node.kind == "Derived":
                derived[feature(node.name)] = self.binding.defaulted(node, self.binding.derived(node)).sql
            elif node.kind in ("Latest", "Window", "Outcome"):
                groups.setdefault(shared_by(node), []).append(node)
            elif isinstance(node.feature, TargetMean):
                self._add_target_mean(node, node.feature)
            elif node.kind == "Label":
                self._add_label(node)
        read = [name for node in layer if node.kind == "Derived" and node.value for name in node.value.columns]
        self._project(derived, map(feature, read))
        for nodes in groups.values():
            self._add_lookup(nodes)

    def _project(self, columns: dict[str, str], reads: Iterable[str]) -> None:
        if columns:
            self._steps.append(Projection(tuple(columns.items()), tuple(dict.fromkeys(("t", *reads)))))

    def _key(self, node: Node, term: Term, type: str) -> str:
        """The spine column that holds the decisions' side of a key."""
        value = self.binding.term(node.row, term, self.rows.stood(node))
        if (sql := value.as_key(type)) not in self._keys:
            name = self._keys[sql] = f"key.{len(self._keys)}"
            columns = {name: sql}
            if unfit := value.unfit_as_key(type):
                columns[f"unfit.{name}"] = unfit
                self.unfit_keys[f"unfit.{name}"] = node, term
            if term.is_feature:
                self._project(columns, map(feature, term.expression.columns))
            else:
                self._fields |= columns
        return self._keys[sql]

    def _keys_of(self, node: Node) -> tuple[str, ...]:
        return tuple(self._key(node, key.decision, self.binding.key_type(node, key)) for key in node.keys)

    def _add_lookup(self, nodes: Sequence[Node]) -> None:
        node = nodes[0]
        reading = (AS_OF if self.history else HINDSIGHT) if node.is_label else self.reading
        keys = self._keys_of(node)
        measures = Measures(Facts(nodes, self.binding, reading), f"lookup_{len(self._steps)}", keys)
        self.measures.append(measures)
        self._steps.append(measures.lookup)
        finishing = measures.finishing
        if node.is_label:
            finishing = self._censored(node, finishing[LABEL], f"later(t, {self.binding.ticks.span(maturity(node))})")
        self._project(finishing, (m.name for m in measures.lookup.measures if m.name.startswith("measure.")))

    def _add_label(self, node: Node) -> None:
        spec, ticks = self.binding.resolved.spec.label, self.binding.ticks
        known = ["label_clock" if self.binding.resolved.label_has_clock else "t"]
        if isinstance(spec, Label) and spec.known_after is not None:
            known.append(f"later(t, {ticks.span(duration(spec.known_after))})")
        if self.rows.versioned and not self.history:
            known.append("last_relabelled")
        self._fields |= self._censored(node, "label", combined("greatest", known, NEVER))

    def _censored(self, node: Node, value: str, known: str) -> dict[str, str]:
        observed = self.observed(node, known)
        return {LABEL: value if observed == "true" else f"CASE WHEN {observed} THEN {value} END", LABEL_TICK: known}

    def observed(self, label: Node, known: str) -> str:
        """A condition: a label that is known at this tick was known before the data ended."""
        spec = self.binding.resolved.spec
        if not (spec.label and spec.label.observed_until):
            return "true"
        until, source = moment(spec.label.observed_until), label.source.spec if label.source else spec.decisions.source
        # A window that is open at its end is complete at the midnight after the last day.
        complete = label.kind == "Outcome" and not isinstance(until, datetime) and not source.inclusive
        return f"{known} <= later({self.binding.ticks.moment(until, source, first=False)}, {int(complete)})"

    def _add_target_mean(self, node: Node, spec: TargetMean) -> None:
        resolved, ticks = self.binding.resolved, self.binding.ticks
        features = [resolved.by_name[k.source.expression.columns[0]] for k in node.keys if k.source.is_feature]
        history = Plan([*features, *filter(None, [resolved.label])], self.binding, self.reading, Request(), node)
        relation = f"history_{len(self._steps)}_{len(self.nodes)}"
        self._steps.append(Subprogram(relation, history.program))
        window = ticks.span(node.window) if node.window is not None and self.reading.windows else None
        visible_until = history.rows.versioned or history.rows.label_has_states
        max_lifetime = None if window is None or self.reading.future else window + 1
        totals = []
        for scope, theirs, ours in (("own", history.history_keys, self._keys_of(node)), ("all", [], ())):
            measures = tuple(
                Measure(f"{scope}.{aggregate.name}.{node.name}", aggregate, "value_0", type, Bounds(window))
                for aggregate, type in ((COUNT, "BIGINT"), (AGGREGATES["sum"], "DOUBLE"))
            )
            facts = self._label_facts(node, relation, theirs)
            lookup = Lookup(
                f"lookup_{len(self._steps)}",
                relation,
                facts,
                ours,
                measures,
                expires=visible_until,
                max_lifetime=max_lifetime,
            )
            self._steps.append(lookup)
            self.label_lookups.setdefault(node, lookup)
            totals += [measure.name for measure in measures]
        n, total, all_n, all_total = map(identifier, totals)
        smoothing = literal(float(spec.smoothing))
        mean = f"({total} + {smoothing} * {all_total} / nullif({all_n}, 0)) / nullif({n} + {smoothing}, 0)"
        self._project(
            {feature(node.name): self.binding.defaulted(node, Typed(mean, "DOUBLE").without_nan()).sql}, totals
        )

    def _label_facts(self, node: Node, history: str, keys: Sequence[str]) -> str:
        wait = self.binding.ticks.span(node.lag if self.reading.lags else ZERO) + (not self.reading.own_instant)
        visible_from = f"greatest(later(greatest({identifier(LABEL_TICK)}, t), {wait}), there)"
        if self.reading.today:
            visible_from = ALWAYS if self.reading.future else f"later(t, {wait})"
        columns = {f"key_{index}": identifier(key) for index, key in enumerate(keys)}
        conditions = [*(f"{key} IS NOT NULL" for key in columns), f"replaced = {NEVER}" if self.reading.today else None]
        visible_until = f"least(replaced, later(label_until, {wait}))"
        columns |= {
            "event": "t",
            "visible_from": visible_from,
            "visible_until": visible_until,
            "value_0": "CAST(label AS DOUBLE)",
        }
        return fill("label_facts", columns=aliased(columns), history=identifier(history), conditions=all_of(conditions))

    def _outputs(self, nodes: Sequence[Node]) -> dict[str, tuple[Node, str]]:
        resolved = self.binding.resolved
        written = {node.name: (node, spine_column(node)) for node in nodes if node.kind == "keep"}
        written[DECISION_TIME] = resolved.decisions[0], DECISION_TIME
        shown = (node for node in nodes if node.is_label or (node.feature and not node.feature.hidden))
        written |= {node.name: (node, spine_column(node)) for node in shown}
        for name, (node, source) in list(written.items()):
            value = Typed(identifier(source), self.binding.types[name] if node.feature else self.binding.result(node))
            if value.in_seconds() != value:
                self._project({f"seconds.{name}": value.in_seconds().sql}, [source])
                written[name] = node, f"seconds.{name}"
        if resolved.label and resolved.label in self.nodes and resolved.label_has_clock:
            known_at = self.binding.ticks.timestamp(f"nullif({identifier(LABEL_TICK)}, {NEVER})").sql
            self._project({LABEL_KNOWN_AT: known_at}, [LABEL_TICK])
            written[LABEL_KNOWN_AT] = resolved.label, LABEL_KNOWN_AT
        return written


def spine_column(node: Node) -> str:
    return LABEL if node.is_label else f"keep.{node.name}" if node.kind == "keep" else feature(node.name)
