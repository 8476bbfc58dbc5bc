"""`pitjoin init`"""

from pathlib import Path
from typing import Annotated

import typer

import pitjoin as pj
from pitjoin.commands.options import JsonOption, ReadOption, table
from pitjoin.commands.output import finish, progress


def init(
    tables: Annotated[list[str], typer.Argument(metavar="TABLE...", help="Your tables, the decisions' first.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write; it must be new.")
    ] = Path("features.py"),
    read: ReadOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a first features.py for your own tables.

    A --read option is for every table, unless it starts with one and a colon: orders.csv:encoding=cp1252

    Example: pitjoin init orders.csv payments.parquet
    """
    with progress("reading the tables"):
        starter = pj.init(*(table(place, _for_table(place, tables, read or [])) for place in tables), path=output)
    finish(starter, as_json)


def _for_table(place: str, tables: list[str], read: list[str]) -> list[str]:
    others = tuple(f"{other}:" for other in tables if other != place)
    return [option.removeprefix(f"{place}:") for option in read if not option.startswith(others)]
