"""Rows to score and served logs, read as the training rows were wherever their own form allows it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import PurePath
from typing import Any

from pitjoin.findings import Finding, PitjoinError, unusable
from pitjoin.specs.data import Data
from pitjoin.storage.readers.files import format_by_name
from pitjoin.storage.readers.tables import Table
from pitjoin.storage.runtime.database import Database


@dataclass(frozen=True)
class _Trial:
    options: Data
    table: Table
    warnings: list[Finding]


@dataclass(frozen=True)
class Resembling:
    """Opens a table with the options that it states, and for the rest, those of `source` that fit it."""

    database: Database
    source: Data
    trained: Table | None
    """The source's own table, if it could be opened."""
    names: Collection[str]
    """The columns that will be read, in lower case."""
    read: Callable[[Data], Table]

    def open(self, data: Any, text: Collection[str]) -> Table:
        given = with_text(data, [name for name in text if name.lower() in self.names])
        own_file = given.identity == self.source.identity
        mark = self.source.decimal or ("," if self._shown("decimal") == "," else None)
        if given.decimal or not mark or not isinstance(given.data, str):
            trial = self._first_to_fit(given)
        else:
            trial = self._first_to_fit(given.model_copy(update={"decimal": mark}))
            trial = trial if own_file else self._either_mark(trial)
        self.database.warnings += trial.warnings
        return trial.table

    def _shown(self, option: str, otherwise: object = None) -> object:
        return self.trained.fingerprint.get(option) if self.trained else otherwise

    def _try(self, options: Data) -> _Trial:
        """Holds its warnings back, since the reading may not be used."""
        before = len(self.database.warnings)
        table = self.read(options)
        warnings, self.database.warnings = self.database.warnings[before:], self.database.warnings[:before]
        return _Trial(options, table, warnings)

    def _first_to_fit(self, given: Data) -> _Trial:
        strangers, failures = [], []
        for options in self._candidates(given):
            try:
                trial = self._try(options)
            except PitjoinError as error:
                failures.append(error)
            else:
                if any(name.lower() in self.names for name in trial.table.columns):
                    return trial
                strangers.append(trial)
        if failures:
            raise min(failures, key=lambda error: "give its encoding" in str(error))
        return strangers[-1]

    def _candidates(self, given: Data) -> Iterator[Data]:
        """The source's way before the ordinary one, except that UTF-8 comes first: cp1252 would read it, wrongly."""
        source = self.source
        formats = {name.lower(): format for name, format in source.time_format.items() if name.lower() in self.names}
        formats |= {name.lower(): format for name, format in given.time_format.items()}
        encodings, layout = [given.encoding], {}
        if isinstance(given.data, str) and isinstance(source.data, str):
            path = PurePath(given.shown)
            encodings += [source.encoding] * ("encoding" not in given.model_fields_set)
            shared = ["delimiter", "skip"]
            shared += ["format"] * (path.suffix == PurePath(source.shown).suffix)
            shared += ["table"] * (format_by_name(path) == "excel")
            layout = {name: getattr(source, name) for name in shared if getattr(given, name) is None}
        every = [
            given.model_copy(update={**laid, "encoding": encoding, "time_format": times})
            for laid, encoding, times in product((layout, {}), encodings, (formats, given.time_format))
        ]
        return iter({repr(options): options for options in every}.values())

    def _either_mark(self, borrowed: _Trial) -> _Trial:
        """The decimal mark that makes more columns numbers; then the source's, in a file that is laid out like it."""
        delimiter = borrowed.table.fingerprint.get("delimiter")
        alike = delimiter == self._shown("delimiter", self.source.delimiter or delimiter)
        try:
            plain = self._try(borrowed.options.model_copy(update={"decimal": None}))
        except PitjoinError:
            if alike:
                return borrowed
            raise
        ours, theirs = (
            {name: type for name, type in trial.table.types.items() if name.lower() in self.names}
            for trial in (borrowed, plain)
        )
        if more_text := [*ours.values()].count("VARCHAR") - [*theirs.values()].count("VARCHAR"):
            return plain if more_text > 0 else borrowed
        if ours == theirs or (alike and delimiter != ","):
            return borrowed
        column = next(name for name in ours if ours[name] != theirs[name])
        raise unusable(
            f"{plain.options.shown}, column `{column}`: its numbers could have decimals or thousands, "
            f'since the training rows have decimal="{borrowed.options.decimal}"',
            'say which mark is the decimal one in this file: pj.Data(data=..., decimal=",") or "."',
        )


def with_text(data: Any, text: Collection[str]) -> Data:
    given = data if isinstance(data, Data) else Data(data=data)
    return given.model_copy(update={"text": (*given.text, *text)}) if isinstance(given.data, str) else given


def text_columns(source: Data, trained: Table | None) -> list[str]:
    """Those that were text in training."""
    return [name for name, type in trained.types.items() if type == "VARCHAR"] if trained else list(source.text)
