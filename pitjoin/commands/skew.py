"""`pitjoin skew`"""

from typing import Annotated

import typer

import pitjoin as pj
from pitjoin.commands.loading import opened
from pitjoin.commands.options import HtmlOption, JsonOption, ReadOption, SpecArgument, table
from pitjoin.commands.output import finish, progress


def skew(
    log: Annotated[str, typer.Argument(metavar="LOG", help="The feature values that were served, one row a request.")],
    spec: SpecArgument,
    train: Annotated[str | None, typer.Option(metavar="TABLE", help="By default, the spec's own table.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="The log's time, if it has another name.")] = None,
    period: Annotated[
        str | None, typer.Option(metavar="SPAN", help="Such as 1d. By default, one that suits the log.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to leave out. Repeat it.")
    ] = None,
    max_mismatch: Annotated[float, typer.Option(metavar="FRACTION", help="Of values that differ from rebuilt.")] = 0.01,
    max_shift: Annotated[float, typer.Option(metavar="PSI", help="Of a distribution, from training.")] = 0.25,
    max_blank_change: Annotated[float, typer.Option(metavar="FRACTION", help="In blanks, from training.")] = 0.1,
    read: ReadOption = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Compare served features with rebuilt and trained ones.

    Example: pitjoin skew served.parquet features.py --period 1d
    """
    served, trained = table(log, read), table(train) if train else None
    with opened(spec) as feature_set, progress("rebuilding the served rows"):
        report = pj.skew(
            served,
            feature_set,
            train=trained,
            time=time,
            period=period,
            ignore=ignore or (),
            max_mismatch=max_mismatch,
            max_shift=max_shift,
            max_blank_change=max_blank_change,
        )
    finish(report, as_json, html)
