"""The base of every result."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from pitjoin.reports.blocks import Block


class Report(ABC):
    """A result that shows as text, JSON or a page. Subclasses are declared `@dataclass(frozen=True, repr=False)`."""

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    def ok(self) -> bool:
        """False makes the command exit with status 1."""
        return True

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """What the text and the page show."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The same figures for `to_json`. It may hold dataclasses, times, durations and decimals."""

    def to_json(self) -> str:
        return json.dumps({"ok": self.ok, **self.summary()}, default=str)
