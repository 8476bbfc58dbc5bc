"""Rules about timing: each stops one way in which the future gets into a feature."""

from collections.abc import Iterator
from itertools import product

from pitjoin.findings import Code
from pitjoin.rules.faults import Fault, Found
from pitjoin.rules.lineage import Read
from pitjoin.rules.nodes import (
    ColumnNode,
    KeepNode,
    KeyedNode,
    LabelNode,
    LookupNode,
    Node,
    OutcomeNode,
    TargetMeanNode,
    TimeNode,
    WhereNode,
    WindowNode,
)
from pitjoin.rules.resolution import Resolved
from pitjoin.rules.timing import Path, TimedSource, columns_of, longest
from pitjoin.specs.durations import Span, span

READ_EARLIER = "remove the feature, or read only what is written before the decision"


def _inputs(resolved: Resolved) -> Iterator[tuple[Node, Read]]:
    """Every read that is made as of the decision. Of a label, that is only an outcome's keys on the decision row."""
    for node in resolved.own_nodes:
        for read in resolved.reads(node):
            if not node.is_label or (isinstance(node, OutcomeNode) and read.on_row):
                yield node, read


def _averaged(resolved: Resolved) -> Iterator[tuple[TargetMeanNode, Node, Read]]:
    """A `TargetMean` reads, from earlier rows, all that its label reads."""
    for mean in resolved.means:
        for label in resolved.label_lineage(mean.label):
            yield from ((mean, label, read) for read in resolved.reads(label))


def _histories(resolved: Resolved, node: Node) -> Iterator[tuple[LookupNode, TimedSource, Path]]:
    """Each source whose rows a node looks up, with the lookup that does so and the way to it."""
    for lookup, via in resolved.traced(node).lookups:
        yield from ((lookup, base, (*via, *path)) for base, path in lookup.source.bases.items())


