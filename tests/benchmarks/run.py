"""Times pitjoin and its peers as whole processes, checks their outputs, and prints Markdown tables."""

import argparse
import compileall
import hashlib
import os
import platform
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from fnmatch import fnmatch
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from processes import PEERS, WRITE_NOTHING, measure, peer_of, python_of, version_of
from tables import Result, headline, markdown
from workloads import WORKLOADS, Workload

HERE = Path(__file__).resolve().parent
DOCS = HERE.parents[1] / "docs" / "performance.md"
README = HERE.parents[1] / "README.md"
OUR_LIMIT = 300
PUBLISHED = [
    *("windows", "windows-few", "windows-text", "latest", "distinct", "small", "tiny", "corrections"),
    *("huge", "huge-hot", "flights", "wide", "random", "calendar"),
]
SLOW = 1.3
"""A peer runs only once if it takes this many times as long as the fastest peer."""


def parse_options() -> argparse.Namespace:
    families = ", ".join(dict.fromkeys(workload.name.split("/")[0] for workload in WORKLOADS))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("workloads", nargs="*", default=PUBLISHED, help=f"{families}; or a pattern such as 'aggregate/*/few'")
    add("--seed", type=int, default=1, help="of the simulated data")
    add("--scale", type=float, default=1.0, help="multiplies the events, decisions and keys")
    add("--repeats", type=int, default=3, help="turns for each workload; long workloads and slow peers mostly get one")
    add("--peers", default=",".join(PEERS), help="separated by commas, or 'none'")
    add("--limit", type=float, default=12, help="seconds after which a peer is stopped; Feast gets twice as long")
    add("--engine", default="auto", help="for pitjoin's Python runs")
    add("--cache", type=Path, default=Path(tempfile.gettempdir()) / "pitjoin-benchmarks", help="for data and peers")
    add("--prepare", action="store_true", help="only generate the data and install the peers")
    add("--write-docs", action="store_true", help="also rewrite the figures in the manual and the README")
    options = parser.parse_args()
    options.cache = options.cache.resolve()
    options.peers = [] if options.peers == "none" else options.peers.split(",")
    if unknown := set(options.peers) - set(PEERS):
        parser.error(f"{min(unknown)} is not a peer: choose from {', '.join(PEERS)}")
    if options.repeats < 1 or options.scale <= 0 or options.limit <= 0:
        parser.error("--repeats, --scale and --limit must be above zero")
    for pattern in options.workloads:
        if not any(matches(workload, pattern) for workload in WORKLOADS):
            parser.error(f"{pattern} is not a workload: choose from {families}")
    return options


def matches(workload: Workload, pattern: str) -> bool:
    return fnmatch(workload.name, pattern) or fnmatch(workload.name, f"{pattern}/*")


def call(module, function, *arguments):
    return getattr(import_module(module), function)(*arguments)


