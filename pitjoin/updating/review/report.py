"""The result of `diff`, as text, JSON or Markdown."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pitjoin.reports.blocks import Block, Grid, Paragraph
from pitjoin.reports.report import Report
from pitjoin.reports.values import shown
from pitjoin.updating.report import some_of
from pitjoin.updating.review.loosening import Loosening


@dataclass(frozen=True)
class ColumnChange:
    name: str
    change: Literal["added", "removed", "redefined"]
    old: str | None
    new: str | None
    """Its definition on each side. They read the same if the change is in something that it builds on."""

    @property
    def detail(self) -> str:
        if self.old and self.new:
            return f"{self.new} Was: {self.old}" if self.new != self.old else "What it builds on has changed."
        return self.new or self.old or ""


@dataclass(frozen=True)
class OptionChange:
    subject: str
    option: str
    old: Any
    new: Any


@dataclass(frozen=True)
class ChangedValues:
    """Rows are paired by their kept columns and decision time."""

    paired_rows: int
    removed_rows: int
    added_rows: int
    changed: dict[str, float]
    """For each column that both tables have, the fraction of paired rows on which it differs."""

    @property
    def sentence(self) -> str:
        differing = sum(fraction > 0 for fraction in self.changed.values())
        rows = f"{self.added_rows:,} rows are added and {self.removed_rows:,} removed."
        return (
            f"On the {self.paired_rows:,} rows in both, {differing:,} of {len(self.changed):,} columns differ. {rows}"
        )

    @property
    def percentages(self) -> list[tuple[str, str]]:
        """Of the columns that differ, most first."""
        ranked = sorted(self.changed.items(), key=lambda entry: -entry[1])
        return [(name, f"{part:.1%}" if part >= 0.001 else "<0.1%") for name, part in ranked if part]


@dataclass(frozen=True, repr=False)
class Diff(Report):
    name: str
    loosened: Sequence[Loosening]
    columns: Sequence[ColumnChange]
    options: Sequence[OptionChange]
    """Every change to the decisions, to a source or made table, and to a label's `observed_until`."""
    values: ChangedValues | None
    """None if no data was read."""
    fail_on_loosening: bool = False

    @property
    def ok(self) -> bool:
        return not (self.fail_on_loosening and self.loosened)

    @property
    def title(self) -> str:
        return f"Changes to `{self.name}`"

    def blocks(self) -> Iterator[Block]:
        loosened = [[f"{each.subject} {each.change}", some_of(each.columns)] for each in self.loosened]
        yield Grid("Timing loosened", ["change", "columns"], loosened)
        yield Grid("Columns", ["column", "change", "meaning"], [[c.name, c.change, c.detail] for c in self.columns])
        options = [[each.subject, each.option, _text(each.old), _text(each.new)] for each in self.options]
        yield Grid("Options", ["of", "option", "old", "new"], options)
        if self.values:
            yield Grid("Values", ["column", "changed"], self.values.percentages)
            yield Paragraph(self.values.sentence)
        yield Paragraph(self._tally)

    def summary(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "fail_on_loosening"}

    def to_markdown(self) -> str:
        """For a comment on a pull request. Names and expressions are code, so they cannot link, mention or style."""
        sections = {
            "Timing loosened": [
                f"{each.subject} {each.change}" + (f" (in {some_of(each.columns, '`')})" if each.columns else "")
                for each in self.loosened
            ],
            "Columns": [f"`{each.name}` is {each.change}. {each.detail}" for each in self.columns],
            "Options": [f"{o.subject}, `{o.option}`: `{_text(o.old)}` -> `{_text(o.new)}`" for o in self.options],
            "Values": [f"`{name}`: {part}" for name, part in self.values.percentages] if self.values else [],
        }
        parts = [
            f"### {_markdown(self.title)}",
            " ".join([self._tally, *([self.values.sentence] if self.values else [])]),
        ]
        for heading, items in sections.items():
            parts += [f"#### {heading}", "\n".join(f"- {_markdown(item)}" for item in items)] if items else []
        return "\n\n".join(parts)

    @property
    def _tally(self) -> str:
        counts = [
            f"{sum(c.change == kind for c in self.columns):,} {kind}" for kind in ("added", "removed", "redefined")
        ]
        places = f"{len(self.loosened):,} {'place' if len(self.loosened) == 1 else 'places'}"
        return (
            f"Columns: {', '.join(counts)}. Timing is {f'loosened in {places}' if self.loosened else 'not loosened'}."
        )


def _text(value: object) -> str:
    return "none" if value is None else shown(value)


def _markdown(sentence: str) -> str:
    """Keeps the code spans. A user's own backtick may end one early, so all that is outside them is made inert."""
    pieces = re.split(r"`(\s*[^`\s][^`]*)`", shown(sentence))
    return "".join(f"`{text}`" if number % 2 else _inert(text) for number, text in enumerate(pieces))


def _inert(text: str) -> str:
    """A word joiner keeps GitHub from making a mention, a reference or a link."""
    escaped = re.sub(r"[\\*_\[\]<&|~$#]", r"\\\g<0>", text)
    return re.sub(r"@|#|:(?=\S)|www(?=\.)", r"\g<0>&#8288;", escaped).replace("`", "&#96;")
