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

    Example: pitjoin init orders.csv payments.parquet
    """
    with progress("reading the tables"):
        starter = pj.init(*(table(place, read) for place in tables), path=output)
    finish(starter, as_json)
