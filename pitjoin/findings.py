"""Findings, and the one exception that carries them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum
from typing import Any, Literal

# Control characters (but for the new line), marks that reorder text, and what neither UTF-8 nor XML can hold.
_UNPRINTABLE = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Code(StrEnum):
    """Every kind of finding. Each is equal to its text, and has a row in docs/findings.md."""

    LAG_EXCEEDS_HORIZON = "lag-exceeds-horizon"
    MISSING_LAG = "missing-lag"
    AFTER_OUTCOME = "after-outcome"
    LABEL_AS_FEATURE = "label-as-feature"
    NEVER_KNOWN = "never-known"
    DECIDED_ON_FUTURE = "decided-on-future"
    HISTORY_LOST = "history-lost"
    EMPTY_WINDOW = "empty-window"
    AMBIGUOUS_GRAIN = "ambiguous-grain"
    AMBIGUOUS_END = "ambiguous-end"
    SOURCE_NOT_ALLOWED = "source-not-allowed"
    UNSAFE_EXPRESSION = "unsafe-expression"
    INVALID_EXPRESSION = "invalid-expression"
    UNKNOWN_COLUMN = "unknown-column"
    DUPLICATE_NAME = "duplicate-name"
    CYCLE = "cycle"
    KEY_TYPE_MISMATCH = "key-type-mismatch"
    MIXED_TIME_ZONES = "mixed-time-zones"
    AMBIGUOUS_TIE = "ambiguous-tie"
    MISSING_DECISION_TIME = "missing-decision-time"
    UNPAIRED_ROWS = "unpaired-rows"
    ROW_NEEDS_FUTURE = "row-needs-future"
    PROBE_FAILED = "probe-failed"
    INPUT_IGNORED = "input-ignored"
    UNUSABLE_INPUT = "unusable-input"
    SOURCE_ENDS_EARLY = "source-ends-early"
    NO_KEY_MATCHES = "no-key-matches"
    NO_ROW_MATCHES = "no-row-matches"
    LATE_ARRIVALS = "late-arrivals"
    UNMENTIONED_TIME = "unmentioned-time"
    COLUMN_TYPE = "column-type"
    ALL_BLANK = "all-blank"
    NULL_TIME = "null-time"
    PAST_CHANGED = "past-changed"
    SERVED_BLANKS = "served-blanks"
    SERVED_SHIFT = "served-shift"
    NOT_COMPARED = "not-compared"
    SERVED_MISMATCH = "served-mismatch"
    NOT_SERVED = "not-served"
    OPTIMISTIC_VALIDATION = "optimistic-validation"
    ID_PREDICTS_LABEL = "id-predicts-label"
    SUSPECT_COLUMN = "suspect-column"

    __repr__ = str.__repr__


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong (an error) or worth a look (a warning), and what to do about it."""

    code: Code
    message: str
    help: str
    severity: Literal["error", "warning"] = "error"
    feature: str | None = None
    file: str | None = None
    line: int | None = None
    path: tuple[str, ...] = ()
    """From the feature, through those it builds on, to the column at fault."""
    count: int | None = None
    """How many rows show it, where the data was read."""
    samples: tuple[Mapping[str, Any], ...] = ()

    def __str__(self) -> str:
        lines = [f"{self.severity}[{self.code}]: {self.message}"]
        if self.file:
            lines.append(f"  --> {self.file}" + (f":{self.line}" if self.line else ""))
        if self.path:
            lines.append(f"  path: {' <- '.join(self.path)}")
        lines += ["  row: " + ", ".join(f"{name}={value}" for name, value in row.items()) for row in self.samples]
        if self.help:
            lines.append(f"  help: {self.help}")
        return printable("\n".join(lines))


class PitjoinError(Exception):
    """The work was refused; `findings` says why. Nothing was written."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.findings))


def unusable(message: str, help: str = "") -> PitjoinError:
    """The error for input that cannot be used at all, as against a spec that is read and rejected."""
    return PitjoinError([Finding(Code.UNUSABLE_INPUT, message, help)])


def reason(error: BaseException) -> str:
    """The first line of a library's message, which is the part that does not quote our own SQL."""
    return printable(str(error).strip().partition("\n")[0].split(" Error: ", 1)[-1][:400]) or type(error).__name__


def printable(text: str) -> str:
    r"""Spells out each character that a terminal would act on.

    >>> print(printable("\x1b[31mred"))
    \x1b[31mred
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def listed(names: Iterable[str]) -> str:
    """Names as a message gives them: `a`, `b`."""
    return ", ".join(f"`{name}`" for name in names)


def nearest(name: str, names: Iterable[str]) -> str:
    """A help line for a name that is not among `names`."""
    spelled = {known.lower(): known for known in names}
    if close := get_close_matches(name.lower(), spelled, n=1, cutoff=0.5):
        return f"did you mean `{spelled[close[0]]}`?"
    shown = listed(list(spelled.values())[:12])
    return f"choose from {shown}{', ...' if len(spelled) > 12 else ''}" if spelled else "there is nothing to read here"
