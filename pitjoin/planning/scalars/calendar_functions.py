"""What each of DuckDB's calendar functions becomes when it is given a zoned time: one rule for each."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pitjoin.planning.scalars.errors import TypeCheckError
from pitjoin.planning.scalars.wall_clock import WallClock, floor_to_microseconds, in_utc
from pitjoin.planning.types import Typed
from pitjoin.specs.quoting import identifier, literal

_UNDER_A_DAY = re.compile(r"h|hrs?|hours?|m|mins?|minutes?|[mu]?s|[mu]?sec.*|millisec.*|microsec.*|epoch")
_OFFSET_PARTS = {"timezone": "{}", "timezone_hour": "{} // 3600", "timezone_minute": "{} % 3600 // 60"}


@dataclass(frozen=True)
class Operand(Typed):
    texts: tuple[str, ...] = ()
    """Its text if it is a string constant, or the texts of a list of them."""

    @property
    def is_zoned(self) -> bool:
        return self.family == "zoned"

    @property
    def coarse(self) -> str:
        """Its SQL, with a time's nanoseconds dropped."""
        if not (self.is_time and self.in_nanoseconds):
            return self.sql
        return in_utc(floor_to_microseconds(in_utc(self.sql))) if self.is_zoned else floor_to_microseconds(self.sql)

    def on_wall(self, clock: WallClock) -> str:
        """Its SQL, with a zoned time turned into a wall time. Nanoseconds are dropped."""
        wall = clock.wall(self.sql) if self.is_zoned else self.sql
        return floor_to_microseconds(wall) if self.is_time and self.in_nanoseconds else wall


Rule = Callable[[WallClock, str, Sequence[Operand]], str | None]
"""From a call's name and arguments to its SQL; None to leave it as it is."""


def _call(name: str, *arguments: str) -> str:
    return f"{name}({', '.join(arguments)})"


def _constants(name: str, operand: Operand) -> tuple[str, ...]:
    if not operand.texts:
        says = f"gives `{name}()` of a zoned time a unit or format that is not a constant"
        raise TypeCheckError(says, "write it out, or pass a local time, as in timezone('Europe/Paris', x)")
    return operand.texts


def _is_under_a_day(name: str, unit: Operand) -> bool:
    return bool(_UNDER_A_DAY.fullmatch(_constants(name, unit)[0].lower()))


def _on_wall(clock: WallClock, name: str, given: Sequence[Operand]) -> str:
    return _call(name, *(each.on_wall(clock) for each in given))


def _nanosecond(clock: WallClock, name: str, given: Sequence[Operand]) -> str:
    return _call(name, clock.wall(given[0].sql))


def _coarse(clock: WallClock, name: str, given: Sequence[Operand]) -> str:
    return _call(name, *(each.coarse for each in given))


def _offset(clock: WallClock, name: str, given: Sequence[Operand]) -> str | None:
    return _OFFSET_PARTS[name].format(clock.offset(given[0].coarse)) if len(given) == 1 else None


def _part(clock: WallClock, name: str, given: Sequence[Operand]) -> str:
    units, time = given

    def part(unit: str, time: Operand) -> str:
        if unit in _OFFSET_PARTS:
            return _OFFSET_PARTS[unit].format(clock.offset(time.coarse))
        return _call(name, literal(unit), time.sql if unit == "epoch" else time.on_wall(clock))

    def struct(sql: str) -> str:
        fields = (f"{identifier(unit)} := {part(unit.lower(), Operand(sql, time.type))}" for unit in texts)
        return _call("struct_pack", *fields)

    texts = _constants(name, units)
    return part(texts[0].lower(), time) if units.family == "text" else clock.let([time.sql], struct)


def _truncated(clock: WallClock, name: str, given: Sequence[Operand]) -> str:
    unit, time = given
    is_under_a_day = str(_is_under_a_day(name, unit)).lower()
    return clock.period_start(time.coarse, lambda wall: _call(name, unit.sql, wall), is_under_a_day)


def _bucket(clock: WallClock, name: str, given: Sequence[Operand]) -> str:
    width, time, *more = given
    if not time.is_zoned or any(each.family == "text" for each in more):
        return _coarse(clock, name, given)  # Text names a zone of its own.
    origin = [each.on_wall(clock) for each in more]

    def start(width: str) -> str:
        return clock.period_start(
            time.coarse, lambda wall: _call(name, width, wall, *origin), f"{width} < INTERVAL 1 DAY"
        )

    return clock.let([width.cast("INTERVAL").sql], start)


def _boundaries_between(clock: WallClock, name: str, given: Sequence[Operand]) -> str:
    unit, *times = given
    if not _is_under_a_day(name, unit):
        return _on_wall(clock, name, given)
    if not unit.texts[0].lower().startswith("h"):
        return _coarse(clock, name, given)
    return _call(name, unit.sql, *(_truncated(clock, "date_trunc", [unit, time]) for time in times))