def apart(module, function, *arguments):
    """Calls in another process, since a child's peak memory starts at that of its parent."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(call, module, function, *arguments).result()


def job_for(workload: Workload, options) -> dict:
    """What each contender is told, once the data is there."""
    shape = workload.shape
    if shape is None:
        return flights_job(workload, options.cache / "data" / "flights")
    recipe = f"{shape} {options.seed} {(HERE / 'datasets.py').read_text()}"
    folder = options.cache / "data" / hashlib.sha256(recipe.encode()).hexdigest()[:12]
    if not (folder / "complete").exists():
        print(f"preparing the data of {workload.name} in {folder}", file=sys.stderr)
        apart("datasets", "generate", shape, options.seed, folder)
        (folder / "complete").write_text(f"{shape}, seed {options.seed}\n")
    return {
        "decisions": str(folder / workload.decisions),
        "sources": [str(folder / f"source{number}.parquet") for number in range(shape.sources)],
        "aggregates": workload.aggregates,
        "days": workload.days,
        "listed": workload.listed,
        "clocks": workload.clocks,
        "options": {"engine": options.engine} | workload.options,
        "sorted": not shape.shuffled,
        "sample": 6 if shape.hot else 24,
    }


def flights_job(workload: Workload, folder: Path) -> dict:
    if not (folder / "planes.parquet").exists():
        apart("flights", "fetch", folder)
    return {"decisions": str(folder / "flights.parquet"), "sources": [], "aggregates": workload.aggregates}


def read_through(path: str) -> int:
    """Brings a file into the page cache, and gives its size."""
    if Path(path).is_dir():
        return sum(map(read_through, Path(path).iterdir()))
    with Path(path).open("rb") as file:
        return sum(map(len, iter(lambda: file.read(1 << 20), b"")))


def time_workload(workload: Workload, options, scratch: Path) -> list[Result]:
    job = job_for(workload, options)
    size = sum(map(read_through, (job["decisions"], *job["sources"])))
    names = [name for name in workload.contenders if peer_of(name) in (None, *options.peers)]
    jobs = {name: job | {"output": str(scratch / f"{number}.parquet")} for number, name in enumerate(names)}
    results = running = [Result(workload, name, size) for name in names]
    for _ in range(options.repeats):
        for result in running:
            name = result.contender
            limit = (
                options.limit * (2 if name == "feast" else 1) if peer_of(name) else OUR_LIMIT * max(options.scale, 1)
            )
            if other := workload.against:
                theirs = job_for(replace(other, shape=workload.shape), options) | {"output": jobs[name]["output"]}
                result.baseline.append(measure(name, theirs, options.cache, limit))
            result.runs.append(run := measure(name, jobs[name], options.cache, limit))
            outcome = run.failure or f"{run.seconds:.2f} s, CPU {run.cpu:.2f} s, {run.peak / 1e9:.2f} GB"
            print(f"{workload.name:32}{name:18}{outcome}", file=sys.stderr)
        running = worth_repeating(running, options.limit)
        if workload.once and not is_close(running):
            break
    check(results, jobs)
    return results


def worth_repeating(results: list[Result], limit: float) -> list[Result]:
    finished = [result for result in results if not result.failure]
    fastest = min((result.seconds for result in finished if peer_of(result.contender)), default=0)
    longest = min(max(1, SLOW * fastest), limit / 2)
    return [result for result in finished if not peer_of(result.contender) or result.seconds <= longest]


def is_close(results: list[Result]) -> bool:
    """Whether one run cannot tell pitjoin from its one peer."""
    seconds = [result.seconds for result in results]
    return len(results) == 2 and max(seconds) < SLOW * min(seconds)


def check(results: list[Result], jobs: dict[str, dict]) -> None:
    written = [result for result in results if not result.failure and result.contender not in WRITE_NOTHING]
    for result in written:
        job = jobs[result.contender]
        if result.workload.shape is None:
            problem, fine = apart("flights", "mistakes", job), "all agree with pandas"
        elif result is written[0] and job["listed"]:
            problem, fine = apart("checking", "engines_differ", job), "sample as in SQL"
        elif result is written[0]:
            problem, fine = apart("checking", "mistakes", job), "sample right"
        else:
            first = jobs[written[0].contender]["output"]
            problem, fine = apart("checking", "differences", first, job["output"]), "all agree"
        result.check, result.wrong = (f"WRONG: {problem}", True) if problem else (fine, False)


def setting(options, peers) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    ours = ", ".join(f"{name} {version(name)}" for name in ("pitjoin", "duckdb", "numba", "pyarrow"))
    theirs = ", ".join(f"{peer} {version_of(peer, options.cache)}" for peer in peers) or "none"
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GB, {platform.system()}, "
        f"Python {platform.python_version()}; {ours}.\nPeers: {theirs}.\n"
        f"Seed {options.seed}, scale {options.scale:g}, engine `{options.engine}`.\n"
    )


def main() -> int:
    options = parse_options()
    chosen = [
        replace(workload, shape=workload.shape and workload.shape.scaled(options.scale))
        for workload in WORKLOADS
        if any(matches(workload, pattern) for pattern in options.workloads)
    ]
    peers = [peer for peer in options.peers if any(peer in workload.contenders for workload in chosen)]
    for peer in peers:
        python_of(peer, options.cache)
    for workload in chosen:
        job_for(workload, options)
    if options.prepare:
        return 0
    compileall.compile_dir(import_module("pitjoin").__path__[0], quiet=1)
    groups = []
    for workload in chosen:
        with tempfile.TemporaryDirectory(dir=options.cache) as scratch:
            groups.append(time_workload(workload, options, Path(scratch)))
    text = f"{setting(options, peers)}\n{markdown(groups)}"
    print(text)
    if options.write_docs:
        between = r"(?s)(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)"
        for page, figures in ((DOCS, text), (README, headline(groups))):
            page.write_text(re.sub(between, figures, page.read_text()))
    return any(result.wrong or "FAILED" in (result.failure or "") for group in groups for result in group)


if __name__ == "__main__":
    sys.exit(main())
