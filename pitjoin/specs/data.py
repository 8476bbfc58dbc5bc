"""Where a table is, and how to read it."""

import os
from pathlib import Path
from typing import Any

from pydantic import field_serializer, field_validator

from pitjoin.specs.base import Spec


class Data(Spec):
    """A table, with the options that settle how it is read."""

    data: Any
    """A path, glob or folder, or a table in memory."""

    @field_validator("data")
    @classmethod
    def _path_as_text(cls, data: Any) -> Any:
        return os.fspath(data) if isinstance(data, os.PathLike) else data

    @field_serializer("data", when_used="json")
    def _described(self, data: Any) -> Any:
        return data if isinstance(data, str) else {"in_memory": type(data).__name__}

    @property
    def identity(self) -> object:
        """Equal for two specs over the same table."""
        return Path(self.data).resolve() if isinstance(self.data, str) else id(self.data)
