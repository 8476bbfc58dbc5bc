"""`pitjoin demo`"""

import json
from importlib import import_module
from typing import Annotated

import typer

from pitjoin.commands.options import HtmlOption, JsonOption
from pitjoin.commands.output import finish, progress
from pitjoin.demos import DEMOS
from pitjoin.findings import nearest, unusable


def demo(
    name: Annotated[str, typer.Argument(metavar="[NAME]", help=f"One of {', '.join(DEMOS)}.")] = "flights",
    listed: Annotated[bool, typer.Option("--list", help="Say what each demo shows.")] = False,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Run a worked example; no network is needed.

    Example: pitjoin demo credit
    """
    if listed:
        lines = (f"{name:11}{about}" for name, about in DEMOS.items())
        print(json.dumps({"ok": True, "demos": DEMOS}, indent=2) if as_json else "\n".join(lines))
        return
    if name not in DEMOS:
        raise unusable(f"there is no demo {name!r:.60}", nearest(name, DEMOS))
    with progress(f"running the {name} demo"):
        story = import_module(f"pitjoin.demos.{name}").run()
    finish(story, as_json, html)
