"""`pitjoin split`"""

from pathlib import Path
from typing import Annotated

import typer

from pitjoin.commands import options
from pitjoin.commands.options import HtmlOption, JsonOption, KnownAtOption, ReadOption, TableArgument
from pitjoin.commands.output import finish, progress
lazy from pitjoin.audits.evaluation.folds import TimeFolds


def split(
    table: TableArgument,
    train: Annotated[Path, typer.Option(metavar="FILE", help="The Parquet file for the earlier rows.")],
    test: Annotated[Path, typer.Option(metavar="FILE", help="The Parquet file for the later rows.")],
    test_size: Annotated[float, typer.Option(metavar="FRACTION", help="Of the labelled rows.")] = 0.2,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Cut at this ISO time instead.")] = None,
    gap: Annotated[str, typer.Option(metavar="SPAN", help="End training this long before the cut.")] = "0s",
    group: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Keep each entity on one side.")] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="The label to wait for; by default all.")] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Not needed for a table that pitjoin built.")
    ] = None,
    known_at: KnownAtOption = None,
    known_after: Annotated[str | None, typer.Option(metavar="SPAN", help="Or how long each label takes.")] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Of days and months; by default the decision source's.")
    ] = None,
    read: ReadOption = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Cut a table in time, purging labels not known at the cut.

    Example: pitjoin split table.parquet --train train.parquet --test test.parquet --at 2024-06-01
    """
    with progress("splitting"):
        files = TimeFolds(
            options.table(table, read),
            1,
            test_size=test_size,
            at=at,
            gap=gap,
            group=group,
            label=label,
            time=time,
            known_at=known_at,
            known_after=known_after,
            timezone=timezone,
        ).write(train, test)
    finish(files, as_json, html)
