"""`pitjoin screen`"""

from typing import Annotated

import typer

import pitjoin as pj
from pitjoin.commands import options
from pitjoin.commands.options import HtmlOption, JsonOption, KnownAtOption, ReadOption, TableArgument
from pitjoin.commands.output import finish, progress


def screen(
    table: TableArgument,
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Not needed if pitjoin built the table with one label.")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="Adds time-ordered validation.")] = None,
    known_at: KnownAtOption = None,
    group: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Adds validation on unseen entities.")
    ] = None,
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="COLUMN", help="Scored, but kept out of the model.")
    ] = None,
    read: ReadOption = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Score each column alone, to see where to look for a leak.

    Example: pitjoin screen train.csv --label defaulted --time applied_at
    """
    with progress("screening"):
        screened = pj.screen(options.table(table, read), label, time=time, known_at=known_at, group=group, ids=ids)
    finish(screened, as_json, html)
