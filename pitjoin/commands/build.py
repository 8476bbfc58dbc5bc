"""`pitjoin build`"""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

import typer

import pitjoin as pj
from pitjoin.commands.loading import locate, opened
from pitjoin.commands.options import JsonOption, MemoryOption, ReadOption, SpecArgument, ThreadsOption, table
from pitjoin.commands.output import finish, progress
from pitjoin.engines.spark.session import own_session
from pitjoin.findings import unusable


def build(
    spec: SpecArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The Parquet file to write; on Spark, a folder.")
    ],
    decisions: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Rows to score, in place of the spec's own decisions.")
    ] = None,
    read: ReadOption = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Decide every row at this ISO time, or `now`.")] = None,
    engine: Annotated[Literal["auto", "sql", "sweep", "spark"], typer.Option(help="All give the same table.")] = "auto",
    memory_limit: MemoryOption = None,
    threads: ThreadsOption = None,
    master: Annotated[
        str | None, typer.Option(metavar="URL", help="Run on this Spark master, or Spark Connect server (sc://).")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Validate a spec, then write its table as Parquet.

    Example: pitjoin build features.py -o train.parquet
    """
    if output.exists() and (output.suffix.lower() == ".py" or output.samefile(locate(spec)[0])):
        raise unusable(f"the table would replace {output}", "give -o another path, such as train.parquet")
    if read and not decisions:
        raise unusable("--read says how to read the --decisions table, and there is none")
    path, rows = output.absolute(), table(decisions, read) if decisions else None
    if master and engine not in ("auto", "spark"):
        raise unusable(f"--master is for Spark, but the engine is {engine}", "use --engine spark")
    session = own_session(master) if master or engine == "spark" else nullcontext()
    with session as spark, opened(spec) as feature_set, progress("building") as stage:
        built = pj.build(
            feature_set,
            path,
            decisions=rows,
            at=at,
            engine=engine,
            memory_limit=memory_limit,
            threads=threads,
            progress=stage,
            spark=spark,
        )
    finish(built, as_json)
