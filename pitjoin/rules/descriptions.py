"""Each part of a spec in plain words."""

from dataclasses import dataclass
from typing import Any

from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import (
    DECISION_TIME,
    LABEL_KNOWN_AT,
    ComputedNode,
    DerivedNode,
    GroupNode,
    KeyedNode,
    LabelBase,
    LabelNode,
    LookupNode,
    Node,
    OutcomeNode,
    TargetMeanNode,
    TimeNode,
)
from pitjoin.rules.resolution import Resolved
from pitjoin.rules.timing import TimedSource
from pitjoin.specs.durations import Span, span
from pitjoin.specs.made import Enrich


@dataclass(frozen=True)
class Described:
    """One column of a table, as its manifest records it."""

    name: str
    role: str
    definition: str
    description: str | None = None
    event_time: str | None = None
    lag: str | None = None
    """The total lag."""
    window: str | None = None
    sources: tuple[str, ...] = ()
    builds_on: tuple[str, ...] = ()


@dataclass(frozen=True)
class DescribedTable:
    """A made table, as the manifest records it."""

    name: str
    kind: str
    definition: str
    rows_from: tuple[str, ...]
    looks_up: tuple[str, ...]
    columns: dict[str, str]
    """The definition of each column that it adds."""


def described(resolved: Resolved, *, hidden: bool = False) -> list[Described]:
    """The table's columns, in order. With `hidden`, also the features and labels that are not written."""
    columns = [Described(node.name, "keep", define(node, resolved)) for node in resolved.keeps]
    columns.append(Described(DECISION_TIME, DECISION_TIME, define(resolved.time, resolved)))
    columns += [_feature(node, resolved) for node in resolved.features]
    columns += [column for label in resolved.labels for column in _label(label, resolved)]
    return [column for column in columns if hidden or column.role != "hidden"]


def described_tables(resolved: Resolved) -> list[DescribedTable]:
    """Each after those that it is made from."""
    return [
        DescribedTable(
            table.name,
            table.spec.kind,
            _made_as(table),
            rows_from=tuple(below.name for below in table.inputs),
            looks_up=tuple(dict.fromkeys(below.name for below in table.looked_up)),
            columns={node.name: define(node, resolved) for node in table.nodes if node is not table.groups},
        )
        for table in resolved.made
    ]


def _made_as(table: MadeTable) -> str:
    inputs = ", ".join(f"`{below.name}`" for below in table.inputs)
    if table.groups:
        by = ", ".join(f"`{key.source.expression.text}`" for key in table.groups.keys)
        return f"The rows of {inputs}{filtering(table.groups)} known at the decision, grouped by {by or 'nothing'}."
    if isinstance(table.spec, Enrich):
        return (
            f"The rows of {inputs}, with columns added as of {'the decision' if table.per_decision else 'their event'}."
        )
    return f"The rows of {inputs}, each with its own clocks."


def _feature(node: Node, resolved: Resolved) -> Described:
    event = DECISION_TIME if isinstance(node, DerivedNode | TargetMeanNode) else node.event.text if node.event else None
    return Described(
        name=node.name,
        role="hidden" if node.feature and node.feature.hidden else "feature",
        definition=define(node, resolved),
        description=node.feature.description if node.feature else None,
        event_time=event,
        lag=str(resolved.total_lags.get(node, node.lag)),
        window=_window(node) if isinstance(node, KeyedNode) else None,
        **_origins(node, resolved),
    )


def _label(label: LabelBase, resolved: Resolved) -> list[Described]:
    if label.spec.hidden:
        return [Described(label.name, "hidden", define(label, resolved), **_origins(label, resolved))]
    clock = Described(label.known_at, LABEL_KNOWN_AT, f"When `{label.name}` became known.")
    value = Described(label.name, "label", define(label, resolved), **_origins(label, resolved))
    return [value, clock] if resolved.has_clock(label) else [value]


def _origins(node: Node, resolved: Resolved) -> dict[str, Any]:
    """The sources under a node, and the features, labels and made tables on the way to them."""
    below = [other.name for other in resolved.under(node) if not other.owner]
    tables = [*resolved.tables_read(node), *(other.owner for other in resolved.under(node))]
    return {
        "sources": tuple(dict.fromkeys(source.name for source in resolved.sources_under.get(node, ()))),
        "builds_on": tuple(dict.fromkeys((*below, *(table.name for table in tables if isinstance(table, MadeTable))))),
    }


def _window(node: KeyedNode) -> str:
    extent = node.extent
    return f"{extent.to_date} to date" if extent.to_date else "all" if extent.length is None else str(extent.length)


def define(node: Node, resolved: Resolved) -> str:
    sentence, default = _sentence(node, resolved), node.default
    return sentence[0].upper() + sentence[1:] + ("." if default is None else f"; {default!r} in place of NULL.")


