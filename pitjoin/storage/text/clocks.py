"""What reading a clock would lose: that some of its values were plain dates, or the zone that its days are in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pitjoin.findings import Code, Finding, PitjoinError
from pitjoin.specs.quoting import identifier, literal
from pitjoin.specs.sources import Source
from pitjoin.storage.readers.request import Raw, Request
from pitjoin.storage.text.formats import PADDING, TIMES, ZONE
from pitjoin.storage.text.guesses import Guess
from pitjoin.storage.text.type_errors import place_of

_UTC = r"(?i)(Etc/)?(UTC|GMT|Z|Zulu|Universal)|[-+]00:?00"
_WITH_OFFSET = r".*:.*[-+](0[1-9]|1\d|00:?[1-9])[\d:]*"
_AT_MIDNIGHT = rf".*[T, ](0?0:00(:00([.,]0+)?)?|12:00(:00)? ?(?i:am)){ZONE}"


@dataclass(frozen=True)
class Clocks:
    """A table as it was written. Several sources may share it, so each is checked apart from the reading."""

    request: Request
    raw: Raw
    guesses: Sequence[Guess]
    sql: str
    """The typed rows."""

    def check(self, source: Source, column: str) -> None:
        """Refuses a clock whose values would count from before their day is over."""
        guess = next((guess for guess in self.guesses if guess.column.lower() == column.lower()), None)
        if source.grain is None and (mixture := self.raw.widened_dates.get(column.lower()) or self._mixture(guess)):
            help = 'set grain="day" on the source if every value means some time that day, '
            help += 'or grain="instant" if a date means its midnight'
            raise _ambiguous(source, f"{mixture}, so a date would count from the start of its day", help)
        if source.timezone or source.grain == "instant":
            return
        if zone := self.raw.zones.get(column.lower()):
            self._check_zone(source, column, zone)
        elif guess and guess.leaders and guess.leaders[0].type.startswith("TIMESTAMPTZ"):
            self._check_offsets(source, guess)

    def _mixture(self, guess: Guess | None) -> str | None:
        """Where a plain date stands among timestamps, if one does."""
        if not (guess and guess.leaders and guess.leaders[0].type.startswith("TIMESTAMP")):
            return None
        dates = (value for value in guess.values if ":" not in value)
        if date := next((v for v in dates if any(s.type == "DATE" and s.matches(v) for s in TIMES)), None):
            place = place_of(self.request, self.raw, guess, date)
            return f"{place}, column `{guess.column}`: {date!r} is a date among timestamps"
        return None

    def _check_zone(self, source: Source, column: str, zone: str) -> None:
        if re.fullmatch(_UTC, zone):
            return
        tick = f"epoch_us(timezone('UTC', {identifier(column)}))"
        if source.grain == "day" or (
            self._all(f"{_local_day(tick, zone)} <> {_local_day(f'{tick} - 1', zone)}", self.sql)
            and self._varies(column)
        ):
            raise _local_days(source, f"{self.request.options.shown}, column `{column}`: it is in {zone}", zone)

    def _check_offsets(self, source: Source, guess: Guess) -> None:
        """The values that typing has seen clear most columns, with no further read."""
        text = f"trim({guess.text}, {literal(PADDING)})"
        if source.grain == "day" or (
            all(re.fullmatch(_AT_MIDNIGHT, value) for value in guess.values)
            and self._varies(guess.column)
            and self._all(f"NOT {guess.present} OR regexp_full_match({text}, {literal(_AT_MIDNIGHT)})", self.raw.sql)
        ):
            local = (
                f"SELECT {text} FROM {self.raw.sql} WHERE regexp_full_match({text}, {literal(_WITH_OFFSET)}) LIMIT 1"
            )
            if value := self.request.database.value(local):
                place = place_of(self.request, self.raw, guess, value)
                raise _local_days(source, f"{place}, column `{guess.column}`: {value!r} is a local time", "")

    def _all(self, condition: str, rows: str) -> bool:
        """Whether no row fails `condition`. The first rows are tried alone, since they nearly always settle it."""
        tries = (
            f"SELECT 1 FROM {part} WHERE NOT ({condition}) LIMIT 1" for part in (f"(FROM {rows} LIMIT 1000)", rows)
        )
        return not any(map(self.request.database.rows, tries))

    def _varies(self, column: str) -> bool:
        name = identifier(column)
        return bool(self.request.database.value(f"SELECT min({name}) < max({name}) FROM {self.sql}"))


def _local_day(tick: str, zone: str) -> str:
    """`zone` is as Arrow has it: a name, or an offset like `-05:00`."""
    if zone.startswith(("+", "-")):
        return f"(make_timestamp({tick}) + INTERVAL {literal(zone.removeprefix('+'))})::DATE"
    return f"timezone({literal(zone)}, make_timestamptz({tick}))::DATE"


def _local_days(source: Source, evidence: str, zone: str) -> PitjoinError:
    option = f'timezone="{zone}"' if "/" in zone and "GMT" not in zone else 'its `timezone` (like "America/New_York")'
    if source.grain == "day":
        help = f'set {option} on the source, or timezone="UTC" if those are the days meant'
        return _ambiguous(source, f'{evidence}, but grain="day" would take its days in UTC', help)
    help = f'set {option} and grain="day" on the source if a stamp means some time that day, '
    help += 'or grain="instant" if it means midnight'
    return _ambiguous(
        source, f"{evidence}, and the column is always at local midnight, so it may hold whole days", help
    )


def _ambiguous(source: Source, message: str, help: str) -> PitjoinError:
    return PitjoinError([Finding(Code.AMBIGUOUS_GRAIN, f"`{source.name}`: {message}", help)])
