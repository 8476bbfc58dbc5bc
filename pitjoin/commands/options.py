"""The arguments and options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pitjoin as pj
from pitjoin.findings import unusable

if TYPE_CHECKING:
    from pitjoin.specs.data import Data


def _page_path(path: Path | None) -> Path | None:
    if path and path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter(f"{path} is there already, and is not a page")
    return path and path.absolute()


SpecArgument = Annotated[
    str, typer.Argument(metavar="SPEC", help="A Python file with one FeatureSet, FILE.py:NAME, or a spec in JSON.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result, or the error, as JSON.")]
HtmlOption = Annotated[
    Path | None, typer.Option(metavar="FILE", callback=_page_path, help="Also write the report as one HTML page.")
]
ReadOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="OPTION=VALUE",
        help="How to read the table, as in encoding=cp1252 or time_format.COLUMN=%d/%m/%Y. Repeat it.",
    ),
]


def pairs(option: str, given: Iterable[str] | None) -> dict[str, str]:
    """The values of a repeated `--option NAME=VALUE`."""
    split = [text.partition("=") for text in given or ()]
    for name, equals, _ in split:
        if not (name and equals):
            raise unusable(f"{option} takes NAME=VALUE, with a name before the `=`")
    if len({name for name, _, _ in split}) < len(split):
        raise unusable(f"{option} is given the same name twice")
    return {name: value for name, _, value in split}


def table(place: str | Path, read: Iterable[str] | None = None) -> "Data":
    """A table named on the command line. Its path is made absolute, so call this before opening a spec."""
    options: dict[str, Any] = {"time_format": {}, "text": []}
    for given in read or ():
        [(name, value)] = pairs("--read", [given]).items()
        if name == "text":
            options[name].append(value)
        elif name.startswith("time_format."):
            options["time_format"][name.removeprefix("time_format.")] = value
        elif name in ("time_format", "data") or name in options:
            raise unusable(f"--read cannot take `{name}` like that", "give each once, and time_format.COLUMN=FORMAT")
        else:
            options[name] = value
    data = pj.Data(data=place, **options)
    return data if data.is_url else data.model_copy(update={"data": str(Path(place).expanduser().absolute())})
