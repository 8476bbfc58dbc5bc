"""Each part of a spec in plain words."""

from dataclasses import dataclass
from datetime import timedelta

from pitjoin.rules.nodes import DECISION_TIME, LABEL_KNOWN_AT, Node
from pitjoin.rules.resolution import Resolved
from pitjoin.rules.timing import TimedSource, Timing
from pitjoin.specs.durations import ZERO, duration, spell
from pitjoin.specs.features import TargetMean
from pitjoin.specs.labels import Label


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


def described(resolved: Resolved, *, hidden: bool = False) -> list[Described]:
    """The table's columns, in order. With `hidden`, also the features that are not written."""
    label = resolved.label
    columns = [
        Described(node.name, "keep", define(node, resolved)) for node in resolved.decisions if node.kind == "keep"
    ]
    columns.append(Described(DECISION_TIME, DECISION_TIME, define(resolved.decisions[0], resolved)))
    columns += [
        _feature(node, resolved) for node in resolved.features if hidden or not (node.feature and node.feature.hidden)
    ]
    if label:
        columns.append(Described(label.name, "label", define(label, resolved), sources=(label.table.name,)))
    if label and resolved.label_has_clock:
        columns.append(Described(LABEL_KNOWN_AT, LABEL_KNOWN_AT, f"When `{label.name}` became known."))
    return columns


def _feature(node: Node, resolved: Resolved) -> Described:
    event = DECISION_TIME if node.kind in ("Derived", "TargetMean") else node.event.text if node.event else None
    return Described(
        name=node.name,
        role="hidden" if node.feature and node.feature.hidden else "feature",
        definition=define(node, resolved),
        description=node.feature.description if node.feature else None,
        event_time=event,
        lag=spell(resolved.total_lags.get(node, node.lag)),
        window=spell(node.window) if node.window is not None else "all" if node.keys or node.source else None,
        sources=tuple(dict.fromkeys(table.name for table in resolved.tables_under.get(node, ()))),
        builds_on=node.needs,
    )


def define(node: Node, resolved: Resolved) -> str:
    sentence = _sentence(node, resolved)
    default = node.feature.default if node.feature and not node.indicator else None
    return sentence[0].upper() + sentence[1:] + ("." if default is None else f"; {default!r} in place of NULL.")


def _sentence(node: Node, resolved: Resolved) -> str:
    value, spec = f"`{node.value.text}`" if node.value else "rows", resolved.spec
    if node.kind == "time":
        schedule = spec.decisions.schedule
        return f"when the decision is made: {f'every {spell(duration(schedule.period))}' if schedule else value}"
    if node.kind == "Derived":
        return f"computed as {value}"
    if node.kind in ("Column", "keep"):
        return (
            f"whether {value} had been written at the decision"
            if node.indicator
            else f"{value} of the decision row, as it stood then"
        )
    if isinstance(spec.label, Label) and node.kind == "Label":
        known = (
            ""
            if spec.label.known_after is None
            else f", known {spell(duration(spec.label.known_after))} after the decision"
        )
        return f"{value} of the decision row, as it stands today{known}"
    if isinstance(node.feature, TargetMean):
        smoothing = f"smoothed toward the mean of all with weight {node.feature.smoothing:g}"
        return f"the mean of the labels already known for decisions{_matching(node)} {_period(node)}, {smoothing}"
    rows = f"`{node.table.name}`{_matching(node)}"
    period = f", {_period(node)}" if node.event else ""
    wait = f", each row known {spell(node.lag)} after `{node.event.text}`" if node.event and node.lag else ""
    return f"{_measure(node, value)} in {rows}{period}{wait}"


def _measure(node: Node, value: str) -> str:
    if node.indicator:
        return f"whether there was a latest {value}"
    if node.aggregate is None:
        return f"{value} over the rows"
    words = node.aggregate.english
    if node.aggregate.takes == "time":
        return f"the {words} {f'row with a {value}' if node.value else 'row'}"
    if node.aggregate.name == "count" and node.value:
        return f"the {words} of rows with a {value}"
    joint = " of" if node.aggregate.gives in ("total", "float") or node.aggregate.name == "count" else ""
    return f"the {words}{joint} {value}" + (f" (half-life {spell(node.half_life)})" if node.half_life else "")


def _matching(node: Node) -> str:
    pairs = [(key.source.expression.text, key.decision.expression.text) for key in node.keys]
    keys = [f"the same `{theirs}`" if theirs == ours else f"`{theirs}` equal to `{ours}`" for theirs, ours in pairs]
    return (f" with {' and '.join(keys)}" if keys else "") + filtering(node)


def filtering(node: Node) -> str:
    filters = [node.where.text] if node.where else []
    filters += [f"{column.text} = {value!r}" for column, value in node.bucket]
    return f" where `{' AND '.join(filters)}`" if filters else ""


def _period(node: Node) -> str:
    if node.window is None:
        return "at any time before the decision"
    return f"in the {spell(node.window)} {'from' if node.is_label else 'before'} the decision"


def when_written(table: TimedSource, column: str, own_lag: timedelta | None = None) -> str:
    """When a column can be read; "unknown" where nobody said."""
    timing: Timing = table.timing(column)
    if timing.overwritten or table.overwritten:
        return "updated in place"
    if timing.undatable:
        return "after the outcome"
    event = table.event.text if table.event else "the row"
    clocks = [(clock.at.text if clock.at else event, clock.lag) for clock in timing.clocks]
    if not clocks and column not in table.timings and own_lag is not None:
        clocks = [(event, own_lag)]
    if clocks:
        words = (f"{spell(lag)} after `{at}`" if lag > ZERO else f"at `{at}`" for at, lag in clocks)
        return (" or " if timing.earliest else " and ").join(words)
    if table.spec.static:
        return f"never changes: {table.spec.static}"
    return f"with the row, at `{event}`" if column in table.timings else "unknown"
