"""How one value is shown, the same in every renderer."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Number
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pitjoin.findings import Finding, printable
from pitjoin.specs.durations import spell


def shown(value: object) -> str:
    """One line of text for a cell or a label.

    >>> [shown(value) for value in (None, True, 131.70731, 35.0, 0.86314, 1e-7, timedelta(hours=36))]
    ['NULL', 'true', '131.71', '35.00', '0.863', '1e-07', '1d12h']
    """
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case float():
            return _rounded(value)
        case timedelta():
            return _signed(value)
        case Path():
            return shown(nearby(value))
        case list() | tuple():
            return f"[{', '.join(map(shown, value))}]"
    return printable(str(value)).replace("\n", r"\n")


def shortened(name: object, longest: int) -> str:
    """A long name loses its middle, since the variants of a window differ at the end."""
    text = shown(name)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-longest // 2 + 1 :]}"


def _rounded(number: float) -> str:
    if number == 0 or 1 <= abs(number) < 1e15:
        return f"{number:,.2f}"
    return f"{number:.3f}" if 0.01 <= abs(number) < 1 else f"{number:.3g}"


def _signed(span: timedelta) -> str:
    return f"-{spell(-span)}" if span < timedelta(0) else spell(span)


def is_figure(value: object) -> bool:
    """Whether a cell lines up on the right: a number, or text such as `1,024` or `12.5%`."""
    if isinstance(value, str):
        return re.fullmatch(r"[-+<>]?[0-9][0-9,.]*%?|-?", value) is not None
    return value is None or (isinstance(value, Number) and not isinstance(value, bool))


def nearby(path: str | Path) -> str:
    """A path as the reader would type it from the current folder."""
    if not Path(path).is_absolute() or Path(path).anchor != Path.cwd().anchor:
        return str(path)
    return min(os.path.relpath(path), str(path), key=len)


def located(finding: Finding) -> Finding:
    return replace(finding, file=nearby(finding.file)) if finding.file else finding


def jsonable(value: Any) -> Any:
    """Strict JSON: NaN is null, while infinities and decimals are text, so that neither is lost."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return None if math.isnan(value) else value if math.isfinite(value) else str(Decimal(value))
        case date() | time():
            return value.isoformat()
        case timedelta():
            return _signed(value)
        case BaseModel():
            return value.model_dump(mode="json")
        case Mapping():
            return {str(jsonable(key)): jsonable(item) for key, item in value.items()}
        case list() | tuple():
            return [jsonable(item) for item in value]
    if is_dataclass(value):
        record = located(value) if isinstance(value, Finding) else value
        return {field.name: jsonable(getattr(record, field.name)) for field in fields(record)}
    return jsonable(value.tolist()) if hasattr(value, "tolist") else str(value)