def lag_exceeds_horizon(resolved: Resolved) -> Found:
    for node in resolved.features:
        lags = [
            (lag.total, path) for lag, path in resolved.traced(node).lags() if lag.total.may_exceed(resolved.horizon)
        ]
        if lags:
            lag, path = max(lags, key=lambda pair: pair[0].longest)
            says = f"is known {lag} after its event, but the horizon is {resolved.horizon}"
            enough = Span(days=-(-lag.longest // Span(days=1).longest)) if lag.business_days else lag
            help = f"{READ_EARLIER}; it would take a horizon of {enough}"
            yield node, Fault(Code.LAG_EXCEEDS_HORIZON, says, help, path, lag=lag.longest)


def missing_lag(resolved: Resolved) -> Found:
    for node in resolved.own_nodes:
        for lookup, source, via in _histories(resolved, node):
            path = (*via, source.name) if via else ()
            if (source.event or lookup.own_event) and (source.lag, lookup.own_lag, node.own_lag) == (None, None, None):
                help = f'set `lag` on `{source.name}`: how long after its event a row can be read ("0s" if at once)'
                yield node, Fault(Code.MISSING_LAG, f"reads `{source.name}`, which has no availability lag", help, path)
            timed = lookup.extent.has_edges or (lookup.aggregate and lookup.aggregate.needs_event)
            waits = source.commits and (lookup.own_lag or node.own_lag)
            if (timed or waits) and not (
                lookup.own_event or source.spec.event_time or (lookup.is_label and source.event)
            ):
                says = f"needs an event time, and `{source.name}` {'is static' if source.spec.static else 'has none'}"
                help = 'give the feature an `event_time` and a `lag`, or read all of it (window="all", and no lag)'
                yield node, Fault(Code.MISSING_LAG, says, help, path)


def static_but_timed(resolved: Resolved) -> Found:
    """A table that gains rows cannot also be read whole: that would show the rows that come later."""
    for node in (*resolved.choosing, *resolved.keeps, *resolved.features):
        for lookup, source, via in _histories(resolved, node):
            if source.timed_twin and not lookup.own_event:
                yield node, static_fault(source, source.timed_twin.name, via)


def static_fault(source: TimedSource, twin: str, via: Path = ()) -> Fault:
    says = f"reads `{source.name}` as static, but `{twin}` declares the same data with a clock"
    help = f"read `{twin}`, so that each decision sees only the rows that it could have"
    return Fault(Code.MISSING_LAG, says, help, (*via, source.name))


def static_but_dated(resolved: Resolved) -> Found:
    """A static table's rows can be dated by one of its columns. A total of them all would then hold the later ones."""
    for node in (*resolved.choosing, *resolved.keeps, *resolved.features):
        lineage = resolved.traced(node)
        dated = [base for lookup, _ in lineage.lookups if lookup.own_event for base in lookup.source.bases]
        dated += resolved.row.bases if lineage.row_columns else ()
        windows = [(n, via) for n, via in lineage.lookups if isinstance(n, WindowNode) and n.owner and not n.own_event]
        for total, via in (*lineage.totals.items(), *windows):
            for source in (source for source in total.source.bases if source.spec.static and source in dated):
                says = f"dates the rows of `{source.name}`, which is static, so `{total.declared}` holds later ones too"
                help = f"give `{source.name}` an `event_time` and a `lag`, in place of `static`"
                yield node, Fault(Code.MISSING_LAG, says, help, (*via, source.name))


def untimed_row(resolved: Resolved) -> Found:
    """A row with no time cannot ask what applied when it happened."""
    help = 'give the Enrich as_of="decision", for the value at the decision'
    for node in (node for node in resolved.nodes if isinstance(node, LookupNode) and node.at_event):
        timeless = next((base for base in node.row.bases if not base.event), None)
        if timeless and not is_static(resolved, node):
            says = f"looks up `{node.source.name}` as of each row's event, but `{timeless.name}` has no event time"
            yield node, Fault(Code.MISSING_LAG, says, help)


def is_static(resolved: Resolved, node: LookupNode) -> bool:
    """Whether a lookup gives the same value at any time."""
    lineage = resolved.traced(node)
    lookups = [lookup for lookup, _ in lineage.lookups if lookup is node or lookup.owner is not node.owner]
    timed = any(each.own_event or not all(base.spec.static for base in each.source.bases) for each in lookups)
    return not timed and not any(read.timing.masked and not read.on_row for read in lineage.reads)


def untimed_column(resolved: Resolved) -> Found:
    averaged = (
        (mean, read)
        for mean, label, read in _averaged(resolved)
        if not isinstance(label, LabelNode) or (label.spec.known_after is None and resolved.has_clock(label))
    )
    for node, read in (*_inputs(resolved), *averaged):
        if _is_untimed(node, read) and not _may_be_elsewhere(resolved, node, read):
            says = f"reads `{read.column}`, and `{read.source.name}` does not say when that is written"
            help = (
                f"add {read.column!r} to `with_row` if it is there from the start; "
                f"otherwise give its clock, as in columns={{{read.column!r}: pj.Written(at=...)}}"
            )
            yield node, Fault(Code.MISSING_LAG, says, help, read.path)


def _is_untimed(node: Node, read: Read) -> bool:
    table, identifies = read.source, isinstance(node, KeepNode | TimeNode) and read.purpose == "value"
    is_unknown = table.schema is not None and read.column not in table.schema
    if read.column in table.timings or identifies or read.purpose == "order" or is_unknown:
        return False
    if isinstance(node, ColumnNode) and read.on_row and read.purpose == "value":
        return node.own_lag is None and (table.wide or not table.spec.static)
    # One column can be its own clock. In `coalesce(a, b)`, a later `a` would show by hiding the row.
    clock = [name.lower() for name in columns_of(read.reader.own_event)]
    return table.wide and not (read.purpose == "time" and clock == [read.column.lower()])


def _may_be_elsewhere(resolved: Resolved, node: Node, read: Read) -> bool:
    """Without data, a column of a `Union` may belong only to another part, in which it can be read."""
    return read.source.schema is None and any(
        (other.reader, other.purpose, other.on_row) == (read.reader, read.purpose, read.on_row)
        and other.column.lower() == read.column.lower()
        and not _is_untimed(node, other)
        for other in resolved.reads(node)
    )


def untimed_label(resolved: Resolved) -> Found:
    for node in resolved.means:
        if not resolved.has_clock(node.label):
            help = "give the label `known_after`, or give the columns that it reads a `Written` clock"
            yield node, Fault(Code.MISSING_LAG, "averages earlier labels, but nothing says when a label is known", help)


def after_outcome(resolved: Resolved) -> Found:
    for node, read in _inputs(resolved):
        if read.timing.undatable or (read.on_row and read.timing.after_outcome):
            says = f"reads `{read.column}`, which is written because of the outcome"
            help = READ_EARLIER if read.on_row else "give the column's `Written` an `at`, to read it from earlier rows"
            yield node, Fault(Code.AFTER_OUTCOME, says, help, read.path)


def label_as_feature(resolved: Resolved) -> Found:
    """A label's column can be read only if its timing is stated, and the label is not simply known with its row."""
    inputs = [(node, read) for node, read in _inputs(resolved) if node.feature or isinstance(node, KeepNode)]
    for label in (label for label in resolved.labels if isinstance(label, LabelNode)):
        lineage = resolved.traced(label)
        # The rows that an `Enrich` looks up in a timed table are kept from features by their own times.
        reads = [read for read in lineage.reads if read.purpose == "value" and (read.on_row or read.source.spec.static)]
        columns = {(read.source.spec.identity, read.column.lower()) for read in reads}
        names = {name for _, name in columns}
        settles_later = bool(label.inputs or lineage.totals) or any(read.timing.after_row for read in reads)
        help = "remove it, or state when each of the label's columns is written, with `Written(at=...)`"
        help += " or `with_row`" if settles_later else ""
        for node, read in (pair for pair in inputs if pair[1].column.lower() in names):
            implicit = read.purpose == "order" or (read.purpose == "time" and not read.reader.own_event)
            stated = read.column in read.source.timings or (isinstance(node, ColumnNode) and node.own_lag is not None)
            is_allowed = implicit or (stated and settles_later)
            if not is_allowed and (read.source.spec.identity, read.column.lower()) in columns:
                says = f"reads `{read.column}`, which the label `{label.name}` is made from"
                yield node, Fault(Code.LABEL_AS_FEATURE, says, help, read.path)


def label_total_as_feature(resolved: Resolved) -> Found:
    """A group's column means its whole total to a label, and the total so far to a `Column`."""
    fields = [node for node in (*resolved.keeps, *resolved.features) if isinstance(node, KeepNode | ColumnNode)]
    for label in (label for label in resolved.labels if isinstance(label, LabelNode)):
        for node, total in product(fields, resolved.traced(label).totals):
            if path := resolved.traced(node).made.get(total):
                says = f"reads `{total.declared}`, which the label `{label.name}` is made from"
                yield node, Fault(Code.LABEL_AS_FEATURE, says, "for the value so far, add a column of its own", path)


def history_lost(resolved: Resolved) -> Found:
    help = "read a log of the changes instead; no clock can bring back a value that was replaced"
    for node in (*resolved.choosing, *resolved.keeps, *resolved.features):
        sources = {source: via for _, source, via in _histories(resolved, node)}
        if isinstance(node, TimeNode | ColumnNode | TargetMeanNode):
            sources |= resolved.row.bases
        for source, via in sources.items():
            if source.overwritten:
                says = f"reads `{source.name}`, whose rows are updated in place"
                yield node, Fault(Code.HISTORY_LOST, says, help, (*via, source.name))
    for node, read in (*_inputs(resolved), *((mean, read) for mean, _, read in _averaged(resolved))):
        table = read.source
        if isinstance(node, TargetMeanNode) and table not in resolved.row.bases and table.overwritten:
            says = f"averages outcomes from `{table.name}`, whose rows are updated in place"
            yield node, Fault(Code.HISTORY_LOST, says, help, (table.name,))
        for name in dict.fromkeys((read.column, *columns_of(*table.clock_times([read.column])))):
            if table.timing(name).overwritten and not table.spec.history:
                yield node, Fault(Code.HISTORY_LOST, f"reads `{name}`, which is updated in place", help, read.path)


def _decided_at_event(resolved: Resolved) -> bool:
    return resolved.time.value in (None, resolved.row.event)


def never_known(resolved: Resolved) -> Found:
    for node, read in _inputs(resolved):
        delay = read.timing.delay
        if isinstance(node, ColumnNode) and not node.own_event:
            delay = longest([delay, node.own_lag])
        if read.on_row:
            why = f"is written {delay} after the decision" if _decided_at_event(resolved) and delay else None
        else:
            why = _out_of_reach(node, read) if isinstance(node, LookupNode) and read.reader is node else None
        if why:
            code = Code.DECIDED_ON_FUTURE if isinstance(node, TimeNode | WhereNode) else Code.NEVER_KNOWN
            yield node, Fault(code, f"reads `{read.column}`, which {why}", READ_EARLIER, read.path)


def _out_of_reach(node: LookupNode, read: Read) -> str | None:
    """Why a column is NULL in every row that a lookup can see."""
    table, timing = read.source, read.timing
    if read.purpose not in ("filter", "order") and not node.include_ended and table.valid_to and table.valid_to.column:
        end = table.timing(table.valid_to.column)
        at_end = all(clock.at == table.valid_to for clock in (*timing.clocks, *end.clocks))
        if timing.clocks and at_end and timing.lag.longest >= end.lag.longest:
            return "is written only when its row ends"
    event = node.own_event or table.event
    wait = timing.binding(clock.lag if (clock.at or table.event) == event else Span() for clock in timing.clocks)
    if read.purpose != "order" and wait.longest > node.lag.longest and _too_old_by_then(node, wait):
        return f"is written {wait} after its event, when the row has left the window"
    return None


def _too_old_by_then(node: KeyedNode, wait: Span) -> bool:
    """Whether a row that is known `wait` after its event has always left the window by then."""
    if (reach := node.extent.reach) is None:
        return False
    both_edges = isinstance(node, LookupNode) and node.source.boundary.holds_both(node.extent)
    return not reach.may_exceed(wait) and not (both_edges and not wait.may_exceed(reach))


def _label_wait(resolved: Resolved, label: Node) -> Span:
    """How long after its decision a label is sure to be still unknown."""
    if isinstance(label, OutcomeNode):
        return label.extent.reach or Span()
    if not isinstance(label, LabelNode) or label.spec.known_after is not None:
        return span(label.spec.known_after) if isinstance(label, LabelNode) else Span()
    return longest(read.timing.delay for read in resolved.reads(label) if _decided_at_event(resolved))


def empty_window(resolved: Resolved) -> Found:
    for node in (*resolved.choosing, *resolved.features, *(node for table in resolved.made for node in table.nodes)):
        if not isinstance(node, KeyedNode):
            continue
        at_event, waits = isinstance(node, LookupNode) and node.at_event, [node.lag]
        if isinstance(node, TargetMeanNode):
            waits = [node.lag + longest(_label_wait(resolved, label) for label in resolved.label_lineage(node.label))]
        elif at_event:
            waits = [Span()]  # an `Enrich` waits for its rows
        elif isinstance(node, LookupNode):
            waits = [longest([node.own_lag, base.lag]) for base in node.source.bases]
        if all(_too_old_by_then(node, wait) for wait in waits) and not (at_event and node.extent.is_max_age):
            wait = min(waits, key=lambda each: each.longest)
            says = f"looks back {node.extent.reach}, but nothing is known until {wait} after its event"
            months = '; "m" is minutes, and months are "mo"' if node.extent.in_minutes else ""
            yield node, Fault(Code.EMPTY_WINDOW, says, f"look back further than {wait}{months}")
