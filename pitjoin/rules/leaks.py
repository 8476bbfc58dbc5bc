"""Rules about timing: each stops one way in which the future gets into a feature."""

from collections.abc import Iterator
from datetime import timedelta

from pitjoin.findings import Code
from pitjoin.rules.faults import Fault
from pitjoin.rules.form import Found
from pitjoin.rules.nodes import Node, Read
from pitjoin.rules.resolution import Resolved
from pitjoin.rules.timing import columns_of
from pitjoin.specs.durations import ZERO, duration, spell
from pitjoin.specs.labels import Label

READ_EARLIER = "remove the feature, or read only what is written before the decision"


def _inputs(resolved: Resolved) -> Iterator[tuple[Node, Read]]:
    """Every read that is made as of the decision. Of a label, that is only its keys on the decision row."""
    for node in resolved.nodes:
        yield from ((node, read) for read in node.reads if not node.is_label or (read.on_row and read.use == "key"))


def _averaged(resolved: Resolved) -> list[tuple[Node, Read]]:
    """A `TargetMean` reads, from earlier rows, all that the label reads."""
    reads = resolved.label.reads if resolved.label else ()
    return [(node, read) for node in resolved.features if node.kind == "TargetMean" for read in reads]


def lag_exceeds_horizon(resolved: Resolved) -> Found:
    for node in resolved.features:
        lags: list[tuple[timedelta, tuple[str, ...]]] = [
            *((read.timing.lag, (str(read),)) for read in node.reads if read.use != "order"),
            (node.own_lag or ZERO, tuple(str(read) for read in node.reads[:1])),
            (node.lag, (node.table.name,)),
        ]
        lag, path = max(lags, key=lambda pair: pair[0])
        if lag > resolved.horizon:
            says = f"is known {spell(lag)} after its event, but the horizon is {spell(resolved.horizon)}"
            help = f"{READ_EARLIER}; it would take a horizon of {spell(lag)}"
            yield node, Fault(Code.LAG_EXCEEDS_HORIZON, says, help, path, lag=lag)


def missing_lag(resolved: Resolved) -> Found:
    for node in (*resolved.decisions, *resolved.features, *filter(None, [resolved.label])):
        if (source := node.source) is None:
            continue
        if node.event and source.lag is None and node.own_lag is None:
            help = f'set `lag` on `{source.name}`: how long after its event a row can be read ("0s" if at once)'
            yield node, Fault(Code.MISSING_LAG, f"reads `{source.name}`, which has no availability lag", help)
        timed = node.window is not None or node.half_life or (node.aggregate and node.aggregate.takes == "time")
        if timed and not node.event:
            help = 'give the feature an `event_time` and a `lag`, or read all of the table (window="all")'
            yield node, Fault(Code.MISSING_LAG, f"needs an event time, and `{source.name}` is static", help)


def untimed_column(resolved: Resolved) -> Found:
    label = resolved.spec.label
    vouched_for = isinstance(label, Label) and (label.known_after is not None or not resolved.label_has_clock)
    for node, read in (*_inputs(resolved), *(() if vouched_for else _averaged(resolved))):
        table = read.source
        if read.column in table.timings or node.kind in ("keep", "time") or read.use == "order":
            continue
        if table.schema is not None and read.column not in table.schema:
            continue
        if node.kind == "Column":
            untimed = node.own_lag is None and (table.wide or not table.spec.static)
        else:
            # One column can be its own clock. In `coalesce(a, b)`, a later `a` would show by hiding the row.
            untimed = table.wide and not (read.use == "time" and len(columns_of(node.own_event)) == 1)
        if untimed:
            says = f"reads `{read.column}`, and `{table.name}` does not say when that is written"
            help = (
                f"add {read.column!r} to `with_row` if it is there from the start; "
                f"otherwise give its clock, as in columns={{{read.column!r}: pj.Written(at=...)}}"
            )
            yield node, Fault(Code.MISSING_LAG, says, help, (str(read),))


def untimed_label(resolved: Resolved) -> Found:
    for node in resolved.features:
        if node.kind == "TargetMean" and not resolved.label_has_clock:
            help = "give the label `known_after`, or give the columns that it reads a `Written` clock"
            yield node, Fault(Code.MISSING_LAG, "averages earlier labels, but nothing says when a label is known", help)


def after_outcome(resolved: Resolved) -> Found:
    for node, read in _inputs(resolved):
        if read.timing.undatable or (read.on_row and read.timing.after_outcome):
            says = f"reads `{read.column}`, which is written because of the outcome"
            help = READ_EARLIER if read.on_row else "give the column's `Written` an `at`, to read it from earlier rows"
            yield node, Fault(Code.AFTER_OUTCOME, says, help, (str(read),))


