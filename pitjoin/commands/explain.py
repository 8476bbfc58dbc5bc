"""`pitjoin explain`"""

from typing import Annotated

import typer

import pitjoin as pj
from pitjoin.commands.loading import opened
from pitjoin.commands.options import JsonOption, SpecArgument, pairs
from pitjoin.commands.output import finish, progress


def explain(
    spec: SpecArgument,
    feature: Annotated[str, typer.Argument(metavar="FEATURE", help="A column of the built table.")],
    row: Annotated[
        list[str],
        typer.Option(metavar="N|KEEP=VALUE", help="A position from 0, or a `keep` value. Repeat it for several."),
    ],
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most rows to list for each reason.")] = 1000,
    as_json: JsonOption = False,
) -> None:
    """Show the rows behind one value, and those withheld.

    Example: pitjoin explain features.py origin_delay_mean_3h --row flight_id=1042
    """
    chosen = int(row[0]) if len(row) == 1 and row[0].isdecimal() else pairs("--row", row)
    with opened(spec) as feature_set, progress("explaining"):
        explanation = pj.explain(feature_set, feature, row=chosen, limit=limit)
    finish(explanation, as_json)
