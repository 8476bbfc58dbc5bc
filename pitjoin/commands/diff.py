"""`pitjoin diff`"""

from pathlib import Path
from typing import Annotated

import typer

import pitjoin as pj
from pitjoin.commands.loading import locate, opened
from pitjoin.commands.options import HtmlOption, JsonOption
from pitjoin.commands.output import finish, progress
from pitjoin.findings import unusable
lazy from pitjoin.builds.built import Built
lazy from pitjoin.specs.feature_set import FeatureSet


def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A spec, or a table that pitjoin built.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Likewise.")],
    data: Annotated[
        bool | None, typer.Option(help="Compare values too, building any spec. By default, only those of two tables.")
    ] = None,
    fail_on_loosening: Annotated[
        bool, typer.Option("--fail-on-loosening", help="Exit with 1 if timing is loosened.")
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print it for a pull request.")] = False,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """List the columns that changed, and every loosening of timing.

    Example: pitjoin diff old.py features.py --fail-on-loosening
    """
    if markdown and as_json:
        raise unusable("give --markdown or --json, not both")
    with progress("comparing"):
        report = pj.diff(_side(old, data), _side(new, data), data=data, fail_on_loosening=fail_on_loosening)
    if not markdown:
        finish(report, as_json, html)
    if html:
        report.to_html(html)
    print(report.to_markdown(), flush=True)
    raise typer.Exit(0 if report.ok else 1)


def _side(target: str, data: bool | None) -> FeatureSet | Built:
    """A spec is built here, where its relative paths hold."""
    if Path(target).is_dir() or locate(target)[0].suffix.lower() not in (".py", ".json"):
        return pj.load(target)
    with opened(target) as spec:
        return pj.build(spec) if data else spec