def label_as_feature(resolved: Resolved) -> Found:
    label = resolved.label
    if label is None or label.kind != "Label":
        return
    columns = {read.column.lower() for read in label.reads}
    settles_later = any(read.timing.after_row for read in label.reads)
    same_data = {table for table in resolved.sources if table.spec.identity == resolved.row.spec.identity}
    for node, read in _inputs(resolved):
        if not (node.feature or node.kind == "keep") or read.source not in same_data:
            continue
        implicit = read.use == "order" or (read.use == "time" and not node.own_event)
        stated = read.column in read.source.timings or (node.kind == "Column" and node.own_lag is not None)
        if read.column.lower() in columns and not implicit and not (stated and settles_later):
            says = f"reads `{read.column}`, which the label `{label.name}` is made from"
            help = "remove it, or state when each of the label's columns is written, with `Written(at=...)`"
            yield node, Fault(Code.LABEL_AS_FEATURE, says, help, (str(read),))


def history_lost(resolved: Resolved) -> Found:
    help = "read a log of the changes instead; no clock can bring back a value that was replaced"
    for node in (*resolved.decisions, *resolved.features):
        if node.kind not in ("Derived", "keep", "where") and node.table.overwritten:
            says = f"reads `{node.table.name}`, whose rows are updated in place"
            yield node, Fault(Code.HISTORY_LOST, says, help, (node.table.name,))
    for node, read in (*_inputs(resolved), *_averaged(resolved)):
        table = read.source
        if node.kind == "TargetMean" and table is not node.table and table.overwritten:
            says = f"averages outcomes from `{table.name}`, whose rows are updated in place"
            yield node, Fault(Code.HISTORY_LOST, says, help, (table.name,))
        for name in dict.fromkeys((read.column, *columns_of(*table.clock_times([read.column])))):
            if table.timing(name).overwritten:
                yield node, Fault(Code.HISTORY_LOST, f"reads `{name}`, which is updated in place", help, (str(read),))


def never_known(resolved: Resolved) -> Found:
    at_event = resolved.decisions[0].value == resolved.row.event
    for node, read in _inputs(resolved):
        delay = read.timing.delay
        if node.kind == "Column" and node.own_lag and not node.own_event:
            delay = max(delay, node.own_lag)
        if read.on_row:
            why = f"is written {spell(delay)} after the decision" if at_event and delay else None
        else:
            why = _out_of_reach(node, read)
        if why:
            code = Code.DECIDED_ON_FUTURE if node.kind in ("time", "where") else Code.NEVER_KNOWN
            yield node, Fault(code, f"reads `{read.column}`, which {why}", READ_EARLIER, (str(read),))


def _out_of_reach(node: Node, read: Read) -> str | None:
    """Why a column is NULL in every row that a lookup can see."""
    table, timing = read.source, read.timing
    if read.use not in ("filter", "order") and not node.include_ended and table.valid_to and table.valid_to.column:
        end = table.timing(table.valid_to.column)
        at_end = all(clock.at == table.valid_to for clock in (*timing.clocks, *end.clocks))
        if timing.clocks and at_end and timing.lag >= end.lag:
            return "is written only when its row ends"
    own = [clock.lag if (clock.at or table.event) == node.event else ZERO for clock in timing.clocks]
    wait = (min if timing.earliest else max)(own, default=ZERO)
    if read.use != "order" and wait > node.lag and _no_room(node, wait):
        return f"is written {spell(wait)} after its event, when the row has left the window"
    return None


def _no_room(node: Node, wait: timedelta) -> bool:
    inclusive = node.source is not None and node.source.spec.inclusive
    return node.window is not None and (wait > node.window or (wait == node.window and not inclusive))


def _label_delay(resolved: Resolved) -> timedelta:
    """How long after its decision a `Label` with no `known_after` is sure to be still unknown."""
    label, at_event = resolved.spec.label, resolved.decisions[0].value == resolved.row.event
    if not (at_event and resolved.label and isinstance(label, Label) and label.known_after is None):
        return ZERO
    return max((read.timing.delay for read in resolved.label.reads), default=ZERO)


def empty_window(resolved: Resolved) -> Found:
    label = resolved.spec.label
    for node in resolved.features:
        wait = node.lag
        if node.kind == "TargetMean" and label:
            wait += duration((label.known_after or ZERO) if isinstance(label, Label) else label.window)
            wait = max(wait, _label_delay(resolved))
        if node.window is not None and _no_room(node, wait):
            says = f"looks back {spell(node.window)}, but nothing is known until {spell(wait)} after its event"
            yield node, Fault(Code.EMPTY_WINDOW, says, f"look back further than {spell(wait)}")
