"""What reading a clock would lose: that some of its values were plain dates."""

from collections.abc import Sequence
from dataclasses import dataclass

from pitjoin.findings import Finding, PitjoinError
from pitjoin.specs.sources import Source
from pitjoin.storage.guesses import Guess
from pitjoin.storage.misfits import place_of
from pitjoin.storage.request import Raw, Request
from pitjoin.storage.spellings import TIMES


@dataclass(frozen=True)
class Clocks:
    """A table as it was written. Several sources may share it, so each is checked apart from the reading."""

    request: Request
    raw: Raw
    guesses: Sequence[Guess]

    def check(self, source: Source, column: str) -> None:
        """Refuses a clock whose values would count from before their day is over."""
        guess = next((guess for guess in self.guesses if guess.column.lower() == column.lower()), None)
        if source.grain is None and (mixture := self._mixture(column, guess)):
            help = 'set grain="day" on the source if every value means some time that day, '
            help += 'or grain="instant" if a date means its midnight'
            raise _ambiguous(source, f"{mixture}, so a date would count from the start of its day", help)

    def _mixture(self, column: str, guess: Guess | None) -> str | None:
        """Where a plain date stands among timestamps, if one does."""
        if not (guess and guess.leaders and guess.leaders[0].type.startswith("TIMESTAMP")):
            return self.raw.widened_dates.get(column.lower())
        dates = (value for value in guess.values if ":" not in value)
        if date := next((v for v in dates if any(s.type == "DATE" and s.matches(v) for s in TIMES)), None):
            place = place_of(self.request, self.raw, guess, date)
            return f"{place}, column `{guess.column}`: {date!r} is a date among timestamps"
        return None


def _ambiguous(source: Source, message: str, help: str) -> PitjoinError:
    return PitjoinError([Finding("ambiguous-grain", f"`{source.name}`: {message}", help)])
