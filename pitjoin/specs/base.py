"""What every spec has in common."""

import inspect
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
)


@dataclass(frozen=True)
class Place:
    """Where a spec was declared. Two specs that differ only in this are equal."""

    file: str | None = field(default=None, compare=False)
    line: int | None = field(default=None, compare=False)


def _caller() -> Place:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("pitjoin.specs", "pydantic")):
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno) if frame else Place()


class Spec(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True, ser_json_inf_nan="constants"
    )
    _place: Place = PrivateAttr(default_factory=_caller)

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """Pydantic would look up the names in our annotations among the local variables of whoever makes a spec."""
        options["_types_namespace"] = {}
        return super().model_rebuild(**options)

    @property
    def place(self) -> Place:
        return self._place

    def __hash__(self) -> int:
        """Some fields hold a mapping or a table, which cannot be hashed."""
        return hash((type(self), *(value for value in vars(self).values() if isinstance(value, str))))


def _text(text: str) -> str:
    if not text.strip():
        raise ValueError("cannot be blank")
    if not all(character != "\0" and not "\ud800" <= character <= "\udfff" for character in text):
        raise ValueError("holds a character that is not text")
    return text


def moment(when: object) -> date:
    """A date, or a date and time. ISO text with no time stays a date."""
    with suppress(ValueError, OverflowError):
        time = when
        if isinstance(when, str):
            time = date.fromisoformat(when) if len(when) <= len("2024-03-01") else datetime.fromisoformat(when)
        if isinstance(time, datetime) and time.tzinfo:
            time.astimezone(UTC)  # overflows past the year 9999
        if isinstance(time, date) and time == time:  # pandas' NaT is a datetime too
            return time
    raise ValueError(f'{when!r:.60} is not a time: write one like "2024-03-01" or "2024-03-01T12:00:00"')


def _listed(names: Any) -> Any:
    if isinstance(names, Set):
        return sorted(names, key=str)
    return [names] if isinstance(names, str) else names


Text = Annotated[str, AfterValidator(_text)]
Names = Annotated[Sequence[Text], BeforeValidator(_listed), AfterValidator(tuple)]
"""One name or several; always a tuple once validated."""
Ranking = Text | Annotated[Sequence[Text], Field(min_length=1), AfterValidator(tuple)]
"""An expression to sort by, or several in turn."""
Moment = Annotated[
    date | str,
    PlainValidator(moment, json_schema_input_type=str),
    PlainSerializer(lambda when: when.isoformat(), return_type=str),
]
