"""The arguments and options that several commands share."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    typer.Option(metavar="OPTION=VALUE", help="How to read the table: a field of pj.Data. Repeat it for several."),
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
    options = {name: _structured(name, value) for name, value in pairs("--read", read).items()}
    return pj.Data.model_validate({**options, "data": place if "://" in str(place) else Path(place).absolute()})


def _structured(name: str, value: str) -> object:
    try:
        return json.loads(value) if value.startswith(("{", "[")) else value
    except ValueError as error:
        raise unusable(f"--read {name}: a list or a mapping is written as JSON ({error})") from None
