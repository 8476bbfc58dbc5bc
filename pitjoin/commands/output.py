"""Results go to stdout; refusals and progress go to stderr."""

import json
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn, TextIO

import typer
lazy from rich.console import Console
lazy from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
lazy from rich.text import Text

from pitjoin.findings import Code, Finding, printable
lazy from pitjoin.reports.blocks import Findings
lazy from pitjoin.reports.report import Report
lazy from pitjoin.reports.text import as_text
lazy from pitjoin.reports.values import jsonable, shown

PATIENCE = 2.0
"""Seconds of work before progress shows."""

_STYLES = {
    r"\A[^\n]*(?=\n\n)|(?m:^.*(?=\n─+$))": "bold",
    r"(?m)^─+$": "dim",
    r"`[^`\n]+`": "cyan",
    r"(?m)^error\[[\w-]+\]": "bold red",
    r"(?m)^warning\[[\w-]+\]": "bold yellow",
    r"(?m)^  (-->|path:|row:|help:)": "bold blue",
}


def finish(report: Report, as_json: bool = False, html: Path | None = None) -> NoReturn:
    """Shows a command's result, and exits with its status."""
    if html:
        report.to_html(html)
    show(report, as_json)
    raise typer.Exit(0 if report.ok else _status(getattr(report, "findings", ())))


def show(report: Report, as_json: bool = False) -> None:
    if as_json:
        print(report.to_json(), flush=True)
    else:
        _write(report.to_text(shutil.get_terminal_size().columns) if sys.stdout.isatty() else str(report), sys.stdout)


def refuse(findings: Sequence[Finding], as_json: bool) -> int:
    """Shows why there is no result, and gives the exit status."""
    if as_json:
        with suppress(OSError):  # the fault may be that stdout cannot be written
            print(json.dumps({"ok": False, "findings": jsonable(findings)}, indent=2), flush=True)
            return _status(findings)
    _write(as_text([Findings(findings)]), sys.stderr)
    return _status(findings)


def _status(findings: Sequence[Finding]) -> int:
    return 2 if any(finding.code == Code.UNUSABLE_INPUT for finding in findings) else 1


def _write(text: str, stream: TextIO) -> None:
    if "utf" not in (stream.encoding or "utf").lower():
        text = text.replace("─", "-")
    if not stream.isatty():
        print(text, file=stream, flush=True)
        return
    styled = Text(text)
    for pattern, style in _STYLES.items():
        styled.highlight_regex(pattern, style)
    Console(file=stream).print(styled, soft_wrap=True)


def annotate(findings: Sequence[Finding], stream: TextIO) -> None:
    """GitHub Actions reads these lines, and shows each finding beside the line that it names."""

    def escaped(text: object, reserved: str) -> str:
        return "".join(f"%{ord(letter):02X}" if letter in reserved else letter for letter in printable(str(text)))

    for finding in findings:
        file = finding.file and Path(os.path.relpath(finding.file, os.environ.get("GITHUB_WORKSPACE"))).as_posix()
        fields = {"file": file, "line": finding.line, "title": finding.code}
        place = ",".join(f"{name}=" + escaped(value, "%\n:,") for name, value in fields.items() if value)
        message = f"{finding.message}\nhelp: {finding.help}" if finding.help else finding.message
        print(f"::{finding.severity} {place}::" + escaped(message, "%\n"), file=stream)


@contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """Gives a callable that names the current stage. Nothing shows unless the work turns out to be long."""
    stages, done = [first], threading.Event()
    watcher = threading.Thread(target=_watch, args=(stages, done), daemon=True)
    watcher.start()
    try:
        yield stages.append
    finally:
        done.set()
        watcher.join()


def _watch(stages: list[str], done: threading.Event) -> None:
    if done.wait(PATIENCE):
        return
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.fields[stage]}", markup=False), TimeElapsedColumn()
    last = ""
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as spinner:
        task = spinner.add_task("", stage="")
        while not done.wait(0.1):
            stage = shown(stages[-1])
            spinner.update(task, stage=stage)
            if stage != last and not console.is_terminal:
                print(f"{stage} ...", file=sys.stderr)
            last = stage
