"""The arguments and options that several commands share."""

import ast
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

import pitjoin as pj
from pitjoin.findings import unusable
lazy from pitjoin.specs.data import Data


def _page_path(path: Path | None) -> Path | None:
    if path and path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter(f"{path} is there already, and is not a page")
    if path and not path.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {path.parent}")
    return path and path.absolute()


SpecArgument = Annotated[
    str, typer.Argument(metavar="SPEC", help="A Python file with one FeatureSet, FILE.py:NAME, or a spec in JSON.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result, or the error, as JSON.")]
HtmlOption = Annotated[
    Path | None, typer.Option(metavar="FILE", callback=_page_path, help="Also write the report as one HTML page.")
]
TableArgument = Annotated[str, typer.Argument(metavar="TABLE", help="Any training table.")]
KnownAtOption = Annotated[str | None, typer.Option(metavar="COLUMN", help="When each label became known.")]
MemoryOption = Annotated[str | None, typer.Option(metavar="SIZE", help="Such as 2GB.")]
ThreadsOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="By default, one for each core.")]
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


def table(place: str | Path, read: Iterable[str] | None = None) -> Data:
    """A table named on the command line. Its path is made absolute, so call this before opening a spec."""
    data = pj.Data.model_validate(_reader_options(read) | {"data": place})
    return data if data.is_url else data.model_copy(update={"data": str(Path(place).expanduser().absolute())})


def _reader_options(read: Iterable[str] | None) -> dict[str, Any]:
    """Values are bare text or, so that a finding's advice can be pasted, Python literals."""
    options: dict[str, Any] = {}
    for name, text in pairs("--read", read).items():
        field, _, column = name.partition(".")
        try:
            value = ast.literal_eval(text) if text.startswith(("{", "[", "'", '"')) else text
            options[field] = options.get(field, {}) | {column: value} if column else value
        except SyntaxError, TypeError, ValueError:
            raise unusable(f"--read cannot make sense of `{name}={text}`") from None
    return options
