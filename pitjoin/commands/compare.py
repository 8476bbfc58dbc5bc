"""`pitjoin compare`"""

from typing import Annotated

import typer

import pitjoin as pj
from pitjoin.commands.loading import opened
from pitjoin.commands.options import HtmlOption, JsonOption, SpecArgument
from pitjoin.commands.output import finish, progress

LabelOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The label to score a model on; by default the first.")
]


def compare(
    spec: SpecArgument, label: LabelOption = None, as_json: JsonOption = False, html: HtmlOption = None
) -> None:
    """Show what simpler queries would read too early.

    Example: pitjoin compare features.py --html report.html
    """
    with opened(spec) as feature_set, progress("comparing"):
        comparison = pj.compare(feature_set, label=label)
    finish(comparison, as_json, html)
