"""Times every command as a whole process, and its Python call in a warm one, on a small input and a large one.

The data is simulated: a tenth as many decisions as events, and 6 aggregates over 3 windows. Only `screen` and `split`
get a table with a label, so `compare` and `audit` fit no model. Each figure is from one run, after a run to warm up.
"""

import argparse
import runpy
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from processes import timed
from tables import table
from workloads import HISTORY, SIX, Shape
lazy import duckdb
lazy from datasets import generate

import pitjoin as pj

SMALL = 20_000
SPEC = """
from datetime import date

import pitjoin as pj

events = pj.Source(name="events", data="source0.{format}", event_time="at", lag="1h", **{history})
asked = pj.Source(name="asked", data="decisions.{format}", event_time="at", lag="0s")
own = dict(source=events, by="key")
latest = [pj.Latest(name=f"v{{number}}", **own) for number in range({columns})]
parts = dict(
    name="timed",
    decisions=pj.Decisions(source=asked, horizon="1d", keep=["id", "key"]),
    allowed_sources=["events", "asked"],
    features=[pj.Window(name="amount", value="amount", aggregate={six}, window=["1d", "7d", "30d"], **own), *latest],
)
spec = pj.FeatureSet(**parts)


def labelled():
    label = pj.Outcome(name="buys", aggregate="count", window="7d", observed_until=date(2024, 12, 31), **own)
    return pj.FeatureSet(**parts, label=label)
"""
QUERY = """
SELECT id, events."at" AS last_seen
FROM asked ASOF LEFT JOIN events ON asked.key = events.key AND asked."at" > events."at" + INTERVAL 14 DAY"""


class Task(NamedTuple):
    command: str
    call: str
    status: int = 0


ROLES = "time='decision_time', known_at='label_known_at'"
FLAGS = "--time decision_time --known-at label_known_at"
TASKS = {
    "`build`": Task("build spec.py -o out/table.parquet", "build(spec, 'out/table.parquet')"),
    "`build`, scoring 100 rows": Task(
        "build spec.py --decisions few.* -o out/table.parquet", "build(spec, 'out/table.parquet', decisions='few.*')"
    ),
    "`validate`": Task("validate spec.py", "validate(spec)"),
    "`validate --no-data`": Task("validate spec.py --no-data", "validate(spec, data=False)"),
    "`describe`": Task("describe spec.py", "describe(spec)"),
    "`sql`": Task("sql spec.py", "to_sql(spec)"),
    "`init`": Task("init decisions.* source0.* -o out/a.py", "init('decisions.*', 'source0.*', path='out/a.py')"),
    "`update`, first fill": Task("update spec.py -o out/table", "update(spec, 'out/table')"),
    "`explain`": Task("explain spec.py amount_sum_30d --row id=999", "explain(spec, 'amount_sum_30d', {'id': 999})"),
    "`diff`, two specs": Task("diff spec.py spec.py", "diff(spec, spec)"),
    "`diff`, two tables": Task("diff built.parquet later.parquet", "diff('built.parquet', 'later.parquet')"),
    "`compare`": Task("compare spec.py", "compare(spec)"),
    "`audit`, clean": Task("audit built.* spec.py", "audit('built.*', spec)"),
    "`audit`, rows shuffled": Task("audit shuffled.* spec.py", "audit('shuffled.*', spec)"),
    "`audit`, every column leaks": Task("audit naive.* spec.py", "audit('naive.*', spec)", status=1),
    "`probe`, an as-of join": Task("probe query.sql spec.py", f"probe({QUERY!r}, spec)"),
    "`skew`": Task("skew built.* spec.py --max-shift 99 --max-blank-change 1", "skew('built.*', spec)"),
    "`screen`": Task(f"screen labelled.* --label buys {FLAGS}", f"screen('labelled.*', 'buys', {ROLES})"),
    "`split`": Task(
        f"split labelled.* --train out/a.parquet --test out/b.parquet {FLAGS}",
        f"TimeSplit('labelled.*', 1, {ROLES}).write('out/a.parquet', 'out/b.parquet')",
    ),
}
"""`.*` stands for the extension of `--format`."""


def prepare(folder, events, options):
    shape = Shape(events, events // 10, events // 50, columns=options.columns, history=options.history)
    generate(shape, 1, folder)
    history = HISTORY["corrected"] if options.history else {}
    text = SPEC.format(format=options.format, history=history, columns=options.columns, six=SIX)
    with chdir(folder):
        Path("spec.py").write_text(text)
        Path("later.py").write_text(text.replace('lag="1h"', 'lag="12h"'))
        Path("query.sql").write_text(QUERY)
        convert(["source0", "decisions"], options.format)
        declared = runpy.run_path("spec.py")
        pj.build(declared["spec"], "built.parquet")
        pj.build(declared["labelled"](), "labelled.parquet")
        pj.build(runpy.run_path("later.py")["spec"], "later.parquet")
        duckdb.from_arrow(pj.compare(declared["spec"]).naive).write_parquet("naive.parquet")
        duckdb.sql("FROM 'built.parquet' ORDER BY hash(id)").write_parquet("shuffled.parquet")
        duckdb.sql("FROM 'decisions.parquet' LIMIT 100").write_parquet("few.parquet")
        convert(["few", "built", "labelled", "naive", "shuffled"], options.format)


def convert(names, format):
    for name in names if format != "parquet" else ():
        duckdb.execute(f"COPY '{name}.parquet' TO '{name}.{format}'")


def clear_outputs(folder):
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()


def time_call(folder, call):
    clear_outputs(folder)
    with chdir(folder):
        spec = runpy.run_path("spec.py")["spec"]
        began = time.perf_counter()
        eval(f"pj.{call}", {"pj": pj, "spec": spec})
        return time.perf_counter() - began


def time_command(folder, command, status):
    clear_outputs(folder)
    run = timed([sys.executable, "-m", "pitjoin", *command.split()], folder / "log", 300, {}, status)
    if run.failure:
        sys.exit(f"pitjoin {command}: {run.failure}")
    return run


def main(options, scratch, warm):
    """`warm` runs a function in another process, which keeps this one small."""
    small, large = scratch / "small", scratch / "large"
    warm(prepare, small, SMALL, options)
    warm(prepare, large, options.events, options)
    rows = []
    for name, task in TASKS.items():
        if options.commands and task.command.split()[0] not in options.commands:
            continue
        print(name, file=sys.stderr)
        command, call = (text.replace(".*", f".{options.format}") for text in (task.command, task.call))
        _, *calls = (warm(time_call, folder, call) for folder in (small, small, large))
        quick, slow = (time_command(folder, command, task.status) for folder in (small, large))
        figures = quick.seconds, calls[0], slow.seconds, calls[1], slow.cpu, slow.peak / 1e9
        rows.append([name, *(f"{figure:.2f}" for figure in figures)])
    header = ["", "Small: command s", "Call s", "Large: command s", "Call s", "Command's CPU s", "Peak GB"]
    print(f"Small is {SMALL:,} events, and large {options.events:,}.\n\n{table('', header, rows)}", end="")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", help="by default, all")
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    parser.add_argument("--columns", type=int, default=0, help="add the latest values of this many more columns")
    parser.add_argument("--history", action="store_true", help="make 5%% of events late, and correct 5%%")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as pool:
        main(parser.parse_args(), Path(scratch), lambda *call: pool.submit(*call).result())