def _sentence(node: Node, resolved: Resolved) -> str:
    value, schedule = f"`{node.value.text}`" if node.value else "rows", resolved.spec.decisions.schedule
    match node:
        case TimeNode() if schedule:
            active = (
                "" if schedule.active is None else f", for the entities with a row in the last {span(schedule.active)}"
            )
            return f"when the decision is made: every {span(schedule.period)}{active}"
        case TimeNode():
            return f"when the decision is made: `{node.value.text if node.value else node.event and node.event.text}`"
        case DerivedNode() | ComputedNode():
            return f"computed as {value}"
        case GroupNode():
            return f"{value} over the group's rows"
        case LabelNode():
            known = "" if node.spec.known_after is None else f", known {span(node.spec.known_after)} after the decision"
            return (
                f"computed as {value}{known}"
                if node.inputs
                else f"{value} of the decision row, as it stands today{known}"
            )
        case TargetMeanNode():
            labels = "labels" if len(resolved.labels) == 1 else f"`{node.label.name}` labels"
            smoothing = f"smoothed toward the mean of all with weight {node.smoothing:g}"
            return f"the mean of the {labels} already known for decisions{_matching(node)} {_period(node)}, {smoothing}"
        case LookupNode():
            newest = f"the newest {node.extent.rows:,} rows of " if node.extent.rows else ""
            rows = f"{newest}`{node.source.name}`{_matching(node)}{filtering(node)}"
            return f"{_measure(node, value)} in {rows}{f', {_period(node)}' if node.event else ''}{_waiting(node)}"
    if node.indicator:
        return f"whether {value} had been written at the decision"
    return f"{value} of the decision row, as it stood then"


def _measure(node: LookupNode, value: str) -> str:
    aggregate = node.aggregate
    if aggregate is None:
        return f"{value} over the rows"
    if node.indicator:
        return f"whether there was a {aggregate.in_words} {value}"
    if aggregate.takes == "time":
        return f"the {aggregate.in_words} {f'row with a {value}' if node.value else 'row'}"
    if not aggregate.needs_value:
        return f"the {aggregate.in_words} of {f'rows with a {value}' if node.value else 'rows'}"
    joint = " of" if aggregate.gives in ("total", "float") else ""
    detail = (
        f" (half-life {node.half_life})" if node.half_life else f" (by `{node.weight.text}`)" if node.weight else ""
    )
    return f"the {aggregate.in_words}{joint} {value}{detail}"


def _matching(node: KeyedNode) -> str:
    pairs = [(key.source.expression.text, key.decision.expression.text) for key in node.keys]
    keys = [f"the same `{theirs}`" if theirs == ours else f"`{theirs}` equal to `{ours}`" for theirs, ours in pairs]
    return f" with {' and '.join(keys)}" if keys else ""


def filtering(node: LookupNode) -> str:
    filters = [node.where.text] if node.where else []
    filters += [f"{column.text} = {value!r}" for column, value in node.bucket]
    return f" where `{' AND '.join(filters)}`" if filters else ""


def _period(node: KeyedNode) -> str:
    extent = node.extent
    moment = "the row's event" if node.owner and not node.owner.per_decision else "the decision"
    if extent.align:
        moment = f"the start of the {extent.align} of {moment}"
    if extent.offset:
        moment = f"the time {extent.offset} {'after' if node.is_label else 'before'} {moment}"
    if extent.to_date:
        return f"from the start of the {extent.to_date} up to {moment}"
    if extent.length is None:
        return f"at any time before {moment}"
    return f"in the {extent.length} {'from' if node.is_label else 'before'} {moment}"


def _waiting(node: LookupNode) -> str:
    batch = node.source.spec.batch if isinstance(node.source, TimedSource) else None
    start = node.event and (f"the end of the {batch} of `{node.event.text}`" if batch else f"`{node.event.text}`")
    wait = f", each row known {node.lag} after {start}" if start and (node.lag or batch) else ""
    if isinstance(node, OutcomeNode) and node.spec.settles is not None:
        return f"{wait}, as it stood {span(node.spec.settles)} after it was due"
    return wait


def when_written(table: TimedSource, column: str, own_lag: Span | None = None) -> str:
    """When a column can be read; "unknown" where nobody said."""
    timing = table.timing(column)
    if timing.overwritten or table.overwritten:
        return "updated in place"
    if timing.undatable:
        return "after the outcome"
    event = table.event.text if table.event else "the row"
    clocks = [(clock.at.text if clock.at else event, clock.lag) for clock in timing.clocks]
    if not clocks and column not in table.timings and own_lag is not None:
        clocks = [(event, own_lag)]
    if clocks:
        words = (f"{lag} after `{at}`" if lag else f"at `{at}`" for at, lag in clocks)
        return (" or " if timing.earliest else " and ").join(words)
    if table.spec.static:
        return f"never changes: {table.spec.static}"
    return f"with the row, at `{event}`" if column in table.timings else "unknown"
