"""The contenders, their environments, and the timing of one whole process."""

import json
import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent / "contenders"
PEERS = {
    "polars": ["polars"],
    "duckdb": ["duckdb"],
    "pandas": ["pandas", "pyarrow"],
    "timefence": ["timefence"],
    "feast": ["feast[duckdb]"],
    "featuretools": ["featuretools", "pyarrow", "pandas<3", "setuptools<80"],
}
OLDER_PYTHON = dict.fromkeys(["feast", "featuretools"], "python3.14")
"""These need pandas 2, which has no build for Python 3.15. The command must be on PATH."""
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "FEAST_USAGE": "False", "ALTERYX_OPEN_SRC_UPDATE_CHECKER": "False"}
WRITE_NOTHING = ("command:help", "command:no-data")


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu: float
    peak: int
    """Resident bytes."""
    read: int
    """Bytes read by system calls, imports included."""
    failure: str | None


def peer_of(contender: str) -> str | None:
    tool = contender.split(":")[0]
    return tool if tool in PEERS else None


def python_of(peer: str, cache: Path) -> Path:
    """Installs the peer on first use."""
    home = cache / "peers" / peer
    python, receipt = home / "bin" / "python", home / "requirements.txt"
    requirements = "\n".join(PEERS[peer])
    if not receipt.exists() or receipt.read_text() != requirements:
        print(f"installing {peer}", file=sys.stderr)
        subprocess.run([OLDER_PYTHON.get(peer, sys.executable), "-m", "venv", "--clear", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qq", *PEERS[peer]], check=True, stdout=sys.stderr)
        receipt.write_text(requirements)
    return python


def version_of(peer: str, cache: Path) -> str:
    code = f"from importlib.metadata import version; print(version({peer!r}))"
    return subprocess.check_output([python_of(peer, cache), "-c", code], text=True).strip()


def command_line(contender: str, job: dict, cache: Path) -> list:
    pitjoin, spec = Path(sys.executable).with_name("pitjoin"), SCRIPTS / "features.py"
    commands = {
        "command": [pitjoin, "build", spec, "-o", job["output"]],
        "command:help": [pitjoin, "--help"],
        "command:no-data": [pitjoin, "validate", spec, "--no-data"],
    }
    if contender in commands:
        return commands[contender]
    tool, *arguments = contender.split(":")
    python = python_of(tool, cache) if tool in PEERS else sys.executable
    return [python, SCRIPTS / f"with_{tool}.py", *arguments]


def bytes_read() -> int:
    """By this process and the children that it has waited for; 0 off Linux."""
    counters = Path("/proc/self/io")
    return int(counters.read_text().split()[1]) if counters.exists() else 0


def measure(contender: str, job: dict, cache: Path, limit: float) -> Run:
    """A run that had to compile a kernel is thrown away, so that every time is with a warm JIT cache."""
    compiled = set(cache.glob("jit/**/*"))
    run = run_once(contender, job, cache, limit)
    return run if set(cache.glob("jit/**/*")) == compiled else run_once(contender, job, cache, limit)


def run_once(contender: str, job: dict, cache: Path, limit: float) -> Run:
    output = Path(job["output"])
    output.unlink(missing_ok=True)
    variables = NO_TELEMETRY | {"JOB": json.dumps(job), "PITJOIN_CACHE_DIR": str(cache / "jit")}
    return timed(command_line(contender, job, cache), output.with_suffix(".log"), limit, variables)


def timed(arguments: list, log: Path, limit: float, variables: dict | None = None, expected_status: int = 0) -> Run:
    """Runs a process in the folder of `log`. Its peak is at least the size of this one, so keep this one small."""
    environment = os.environ | (variables or {})
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with log.open("w") as stream:
        read, start = bytes_read(), time.perf_counter()
        child = subprocess.Popen(arguments, env=environment, cwd=log.parent, stdout=stream, stderr=stream)
        alarm = threading.Timer(limit, child.kill)
        alarm.start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
            child.returncode = os.waitstatus_to_exitcode(status)
        finally:
            alarm.cancel()
            child.kill()
    failure = None
    if child.returncode and seconds >= limit:
        failure = f"stopped at {limit:g} s"
    elif child.returncode != expected_status:
        failure = f"FAILED with status {child.returncode}"
        print(log.read_text()[-2000:], file=sys.stderr)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(seconds, usage.ru_utime + usage.ru_stime, peak, bytes_read() - read, failure)
