"""Findings, and the one exception that carries them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal

UNUSABLE = "unusable-input"


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong (an error) or worth a look (a warning), and what to do about it."""

    code: str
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
        return "\n".join(lines)


class PitjoinError(Exception):
    """The work was refused; `findings` says why. Nothing was written."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.findings))


def unusable(message: str, help: str = "") -> PitjoinError:
    """The error for input that cannot be used at all, as against a spec that is read and rejected."""
    return PitjoinError([Finding(UNUSABLE, message, help)])


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def nearest(name: str, names: Iterable[str]) -> str:
    """A help line for a name that is not among `names`."""
    spelled = {known.lower(): known for known in names}
    if close := get_close_matches(name.lower(), spelled, n=1, cutoff=0.5):
        return f"did you mean `{spelled[close[0]]}`?"
    shown = ", ".join(f"`{known}`" for known in list(spelled.values())[:12])
    return f"choose from {shown}{', ...' if len(spelled) > 12 else ''}" if spelled else "there is nothing to read here"
