"""Gives columns of text their types, from every value and usually in one read.

A sample suggests a spelling for each column, and the load stops at any value that does not fit it. Such values join
the sample, until one spelling fits the whole column, or none does and it stays text.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import duckdb

from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.request import Raw, Request
from pitjoin.storage.text.guesses import Guess
from pitjoin.storage.text.type_errors import check, doubt

SAMPLE_ROWS = 1000


def load_typed(request: Request, raw: Raw, columns: Mapping[str, str], guesses: Sequence[Guess]) -> tuple[str, str]:
    """Loads `columns` (name and SQL), with `guesses` settled. Returns the table, and the select list that made it."""
    database = request.database
    if guesses:
        sample = database.rows(f"SELECT {', '.join(g.text for g in guesses)} FROM {raw.sql} LIMIT {SAMPLE_ROWS}")
        for guess, texts in zip(guesses, zip(*sample, strict=True), strict=False):
            guess.see(texts)
    _settle(request, raw, [guess for guess in guesses if len(guess.leaders) != 1])
    with suppress(duckdb.InvalidInputException, duckdb.ConversionException):
        return _load(request, raw, columns, guesses, hasty=True)
    _settle(request, raw, guesses)
    return _load(request, raw, columns, guesses, hasty=False)


def _load(
    request: Request, raw: Raw, columns: Mapping[str, str], guesses: Sequence[Guess], *, hasty: bool
) -> tuple[str, str]:
    for guess in guesses:
        check(request, raw, guess)
    typed = {**columns, **{guess.column: guess.sql(hasty=hasty) for guess in guesses}}
    select = ",\n    ".join(f"{sql} AS {identifier(name)}" for name, sql in typed.items())
    table = request.database.load(f"SELECT {select} FROM {raw.sql}")
    request.database.warnings += filter(None, (doubt(request, raw, guess) for guess in guesses))
    return table, select


def _settle(request: Request, raw: Raw, guesses: Sequence[Guess]) -> None:
    """Reads whole columns, for as long as that turns up a value that a leading spelling cannot read."""
    guesses = [guess for guess in guesses if not guess.idle]
    while trials := [(g, spelling) for g in guesses if g.candidates for spelling in g.leaders or (None,)]:
        misfits = ", ".join(guess.misfit(spelling) for guess, spelling in trials)
        [found] = request.database.rows(f"SELECT {misfits} FROM {raw.sql}")
        guesses = []
        for (guess, spelling), value in zip(trials, found, strict=True):
            if value is not None:
                guess.see([value])
                guess.rule_out([spelling] if spelling else [], guess.values[-1])
                guesses += [guess] if guess not in guesses else []
