"""`pitjoin update`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

import pitjoin as pj
from pitjoin.commands.loading import opened
from pitjoin.commands.options import JsonOption, MemoryOption, SpecArgument, ThreadsOption
from pitjoin.commands.output import finish, progress


def update(
    spec: SpecArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="The folder that holds the table.")],
    engine: Annotated[Literal["auto", "sql", "sweep"], typer.Option(help="All give the same table.")] = "auto",
    memory_limit: MemoryOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep a table current, computing only what has changed.

    Example: pitjoin update features.py -o table
    """
    folder = output.absolute()
    with opened(spec) as feature_set, progress("looking for changes") as stage:
        updated = pj.update(
            feature_set, folder, engine=engine, memory_limit=memory_limit, threads=threads, progress=stage
        )
    finish(updated, as_json)
