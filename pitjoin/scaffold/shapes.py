"""How a table keeps time: as events, versions, a change log or full copies, or not at all. Nothing here tells a lag."""

from dataclasses import dataclass, field
from enum import StrEnum

from pitjoin.scaffold import names
from pitjoin.scaffold.names import has, words
from pitjoin.scaffold.profiles import Profile
from pitjoin.specs.quoting import identifier, literal

HOUR = 3_600
DAY = 24 * HOUR
MOSTLY = 0.8
"""The fraction of rows that must fit a pattern."""
_DELETES = {"d", "delete", "deleted", "remove"}
_OPERATIONS = {*_DELETES, "c", "create", "i", "insert", "r", "read", "u", "update", "upsert", "modify", "snapshot"}


class Kind(StrEnum):
    EVENTS = "events"
    VERSIONS = "versions"
    CHANGE_LOG = "change log"
    COPIES = "full copies"
    OVERWRITTEN = "updated in place"
    TIMELESS = "no time"


@dataclass(frozen=True)
class Shape:
    kind: Kind
    time: str | None = None
    """The event time, or the time of each copy."""
    clocks: dict[str, str] = field(default_factory=dict)
    """The fields of a `Source` that say so."""
    later: tuple[str, ...] = ()
    """The times that no clock names and that follow `time`: a sign that rows are filled in afterwards."""
    bookkeeping: tuple[str, ...] = ()
    """The columns that only order or delete versions."""


def shape_of(table: Profile) -> Shape:
    times = [name for name in table.times if name in table.days and not has(name, names.BIRTHS)]
    if not times:
        return Shape(Kind.TIMELESS)
    shape = _copies(table, times) or _versions(table, times) or _change_log(table, times) or _events(table, times)
    clocks = [name for name in shape.clocks.values() if name in table.days]
    midnights = [name for name in clocks if table.families[name] == "naive" and _is_daily(table, name)]
    if shape.time in midnights:
        shape.clocks["grain"] = "day"
    return shape


def _is_daily(table: Profile, time: str) -> bool:
    return bool((table.sample[time].dropna() % DAY == 0).all())


def _follows(table: Profile, time: str, other: str) -> bool:
    """Whether `time` is mostly at or after `other`, in the rows that have both."""
    return bool(((table.sample[time] - table.sample[other]).dropna() >= 0).mean() >= MOSTLY)


def _event_time(table: Profile, times: list[str]) -> str:
    """The one that is not named as a later step, is always filled, tells rows apart, and comes first."""

    def unlikeliness(name: str) -> tuple[bool, bool, float, bool, float]:
        named_later = has(name, names.LATER_STEPS | names.ENDS | names.UPDATES)
        blank = round(table.sample[name].isna().mean(), 1)
        return has(name, names.LOADS), named_later, blank, _is_background(table, name, times), table.sample[name].mean()

    return min(times, key=unlikeliness)


def _is_background(table: Profile, name: str, times: list[str]) -> bool:
    """Whether this is only the day or hour of another time, or a long-past date of the customer or product."""
    for other in times:
        if table.sample[other].isna().mean() > 0.05 or table.distinct[name] >= table.distinct[other]:
            continue
        gap = (table.sample[other] - table.sample[name]).median()
        if _is_partition_of(table, name, other):
            return True
        if gap > 30 * DAY and any(table.determines(key, name) for key in _repeating(table)):
            return True
    return False


def _is_partition_of(table: Profile, name: str, other: str) -> bool:
    """Whether `name` is the hour of `other`, or its day in some zone."""
    starts, gaps = table.sample[name].dropna(), (table.sample[other] - table.sample[name]).dropna()
    if (starts % HOUR == 0).all() and gaps.between(0, HOUR, inclusive="left").all():
        return True
    return (starts % DAY).nunique() <= 2 and bool(abs(gaps.median()) < DAY)  # two midnights, with summer time


def _repeating(table: Profile) -> list[str]:
    """The identifiers that repeat, with the most values first."""
    keys = [key for key in table.identifiers if table.distinct[key] and not table.is_unique(key)]
    return sorted(keys, key=table.distinct.__getitem__, reverse=True)


def _arrival(table: Profile, times: list[str], event: str, named: frozenset[str]) -> dict[str, str]:
    """A time with one value is that of an export, and says nothing about when rows first arrived."""
    found = [name for name in times if name != event and has(name, named) and table.distinct[name] > 1]
    found = [name for name in found if has(name, names.LOADS) or _follows(table, name, event)]
    return {"arrival_time": max(found, key=lambda name: table.sample[name].mean())} if found else {}


def _later(table: Profile, time: str, clocks: dict[str, str]) -> tuple[str, ...]:
    unnamed = [name for name in table.times if name not in clocks.values() and not has(name, names.LOADS)]
    after = {name: (table.sample[name] - table.sample[time]).dropna() for name in unnamed}
    return tuple(name for name, gaps in after.items() if (gaps > 0).any())


def _events(table: Profile, times: list[str]) -> Shape:
    event = _event_time(table, times)
    clocks = {"event_time": event, **_arrival(table, times, event, names.LOADS | names.CREATIONS)}
    own = table.own_key
    if has(event, names.UPDATES) and own and table.is_unique(own) and not has(table.name, names.LOGS):
        return Shape(Kind.OVERWRITTEN, event, clocks)
    partitions = [name for name in times if _is_daily(table, name) and set(words(name)) <= names.PARTITIONS]
    later = tuple(name for name in _later(table, event, clocks) if name not in partitions)
    return Shape(Kind.EVENTS, event, clocks, later)


