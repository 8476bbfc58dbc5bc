"""The base of every result."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

lazy from pitjoin.reports.blocks import Block
lazy from pitjoin.reports.page import as_html
lazy from pitjoin.reports.text import UNBOUNDED, as_text
lazy from pitjoin.reports.values import jsonable, shown
lazy from pitjoin.storage.output.writing import replacing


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

    def to_text(self, width: int = UNBOUNDED) -> str:
        """Plain text, with tables folded to `width` characters."""
        return f"{shown(self.title)}\n\n{as_text(self.blocks(), width)}".rstrip()

    def to_json(self) -> str:
        return json.dumps(jsonable({"ok": self.ok, **self.summary()}), indent=2, allow_nan=False)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """One page that needs no other file and runs no script. With `path`, it is also written there."""
        page = as_html(self.title, self.ok, self.blocks(), whole=True)
        if path is not None:
            with replacing(path) as temporary:
                temporary.write_text(page, encoding="utf-8")
        return page

    def _repr_html_(self) -> str:
        return as_html(self.title, self.ok, self.blocks(), whole=False)

    def __repr__(self) -> str:
        return self.to_text()
