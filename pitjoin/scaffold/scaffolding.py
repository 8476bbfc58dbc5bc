"""`init`: checks its options, writes the file, and reports what is left to do."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from pitjoin.findings import unusable
from pitjoin.reports.blocks import Block, Grid, Paragraph
from pitjoin.reports.report import Report
from pitjoin.reports.values import nearby
from pitjoin.scaffold.code import RESERVED, TODO
from pitjoin.scaffold.drafting import SpecDraft
from pitjoin.scaffold.feast_recorder import read_repository
from pitjoin.scaffold.feast_specs import FeastDraft
from pitjoin.scaffold.profiles import profiles
from pitjoin.scaffold.shapes import Kind, shape_of
from pitjoin.scaffold.sources import SourceDraft
from pitjoin.specs.data import Data
from pitjoin.specs.durations import span


@dataclass(frozen=True)
class TableUse:
    """What `init` made of one table."""

    name: str
    rows: int
    kind: str
    event_time: str | None
    key: str | None
    use: str


@dataclass(frozen=True, repr=False)
class Scaffold(Report):
    """The file that `init` wrote. The first of `tables` holds the decisions."""

    path: Path
    contents: str
    """What the file declares, in words."""
    tables: tuple[TableUse, ...]
    left_out: tuple[tuple[str, str], ...]
    """The name of each thing that the file lacks, and why."""
    questions: tuple[tuple[int, str], ...]
    """The line number and text of each TODO."""
    notes: tuple[str, ...] = ()
    feature_sets: int = 1

    @property
    def title(self) -> str:
        return f"Wrote {nearby(self.path)}, with {self.contents}"

    def blocks(self) -> Iterator[Block]:
        if self.tables:
            rows = [(each.name, f"{each.rows:,}", each.kind, each.event_time or "", each.use) for each in self.tables]
            yield Grid("Inferred from the data: check these", ["table", "rows", "holds", "time", "use"], rows)
        if self.left_out:
            yield Grid("Left out", ["name", "why"], self.left_out)
        if self.questions:
            yield Grid("For you to answer in the file", ["line", "question"], self.questions)
        yield from map(Paragraph, self.notes)
        command = f"`pitjoin validate {'--all ' if self.feature_sets > 1 else ''}{nearby(self.path)}`"
        yield Paragraph(f"Answer each TODO, then run {command}." if self.questions else f"Next, run {command}.")

    def summary(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "tables": self.tables,
            "left_out": [{"name": name, "why": why} for name, why in self.left_out],
            "questions": [{"line": line, "question": text} for line, text in self.questions],
            "notes": self.notes,
        }


def init(
    *tables: str | os.PathLike[str] | Data,
    path: str | os.PathLike[str] = "features.py",
    entity: str | Sequence[str] = (),
    every: str | timedelta | None = None,
    label: str | None = None,
    from_feast: str | os.PathLike[str] | None = None,
) -> Scaffold:
    """Writes a first spec for `tables`, with a TODO for each thing that only their owner knows.

    The first table of events holds the decisions, or with `every`, the `entity` to decide for each period.
    `label` is a column of the decisions, or a table of later events or one of its columns.
    With `from_feast`, the features are those of that repository, and the one table, if given, is its entity rows.
    """
    path = Path(path).absolute()
    if os.path.lexists(path):
        raise unusable(f"{nearby(path)} is there already", "move it, or choose another name for the new file")
    if path.suffix != ".py" or not path.parent.is_dir():
        raise unusable(f"cannot write {nearby(path)}", "give a name that ends in .py, in a folder that exists")
    given = [table if isinstance(table, Data) else Data(data=table) for table in tables]
    if not all(isinstance(data.data, str) for data in given):
        raise unusable("a spec file cannot point to a table in memory", "save the table, and give its path")
    if from_feast is not None:
        if entity or every or label or len(given) > 1:
            raise unusable("--from-feast takes one table of entity rows, or none, and no --entity, --every or --label")
        return _from_feast(Path(from_feast), next(iter(given), None), path)
    if not given:
        raise unusable("there is nothing to write a spec from", "give your tables, or --from-feast")
    period, taken = _period(every), set(RESERVED)
    sources = [SourceDraft(table, shape_of(table)) for table in profiles(given, taken)]
    draft = SpecDraft(sources, [entity] if isinstance(entity, str) else entity, period, label)
    questions = _write(path, draft.text(path.parent))
    uses = tuple(_use(source) for source in draft.sources if source.role)
    left_out = tuple((source.name, _why_unused(source)) for source in sources if not source.role)
    has_choice = sum(source.shape.kind is Kind.EVENTS for source in sources) > 1
    notes = [f"The decisions come from `{draft.main.name}`. For another table's, name it first."] if has_choice else []
    return Scaffold(path, f"one decision for {draft.decision}", uses, left_out, questions, tuple(notes))


def _from_feast(repository: Path, entity_rows: Data | None, path: Path) -> Scaffold:
    draft = FeastDraft(read_repository(repository), entity_rows, path.parent)
    questions = _write(path, draft.text())
    contents = f"Feast's features as {', '.join(f'`{name}`' for name in draft.sets)}"
    return Scaffold(path, contents, (), tuple(draft.left_out.items()), questions, tuple(draft.notes), len(draft.sets))


def _period(every: str | timedelta | None) -> str | None:
    try:
        if every is not None and not span(every):
            raise ValueError("the period must be above zero")
    except ValueError as error:
        raise unusable(f"cannot use --every: {error}") from None
    return str(span(every)) if isinstance(every, timedelta) else every


def _write(path: Path, text: str) -> tuple[tuple[int, str], ...]:
    """Gives the file's questions, each with the argument that it is about."""
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    lines = [(number, line.partition(f"  # {TODO} ")) for number, line in enumerate(text.split("\n"), 1)]
    return tuple((number, f"{code.strip('# ').partition('=')[0]}: {asks}") for number, (code, _, asks) in lines if asks)


def _use(source: SourceDraft) -> TableUse:
    key = next((key for key in source.keys if not source.table.is_unique(key)), next(iter(source.keys), None))
    return TableUse(source.name, source.table.rows, source.shape.kind.value, source.shape.time, key, source.role)


def _why_unused(source: SourceDraft) -> str:
    if source.shape.kind is Kind.OVERWRITTEN:
        return f"it has one row for each key, dated by `{source.shape.time}`, so its past is lost"
    if source.keys:
        return "it has no amount or category to read"
    if source.shape.kind is Kind.TIMELESS:
        return "it has no time, and describes neither the decisions nor the events that they read"
    return "no key joins it to the tables above"
