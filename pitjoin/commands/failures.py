"""An exception as findings: a plain message, at the user's own line where there is one."""

import os
import signal
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path
from traceback import walk_tb

lazy from pydantic import ValidationError
lazy from pydantic_core import ErrorDetails

from pitjoin.findings import Code, Finding, PitjoinError, nearest

SIGNALS: list[int] = []
"""Each request to stop that this process has had."""


def stop_on_signals() -> None:
    """A request to terminate unwinds as Ctrl-C does, so that temporary files are removed."""

    def stop(number: int, frame: object) -> None:
        SIGNALS.append(number)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, stop)


def as_findings(error: BaseException) -> list[Finding]:
    if SIGNALS:  # some libraries report an interruption as an error of their own
        raise KeyboardInterrupt
    if os.environ.get("PITJOIN_TRACEBACK"):
        raise error
    file, line = _users_line(error) or (None, None)
    match error:
        case PitjoinError():
            findings = list(error.findings)
        case ValidationError():
            findings = [_invalid(error.title, details) for details in _distinct(error.errors())]
        case SyntaxError() if error.filename and Path(error.filename).is_file():
            findings = [
                Finding(Code.UNUSABLE_INPUT, f"SyntaxError: {error.msg}", "", file=error.filename, line=error.lineno)
            ]
        case SystemExit():
            advice = 'put what should run only as a script under `if __name__ == "__main__":`'
            findings = [Finding(Code.UNUSABLE_INPUT, "the file exits while it is being loaded", advice)]
        case AttributeError(name=str(name)) if error.obj is sys.modules["pitjoin"]:
            findings = [Finding(Code.UNUSABLE_INPUT, f"pitjoin has no `{name}`", nearest(name, dir(error.obj)))]
        case OSError() if error.strerror and error.filename:
            findings = [Finding(Code.UNUSABLE_INPUT, f"{error.filename}: {error.strerror}", "")]
        case _:
            advice = "" if file else "set PITJOIN_TRACEBACK=1 to see where this came from"
            findings = [Finding(Code.UNUSABLE_INPUT, f"{type(error).__name__}: {error}".removesuffix(": "), advice)]
    return [finding if finding.file else replace(finding, file=file, line=line) for finding in findings]


def _users_line(error: BaseException) -> tuple[str, int] | None:
    """The innermost line that is neither ours, nor Python's, nor an installed library's."""
    ours = Path(__file__).parents[1], Path(sysconfig.get_path("stdlib"))
    for frame, line in reversed(list(walk_tb(error.__traceback__))):
        path = Path(frame.f_code.co_filename)
        installed = {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, ours))
        if path.is_absolute() and not installed and path.is_file():
            return str(path), line
    return _users_line(error.__cause__) if error.__cause__ else None


def _field(details: ErrorDetails) -> str:
    """Pydantic names each branch of a union in the location; a user wrote none of those."""
    steps = [step for step in details["loc"] if isinstance(step, int) or not _is_branch(step)]
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")


_KINDS = {
    "label": "a `Label` or an `Outcome`",
    "source": "a `Source`, `Enrich`, `Rollup` or `Union`",
    "feature": "a feature, such as a `Column`, `Latest` or `Window`",
}


def _is_branch(step: str) -> bool:
    return "[" in step or step in ("bool", "int", "float", "str", "Source", "Enrich", "Rollup", "Union")


def _distinct(errors: list[ErrorDetails]) -> list[ErrorDetails]:
    """One error for each field, however many types it might have had; our own wording first."""
    ranked = sorted(errors, key=lambda details: details["type"] == "value_error")
    return list({_field(details): details for details in ranked}.values())


def _invalid(model: str, details: ErrorDetails) -> Finding:
    field, help = _field(details), ""
    match details["type"]:
        case "missing":
            message = f"{model} needs `{field}`"
        case "extra_forbidden":
            known = getattr(getattr(sys.modules["pitjoin"], model, None), "model_fields", ())
            message = f"{model} has no field `{field}`"
            help = nearest(field, known) if known and "." not in field else ""
        case "union_tag_not_found" | "union_tag_invalid" | "model_attributes_type":
            kinds = _KINDS.get(field.partition(".")[0].partition("[")[0].removesuffix("s"), _KINDS["feature"])
            message = f"{model} `{field}` must be {kinds}"
            help = "" if details["type"] == "model_attributes_type" else "in JSON, its `kind` says which"
        case "model_type":
            kind = details["ctx"]["class_name"]
            message, help = f"{model} `{field}` must be a `{kind}`", f"pass the result of pj.{kind}(...)"
        case _:
            problem = details["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            message = f"{model} `{field}`: {problem}" if field else f"{model}: {problem}"
    return Finding(Code.UNUSABLE_INPUT, message, help)
