"""From arguments to an exit status, with every failure on the way turned into findings."""

import io
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

import pitjoin as pj
from pitjoin.commands import COMMANDS
from pitjoin.commands.failures import SIGNALS, as_findings, stop_on_signals
from pitjoin.commands.output import refuse
from pitjoin.findings import Finding, unusable


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pitjoin {pj.__version__}")
        raise typer.Exit


def _pitjoin(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Build feature tables in which every value could have been known when the decision was made.

    Exit status: 0 clean, 1 error findings, 2 unusable input. Results go to stdout, progress to stderr.
    """


def application(names: Sequence[str] = COMMANDS) -> typer.Typer:
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
    app = typer.Typer(callback=_pitjoin, add_completion=False, rich_markup_mode=None, context_settings=settings)
    for name in names:
        app.command(name)(getattr(import_module(f"pitjoin.commands.{name}"), name))
    return app


def run(arguments: Sequence[str]) -> int:
    """Runs one command in this process, and takes over its signals."""
    stop_on_signals()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(arguments)
    except KeyboardInterrupt:
        status = 130
    return 128 + SIGNALS.pop() if SIGNALS else status


def _dispatch(arguments: Sequence[str]) -> int:
    named = [name for name in arguments[:1] if name in COMMANDS]
    try:
        command = typer.main.get_command(application(named or COMMANDS))
        return command.main(arguments or ["--help"], "pitjoin", standalone_mode=False) or 0
    except typer.TyperException as error:
        usage = unusable(error.format_message(), f"see `{' '.join(['pitjoin', *named])} --help`")
        return _refuse(usage.findings, arguments)
    except Exception as error:  # noqa: BLE001 - whatever it is, the user gets a finding and no stack
        return _refuse(as_findings(error), arguments)


def _refuse(findings: Sequence[Finding], arguments: Sequence[str]) -> int:
    for argument in arguments:
        findings = [_as_typed(finding, argument, scoped=arguments[0] == "init") for finding in findings]
    return refuse(findings, "--json" in arguments)


def _as_typed(finding: Finding, argument: str, scoped: bool) -> Finding:
    """Fits a finding to a table that was named on the command line: no password, and advice that can be typed."""
    if url := re.search(r"[\w+]+://.*", argument):
        return replace(finding, message=pj.Data(data=url[0]).without_secrets(finding.message))
    advised = re.search(rf"\b({'|'.join(pj.Data.model_fields)})=", finding.help)
    if advised and Path(argument).suffix and Path(argument).name in finding.message and "--read" not in finding.help:
        option = f"{argument}:{advised[0]}" if scoped else advised[0]
        return replace(finding, help=f'{finding.help}; here, as --read "{option}..."')
    return finding
