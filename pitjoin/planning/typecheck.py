"""Settles each node's type in turn, and rejects the nodes whose types or zones do not fit together."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime

from pitjoin.findings import Code
from pitjoin.planning.binding import Binding
from pitjoin.planning.scalars import CONVERT, TypeCheckError
from pitjoin.planning.ticks import Ticks, is_zoned
from pitjoin.planning.types import Typed
from pitjoin.rules.faults import Fault, Faults
from pitjoin.rules.nodes import DECISION_TIME, Node
from pitjoin.rules.timing import TimedSource
from pitjoin.specs.base import moment
from pitjoin.specs.expressions import Expression

_FIRST = ("source", "entities", "time")
"""The kinds of node that all others rest on, in order."""


def fit(binding: Binding, faults: Faults) -> None:
    """Fills in the binding's `types` and `ticks`."""
    resolved, broken = binding.resolved, faults.broken()
    first = [node for kind in _FIRST for node in resolved.nodes if node.kind == kind]
    for node in (*first, *(node for layer in resolved.layers for node in layer if node.kind not in _FIRST)):
        if node in broken or broken.intersection(resolved.under(node)):
            broken.add(node)
        elif misfits := _misfits(binding, node):
            faults.add((node, fault) for fault in misfits)
            broken = faults.broken() if node.kind == "source" else broken | {node}
        if node.kind in ("entities", "time") and node in broken:
            return
    broken = faults.broken()
    means = (node for node in resolved.features if node.kind == "TargetMean" and node not in broken)
    faults.add((node, fault) for node in means for fault in _label_misfits(binding))


def moment_misfits(ticks: Ticks, when: date | str, table: TimedSource, what: str) -> Iterator[Fault]:
    when = moment(when)
    if isinstance(when, datetime) and bool(when.tzinfo or table.spec.timezone) != ticks.zoned:
        ours, theirs = ("no UTC offset", "zoned") if ticks.zoned else ("a UTC offset", "naive")
        says = f"has {what} with {ours}, but the decision times are {theirs}"
        yield Fault(Code.MIXED_TIME_ZONES, says, "write it as the data does, or give the source a `timezone`")


def _misfits(binding: Binding, node: Node) -> list[Fault]:
    try:
        if node.kind == "source":
            _fit_source(binding, node.table)
            return []
        if DECISION_TIME not in binding.types:
            _settle_decision_time(binding, node)
        _fit_node(binding, node)
    except TypeCheckError as misfit:
        return [misfit.fault]
    moments = _moments(binding, node)
    return [fault for what, when in moments.items() for fault in moment_misfits(binding.ticks, when, node.table, what)]


def _moments(binding: Binding, node: Node) -> dict[str, date | str]:
    schedule, label = binding.resolved.spec.decisions.schedule, binding.resolved.spec.label
    if node.kind == "entities" and schedule:
        return {"a `start`": schedule.start, "an `end`": schedule.end}
    return {"an `observed_until`": label.observed_until} if node.is_label and label and label.observed_until else {}


def _fit_source(binding: Binding, table: TimedSource) -> None:
    for time in filter(None, (table.event, table.arrival, table.valid_to, *table.clock_times(table.timings))):
        _clock(binding, table, time)
    for expression in filter(None, (table.tie, *table.record)):
        binding.raw(table, expression)
    _fit_condition(binding, table, table.deleted)


def _settle_decision_time(binding: Binding, node: Node) -> None:
    """The decisions' clock says whether the whole build is zoned."""
    time = node.value or node.table.event
    clock = _clock(binding, node.table, time) if time else Typed("", "TIMESTAMP")
    binding.ticks = Ticks(clock.in_nanoseconds and node.kind == "time", is_zoned(clock, node.table.spec))
    binding.types[DECISION_TIME] = binding.ticks.timestamp("t").type
    if node.kind == "entities":
        keys = {key.source.expression.columns[0]: binding.term(node.table, key.source).type for key in node.keys}
        binding.columns[node.row] = {**keys, DECISION_TIME: binding.types[DECISION_TIME]}


def _fit_node(binding: Binding, node: Node) -> None:
    for table, time in node.times():
        _fit_zone(binding, table, time)
    if node.kind == "time" and node.row.event:
        _fit_zone(binding, node.row, node.row.event)
    for key in node.keys if node.kind != "entities" else ():
        binding.key_type(node, key)
    _fit_condition(binding, node.table, node.value if node.kind == "where" else node.where)
    for expression, value in node.bucket:
        if (bucket := binding.value(node.table, expression)).constant(value) is None:
            raise TypeCheckError(f"lists {value!r} for `{expression.text}`, which is {bucket.type}", CONVERT)
    type = binding.defaulted(node, Typed("", binding.result(node))).type
    if node.feature:
        binding.types[node.name] = type


def _label_misfits(binding: Binding) -> Iterator[Fault]:
    label = binding.resolved.label
    if label and not Typed("", type := binding.result(label)).as_number().is_number:
        help = "encode with a yes/no or numeric label"
        yield Fault(Code.INVALID_EXPRESSION, f"averages the label `{label.name}`, which is {type}", help)


def _fit_zone(binding: Binding, table: TimedSource, time: Expression) -> None:
    clock, zoned = _clock(binding, table, time), binding.ticks.zoned
    if clock.in_nanoseconds:
        binding.ticks = replace(binding.ticks, nanoseconds=True)
    if is_zoned(clock, table.spec) != zoned:
        theirs, ours = ("naive", "zoned") if zoned else ("zoned", "naive")
        naive = table.name if zoned else binding.resolved.row.name
        says = f"compares `{table.name}.{time.text}`, which is {theirs}, with decision times that are {ours}"
        raise TypeCheckError(says, f'give `{naive}` the zone of its times, as in timezone="UTC"', Code.MIXED_TIME_ZONES)


def _clock(binding: Binding, table: TimedSource, time: Expression) -> Typed:
    if not (clock := binding.raw(table, time)).is_time:
        help = "convert it, as in strptime(x, '%d/%m/%Y %H:%M') for text or to_timestamp(x) for epoch seconds"
        raise TypeCheckError(f"uses `{time.text}` as a time, but it is {clock.type}", help)
    return clock


def _fit_condition(binding: Binding, table: TimedSource, condition: Expression | None) -> None:
    if condition and (typed := binding.raw(table, condition)).family not in ("boolean", "integer"):
        says = f"uses `{condition.text}` as a condition, but it is {typed.type}"
        raise TypeCheckError(says, "compare it with something, as in status = 'open'")
