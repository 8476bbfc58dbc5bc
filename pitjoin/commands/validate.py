"""`pitjoin validate`"""

import sys
from typing import Annotated

import typer

import pitjoin as pj
from pitjoin.commands.loading import beside, declared, locate, sets_among
from pitjoin.commands.options import HtmlOption, JsonOption
from pitjoin.commands.output import annotate, finish, progress
from pitjoin.findings import PitjoinError
lazy from pitjoin.builds.validation import Validation
lazy from pitjoin.reports.combined import Combined, Refused


def validate(
    specs: Annotated[list[str], typer.Argument(metavar="SPEC...", help="Python or JSON files, or FILE.py:NAME.")],
    no_data: Annotated[bool, typer.Option("--no-data", help="Check the spec alone; no table is opened.")] = False,
    every: Annotated[bool, typer.Option("--all", help="Check every FeatureSet in each file.")] = False,
    github: Annotated[
        bool,
        typer.Option(envvar="GITHUB_ACTIONS", help="Annotate the offending lines. On by default in GitHub Actions."),
    ] = False,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Check that no feature can read the future.

    Example: pitjoin validate features.py --no-data
    """
    with progress("validating"):
        reports = [report for target in specs for report in _validated(target, every, data=not no_data)]
    findings = [finding for report in reports for finding in report.findings]
    if github:
        annotate(findings, sys.stderr if as_json else sys.stdout)
    finish(reports[0] if len(reports) == 1 else Combined(reports, findings), as_json, html)


def _validated(target: str, every: bool, data: bool) -> list[Validation | Refused]:
    """A file that cannot be used is one more result, so that the files after it are still checked."""
    try:
        path, name = locate(target)
        with beside(path):
            return [pj.validate(spec, data=data) for spec in sets_among(declared(path), path, name, every=every)]
    except PitjoinError as error:
        return [Refused(target, error.findings)]