def _periods_between(clock: WallClock, name: str, given: Sequence[Operand]) -> str:
    return (_coarse if _is_under_a_day(name, given[0]) else _on_wall)(clock, name, given)


def _added(clock: WallClock, name: str, given: Sequence[Operand]) -> str | None:
    if len(given) != 2:
        return None
    time, span = given if given[0].is_zoned else given[::-1]
    if span.type != "INTERVAL" and not span.texts:
        return None
    return clock.shifted(time.sql, span.cast("INTERVAL").sql)


def _subtracted(clock: WallClock, name: str, given: Sequence[Operand]) -> str | None:
    if len(given) != 2 or not given[0].is_zoned:
        return None
    time, other = given
    if other.is_zoned:
        # The time between two instants is elapsed time. DuckDB has no such operator for zoned nanoseconds.
        return f"{in_utc(time.sql)} - {in_utc(other.sql)}" if time.in_nanoseconds or other.in_nanoseconds else None
    if other.type != "INTERVAL" and not other.texts:
        return None
    return clock.shifted(time.sql, f"-({other.cast('INTERVAL').sql})")


def _series(clock: WallClock, name: str, given: Sequence[Operand]) -> str | None:
    if len(given) != 3:
        return None
    return clock.series(name, given[0].coarse, given[1].coarse, given[2].cast("INTERVAL").sql)


def _formatted(clock: WallClock, name: str, given: Sequence[Operand]) -> str:
    time, format = given if given[0].is_zoned else given[::-1]
    return clock.formatted(time.sql, _constants(name, format)[0])


def _joined_as_text(clock: WallClock, name: str, given: Sequence[Operand]) -> str:
    texts = [f"({clock.text(each.sql)})" if each.is_zoned else each.sql for each in given]
    return " || ".join(texts) if name == "||" else _call(name, *texts)


_FIELDS = (
    "century day dayname dayofmonth dayofweek dayofyear days_in_month decade era hour isodow isoyear julian last_day "
    "microsecond millennium millisecond minute month monthname quarter second week weekday weekofyear year yearweek"
)

RULES: dict[str, Rule] = {
    name: rule
    for names, rule in {
        f"{_FIELDS} age": _on_wall,
        "nanosecond": _nanosecond,
        "epoch_ms epoch_us isfinite isinf": _coarse,
        " ".join(_OFFSET_PARTS): _offset,
        "date_part datepart": _part,
        "date_trunc datetrunc": _truncated,
        "time_bucket": _bucket,
        "date_diff datediff": _boundaries_between,
        "date_sub datesub": _periods_between,
        "+ add date_add": _added,
        "- subtract": _subtracted,
        "range generate_series": _series,
        "strftime": _formatted,
        "|| concat concat_ws format printf": _joined_as_text,
    }.items()
    for name in names.split()
}
ROUND_NANOSECONDS = frozenset(
    name
    for name, rule in RULES.items()
    if rule in (_on_wall, _coarse, _part, _truncated, _bucket, _boundaries_between, _periods_between)
)
"""Given a naive time, these need no zone, but DuckDB may round its nanoseconds up into the next day."""


def converted(clock: WallClock, value: Operand, target: Typed, cast: str = "CAST") -> str | None:
    """A cast to or from a zoned time, or from nanoseconds; None where DuckDB's own owes nothing to a zone."""
    if value.type.endswith("[]") and target.type.endswith("[]"):
        item = converted(clock, Operand("part", value.type[:-2]), Typed("", target.type[:-2]), cast)
        return item and f"list_transform({value.sql}, lambda part: {item})"
    if target.family == "zoned":
        return _as_zoned(clock, value, target, cast)
    if target.family in ("date", "naive", "TIME") and not target.in_nanoseconds and value.is_time:
        return f"{cast}({value.on_wall(clock)} AS {target.type})"
    if not value.is_zoned:
        return None
    if target.in_nanoseconds:
        return f"{cast}({clock.wall(value.sql)} AS {target.type})"
    if target.type == "TIME WITH TIME ZONE":
        return f"{cast}(split_part({clock.text(value.coarse)}, ' ', -1) AS TIMETZ)"
    return clock.text(value.sql) if target.family == "text" and clock.zone != "UTC" else None


def _as_zoned(clock: WallClock, value: Operand, target: Typed, cast: str) -> str | None:
    if value.type == "JSON":
        value = Operand(f"json_extract_string({value.sql}, '$')", "VARCHAR")
    if value.family == "text":
        return None if clock.zone == "UTC" else clock.parsed(value.sql, cast, target.in_nanoseconds)
    if not value.is_time:
        return None
    time = value.sql if target.in_nanoseconds else value.coarse
    if value.family == "date":
        time = clock.first_instant(time)
    elif value.family == "naive":
        time = clock.instant(time if value.in_nanoseconds else f"CAST({time} AS TIMESTAMP)")
    return f"{cast}({time} AS {target.type})"