def _copies(table: Profile, times: list[str]) -> Shape | None:
    """A time is that of a copy if it is named so, or if most rows come again unchanged at the next one."""
    for time in times:
        named = has(time, names.COPIES) or words(time)[:2] == ["as", "of"]
        few = table.distinct[time] <= max(len(table.sample) / 2, 1) or _is_daily(table, time)
        if few and (named or _repeats_unchanged(table, time)) and not (named and _is_one_export(table, time, times)):
            return Shape(Kind.COPIES, time, {"snapshots": time})
    return None


def _is_one_export(table: Profile, time: str, times: list[str]) -> bool:
    return len(times) > 1 and len(set(table.days[time])) == 1


def _repeats_unchanged(table: Profile, time: str) -> bool:
    """Daily counts may repeat too, so the rows must also have some text or another time."""
    others = [name for name in table.sample.columns if name != time and not has(name, names.LOADS)]
    described = {*table.categories, *table.times} - {time}
    if not (described and table.distinct[time] > 1 and _is_daily(table, time)):
        return False
    if not any(table.is_unique(key, time) for key in _repeating(table)):
        return False
    rows = table.sample.assign(**{time: table.sample[time].rank(method="dense")}).sort_values(time)
    steps = rows.groupby(others, dropna=False)[time].diff()[rows[time] > 1]
    return bool((steps == 1).mean() >= MOSTLY)


def _versions(table: Profile, times: list[str]) -> Shape | None:
    """A start and an end may also be those of a trip, so names or rows that follow on must show versions."""
    blank = [name for name, values in table.distinct.items() if not values and has(name, names.VALIDITY | names.TIMES)]
    ends = [name for name in (*times, *blank) if has(name, names.ENDS)]
    starts = [name for name in times if has(name, names.STARTS | names.VALIDITY) and name not in ends]
    if not starts and (others := [name for name in times if name not in ends]):
        starts, ends = [_event_time(table, others)], [end for end in ends if has(end, names.UNTIL | names.VALIDITY)]
    pairs = [(start, end) for start in starts for end in ends]
    if not pairs:
        return None
    start, end = max(pairs, key=lambda pair: len(set(words(pair[0])) & set(words(pair[1]))))
    gap = _gap_between_versions(table, start, end) if end in times else None
    if gap is None and not any(has(name, names.UNTIL | names.VALIDITY) for name in (start, end)):
        return None
    through = gap > 0 if gap is not None else has(end, names.THROUGH)
    clocks = {"event_time": start, "valid_through" if through else "valid_to": end}
    return Shape(Kind.VERSIONS, start, clocks | _arrival(table, times, start, names.LOADS))


def _gap_between_versions(table: Profile, start: str, end: str) -> int | None:
    """The seconds from a row's end to its key's next start, if that is mostly none, one or a day."""
    rows = table.sample.sort_values(start)
    for key in _repeating(table) or table.keys:
        gaps = (rows.groupby(key)[start].shift(-1) - rows[end]).dropna()
        for gap in (0, 1, DAY):
            if (gaps == gap).mean() >= MOSTLY:
                return gap
    return None


def _change_log(table: Profile, times: list[str]) -> Shape | None:
    """A record has several rows, with an operation, a sequence number or a time of update to order them."""
    operation = next((name for name in table.of("text") if _holds_operations(table, name)), None)
    flag = next((name for name in table.of("boolean", "integer") if words(name)[-1:] == ["deleted"]), None)
    sequence = next((name for name in table.of("integer") if _is_sequence(name)), None)
    updated = next((name for name in times if has(name, names.UPDATES)), None)
    own, keys = table.own_key, [key for key in _repeating(table) if key != sequence]
    first = _event_time(table, times)
    fixed = [key for key in keys if updated and first != updated and table.determines(key, first)]
    if operation or (sequence and has(sequence, names.LOG_POSITIONS)):
        record = own if own in keys else next(iter(keys), own)
    else:
        record = own if own in keys and (own in fixed or flag) else None
    changed = updated or max(times, key=lambda name: table.sample[name].mean())
    if not record or not (operation or sequence or table.is_unique(record, changed)):
        return None
    clocks = {"event_time": first, "record_id": record, "arrival_time": changed}
    clocks |= _arrival(table, times, first, names.LOADS)
    if order := sequence or (updated if updated != clocks["arrival_time"] else None):
        clocks["sequence"] = order
    if deleted := _deletion(table, operation) or (flag and _is_set(table, flag)):
        clocks["deleted"] = deleted
    return Shape(Kind.CHANGE_LOG, first, clocks, bookkeeping=tuple(filter(None, (operation, flag, sequence))))


def _is_sequence(name: str) -> bool:
    """Not an `app_version`."""
    return has(name, names.LOG_POSITIONS) or "_".join(words(name)) in names.SEQUENCES


def _holds_operations(table: Profile, name: str) -> bool:
    named = has(name, names.OPERATIONS) or words(name) == ["change", "type"]
    return (
        named and table.distinct[name] > 0 and {value.lower() for value in table.sample[name].dropna()} <= _OPERATIONS
    )


def _deletion(table: Profile, operation: str | None) -> str | None:
    """The sample may hold no deletion, so the word for one follows the others in length."""
    if operation is None:
        return None
    seen = {value.lower() for value in table.sample[operation].dropna().unique()}
    word = min(seen & _DELETES, default="d" if min(map(len, seen)) == 1 else "delete")
    return f"lower({identifier(operation)}) = {literal(word)}"


def _is_set(table: Profile, flag: str) -> str:
    return flag if table.families[flag] == "boolean" else f"{identifier(flag)} = 1"
