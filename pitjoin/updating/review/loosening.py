"""Finds each way in which a new spec lets something be known sooner, or trusts more, than the old one did."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pitjoin.rules.descriptions import when_written
from pitjoin.rules.nodes import ColumnNode, LabelNode, LookupNode, Node
from pitjoin.rules.resolution import Resolved
from pitjoin.rules.timing import Clock, Lag, TimedSource, Timing, columns_of
from pitjoin.specs.data import REMOVED_AT
from pitjoin.specs.durations import Span, span
from pitjoin.specs.expressions import Expression
from pitjoin.updating.definitions import node_key

_WITHIN = {
    "hour": ("hour", "day", "week", "month", "quarter", "year"),
    "day": ("day", "week", "month", "quarter", "year"),
    "week": ("week",),
    "month": ("month", "quarter", "year"),
    "quarter": ("quarter", "year"),
    "year": ("year",),
}
"""For each period, those that never end before it does."""


@dataclass(frozen=True)
class Loosening:
    subject: str
    change: str
    columns: Sequence[str] = ()
    """The features and labels that it bears on, at any depth."""


def loosenings(old: Resolved, new: Resolved) -> list[Loosening]:
    found = [Loosening("the decisions", change) for change in _of_decisions(old, new)]
    earlier = _predecessors(old, new)
    columns = {node: new.lineage([node]) for node in (*new.features, *new.labels)}
    for source, counterparts in _counterparts(old, new, earlier).items():
        readers = [node.declared for node in columns if source in new.sources_under.get(node, ())]
        changes = [change for other in counterparts for change in _of_source(other, source)]
        found += [Loosening(f"the source `{source.name}`", change, _distinct(readers)) for change in changes]
    for node in (node for node in new.nodes if node.feature or node.is_label):
        if changes := list(_of_node(earlier.get(node), node, old)):
            above = _distinct(column.declared for column, lineage in columns.items() if node in lineage)
            found += [Loosening(node.title, change, above) for change in changes]
    found += _shorter_in_all(old, new, earlier, {name for each in found for name in each.columns})
    allowed = set(map(str.lower, old.spec.allowed_sources))
    for name in (name for name in new.spec.allowed_sources if name.lower() not in allowed):
        readers = [n.declared for n in columns if name in (source.name for source in new.sources_under.get(n, ()))]
        found.append(Loosening(f"the source `{name}`", "is newly allowed", _distinct(readers)))
    return list({(each.subject, each.change): each for each in found}.values())


def _predecessors(old: Resolved, new: Resolved) -> dict[Node, Node]:
    """What each node was: the column of its name, another of its feature, or a removed one that read the same value."""

    def reading(node: Node) -> object:
        return type(node), node.table.name, node.value

    titles = {node.title for node in new.nodes}
    by_key, by_title = {node_key(node): node for node in old.nodes}, {node.title: node for node in old.nodes}
    removed = {reading(node): node for node in old.nodes if node.title not in titles}
    found = {n: by_key.get(node_key(n)) or by_title.get(n.title) or removed.get(reading(n)) for n in new.nodes}
    return {node: before for node, before in found.items() if before}


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _of_decisions(old: Resolved, new: Resolved) -> Iterator[str]:
    if new.horizon.may_exceed(old.horizon):
        yield f"have a longer horizon: {old.horizon} -> {new.horizon}"
    if new.entities:
        return
    if old.time.value != new.time.value and not old.entities:
        yield f"are made at another time, which may be later: {_moved(old.time.value, new.time.value)}"
    for source in () if old.entities else new.row.bases:
        if not (before := [other for other in old.row.bases if _same_data(other, source)]):
            yield f"are now rows of `{source.name}`, which may come later"
        elif not source.record and all(other.record for other in before):
            yield f"have lost the record_id of `{source.name}`, so each later version is a decision at its event"


def _counterparts(
    old: Resolved, new: Resolved, earlier: Mapping[Node, Node]
) -> dict[TimedSource, list[TimedSource | None]]:
    """What each source replaces: one of its name, or else over its data, and any that its readers have left."""
    found: dict[TimedSource, list[TimedSource | None]] = {}
    for source in new.sources:
        named = [other for other in old.sources if other.name == source.name]
        alike = named or [other for other in old.sources if _same_data(other, source)]
        is_kept = any(not list(_of_source(other, source)) for other in alike)
        found[source] = [] if is_kept else [*alike] or [None]
    for node, sources in new.sources_under.items():
        before = old.sources_under.get(earlier[node], {}) if node in earlier else {}
        kept = [other for other in before if any(_is_as_strict(source, other) for source in sources)]
        for source in (source for source in sources if source in found):
            found[source] += [other for other in before if other not in kept and _same_data(other, source)]
    return found


def _same_data(one: TimedSource, other: TimedSource) -> bool:
    return one.name == other.name or one.spec.identity == other.spec.identity


def _is_as_strict(new: TimedSource, old: TimedSource) -> bool:
    return _same_data(new, old) and not list(_of_source(old, new))


def _of_source(old: TimedSource | None, new: TimedSource) -> Iterator[str]:
    """A source with no `old` one has only its claims to go by."""
    was, now = old.spec if old else None, new.spec
    if now.static and not (was and was.static):
        yield f"is now static: `{now.static}`"
    if now.static and was and was.static and was.version is not None and was.version != now.version:
        yield f"is static, and no longer pinned to version {was.version}"
    if now.inclusive and not (was and was.inclusive):
        yield "is now inclusive, so a row is known at its very instant"
    if now.overwritten is False and not (was and was.overwritten is False):
        yield "now says overwritten=False"
    elif old and old.overwritten and not new.overwritten and not now.history:
        yield "no longer says that it is overwritten"
    if now.grain == "instant" and not (was and was.grain == "instant"):
        yield 'now says grain="instant", so midnight means midnight'
    elif was and was.grain == "day" and now.grain != "day":
        yield 'no longer says grain="day"'
    if old and not now.static:
        yield from _of_clocks(old, new)
    yield from _of_columns(old, new)


def _of_clocks(old: TimedSource, new: TimedSource) -> Iterator[str]:
    was, now = Lag(old.lag or Span(), old, old.spec.batch), Lag(new.lag or Span(), new, new.spec.batch)
    if was.total.may_exceed(now.span):
        if was.batch and now.batch not in _WITHIN[was.batch]:
            yield f"can be published sooner: batch {was.batch} -> {now.batch or 'none'}"
        if was.span.may_exceed(now.span):
            yield f"has a shorter lag: {was.span} -> {'none' if new.lag is None else now.span}"
    clocks = {
        "event_time": (old.event, new.event),
        "arrival_time": (old.arrival, new.arrival),
        "snapshots": (old.snapshot, new.snapshot),
    }
    for name, (before, after) in clocks.items():
        if before and before != after:
            yield f"has {'another' if after else 'lost its'} {name}: {_moved(before, after)}"
    formats = [{name.lower(): text for name, text in each.spec.time_format.items()} for each in (old, new)]
    for name in columns_of(*new.times, *new.clock_times(new.timings)):
        written, read = (own.get(name.lower()) for own in formats)
        if written and read and written != read:
            yield f"reads `{name}` in another format, which may make it earlier: `{written}` -> `{read}`"
    if old.commits and not new.commits:
        yield "is no longer read by its history"
    if old.zone != new.zone and not old.spec.static:
        yield f"has another timezone, which may make its times earlier: {old.zone or 'none'} -> {new.zone or 'none'}"
    if lost := sorted(set(old.holidays) - set(new.holidays), key=str):
        yield f"has lost {len(lost)} of its holidays, from {lost[0]} on"


def _of_columns(old: TimedSource | None, new: TimedSource) -> Iterator[str]:
    before = {name.lower(): (name, timing) for name, timing in old.timings.items()} if old else {}
    after = {name.lower(): (name, timing) for name, timing in new.timings.items()}
    for lower, (name, was) in before.items():
        spelled, now = after.get(lower, (name, None))
        if (now is None and new.wide) or name == REMOVED_AT:  # an unlisted column cannot be read at all
            continue
        now = now or Timing()
        if was.after_outcome and not now.after_outcome:
            yield f"no longer says that `{name}` is written after the outcome"
        if was.overwritten and not now.overwritten:
            yield f"no longer says that `{name}` is overwritten"
        if old and _is_sooner(was, now):
            known = when_written(new, spelled) if now.after_row else "with the row"
            yield f"lets `{name}` be known sooner: {when_written(old, name)} -> {known}"
    clocks = set(map(str.lower, columns_of(*new.times)))
    for lower, (name, now) in after.items():
        if lower not in {*before, *clocks} and not (now.masked or now.overwritten):
            yield f"now says that `{name}` is known with the row"
    if old and old.wide and not new.wide:
        yield "no longer lists its columns, so any of them can be read"


def _is_sooner(was: Timing, now: Timing) -> bool:
    """Whether `now` can pass before `was` has."""
    if not was.after_row or now.undatable:
        return False
    waits = [[_is_as_late(new, old) for old in was.clocks] for new in now.clocks]
    if not waits:
        return True
    each_old, each_new = any if was.earliest else all, all if now.earliest else any
    if now.earliest:
        return not each_new(each_old(row) for row in waits)
    return not each_old(each_new(column) for column in zip(*waits, strict=True))


def _is_as_late(new: Clock, old: Clock) -> bool:
    return new.at == old.at and new.through >= old.through and not old.lag.may_exceed(new.lag)


def _of_node(old: Node | None, new: Node, before: Resolved) -> Iterator[str]:
    if isinstance(new, ColumnNode) and new.own_lag is not None and not (old and old.own_lag is not None):
        read = (name for name in columns_of(new.value) if all(name not in base.timings for base in new.row.bases))
        yield from (f"now states for itself that `{name}` is known {new.own_lag} after its event" for name in read)
    if old is None:
        yield from _of_new_lookup(new, before) if isinstance(new, LookupNode) else ()
        return
    if old.own_lag and old.own_lag.may_exceed(new.lag):
        yield f"has a shorter lag: {old.own_lag} -> {new.lag}"
    if old.own_event != new.own_event and old.event != new.event:
        yield f"has another event_time: {_moved(old.event, new.event)}"
    was, now = (node.feature.allowed_sources if node.feature else None for node in (old, new))
    if was is not None and (now is None or not set(map(str.lower, now)) <= set(map(str.lower, was))):
        yield "may read more sources"
    if isinstance(old, LabelNode) and isinstance(new, LabelNode):
        waited, waits = old.spec.known_after, new.spec.known_after
        if waited is not None and span(waited).may_exceed(span(waits or Span())):
            yield f"has a shorter known_after: {span(waited)} -> {'none' if waits is None else span(waits)}"
        if old.spec.observed_until and not new.spec.observed_until:
            yield "has lost its observed_until, so labels that are not yet known count as known"


def _of_new_lookup(new: LookupNode, before: Resolved) -> Iterator[str]:
    """Where each feature states its own lag, a new or renamed one could undercut them all."""
    peers = [n for n in before.nodes if isinstance(n, LookupNode) and n.feature and n.source.name == new.source.name]
    if new.feature and peers and all(peer.own_lag and peer.own_lag.may_exceed(new.lag) for peer in peers):
        shortest = min((peer.lag for peer in peers), key=lambda lag: lag.longest)
        yield f"reads `{new.source.name}` with a shorter lag than any feature did: {shortest} -> {new.lag}"


def _shorter_in_all(
    old: Resolved, new: Resolved, earlier: Mapping[Node, Node], explained: set[str]
) -> Iterator[Loosening]:
    """A column can also come sooner by being read from elsewhere."""
    for node in (node for node in new.features if node.declared not in explained and node in earlier):
        was, now = old.total_lags.get(earlier[node]), new.total_lags.get(node)
        if was is not None and now is not None and was.may_exceed(now):
            yield Loosening(node.title, f"has a shorter total lag: {was} -> {now}", (node.declared,))


def _moved(old: Expression | None, new: Expression | None) -> str:
    return " -> ".join(f"`{each.text}`" if each else "none" for each in (old, new))
