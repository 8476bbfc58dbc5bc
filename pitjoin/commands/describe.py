"""`pitjoin describe`"""

from pathlib import Path
from typing import Annotated

import typer

import pitjoin as pj
from pitjoin.commands.loading import locate, opened
from pitjoin.commands.options import HtmlOption, JsonOption
from pitjoin.commands.output import finish


def describe(
    target: Annotated[str, typer.Argument(metavar="SPEC|FILE", help="A spec, or a table that pitjoin built.")],
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """List each feature in plain English, with its timing.

    Example: pitjoin describe train.parquet
    """
    path = Path(target) if Path(target).is_dir() else locate(target)[0]
    if path.suffix.lower() not in (".py", ".json"):
        finish(pj.describe(path), as_json, html)
    with opened(target) as feature_set:
        description = pj.describe(feature_set)
    finish(description, as_json, html)
