"""`pitjoin audit`"""

from typing import Annotated

import typer

import pitjoin as pj
from pitjoin.commands.compare import LabelOption
from pitjoin.commands.loading import opened
from pitjoin.commands.options import HtmlOption, JsonOption, ReadOption, SpecArgument, pairs, table
from pitjoin.commands.output import finish, progress


def audit(
    audited: Annotated[str, typer.Argument(metavar="TABLE", help="A training table that is already built.")],
    spec: SpecArgument,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="OURS=THEIRS", help="The spec's name for a column, and the table's. Repeat it."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column of the table to leave out. Repeat it.")
    ] = None,
    label: LabelOption = None,
    read: ReadOption = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Check an existing table's values against a spec.

    Example: pitjoin audit train.csv features.py --column decision_time=applied_at
    """
    rows, columns = table(audited, read), pairs("--column", column)
    with opened(spec) as feature_set, progress("auditing"):
        report = pj.audit(rows, feature_set, columns=columns, ignore=ignore or (), label=label)
    finish(report, as_json, html)
