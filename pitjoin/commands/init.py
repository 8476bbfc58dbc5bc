"""`pitjoin init`"""

from pathlib import Path
from typing import Annotated

import typer

import pitjoin as pj
from pitjoin.commands.options import JsonOption, ReadOption, table
from pitjoin.commands.output import finish, progress


def init(
    tables: Annotated[
        list[str] | None, typer.Argument(metavar="TABLE...", help="Your tables, the decisions' first.")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write; it must be new.")
    ] = Path("features.py"),
    entity: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Who or what decisions are about. Repeat it for a key of several columns."),
    ] = None,
    every: Annotated[
        str | None,
        typer.Option(metavar="PERIOD", help="Decide for each entity this often, as in 1w, and not for each row."),
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="What to predict: a column, or a table of events to count.")
    ] = None,
    from_feast: Annotated[
        Path | None,
        typer.Option(metavar="REPO", help="Take the features from a Feast repository, by running its files."),
    ] = None,
    read: ReadOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a first features.py for your own tables.

    A --read option is for every table, unless it starts with one and a colon: orders.csv:encoding=cp1252

    Example: pitjoin init orders.csv products.csv --entity customer_id --every 1w --label orders
    """
    with progress("reading the tables"):
        given = [table(place, _for_table(place, tables or [], read or [])) for place in tables or []]
        scaffold = pj.init(*given, path=output, entity=entity or (), every=every, label=label, from_feast=from_feast)
    finish(scaffold, as_json)


def _for_table(place: str, tables: list[str], read: list[str]) -> list[str]:
    others = tuple(f"{other}:" for other in tables if other != place)
    return [option.removeprefix(f"{place}:") for option in read if not option.startswith(others)]
