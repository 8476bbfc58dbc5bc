"""The `pitjoin` command. Only this stage prints.

A command opens its spec with `loading.opened`, makes one library call and ends with `output.finish`; it raises
`PitjoinError` to refuse. `--help` imports every command's module, so each leaves heavy imports until it runs.
"""

import gc
import sys

lazy from pitjoin.commands.running import run

# Each is a function in the module of the same name, listed in this order by `--help`.
COMMANDS: tuple[str, ...] = (
    "demo",
    "init",
    "validate",
    "build",
    "update",
    "diff",
    "sql",
    "compare",
    "explain",
    "audit",
    "probe",
    "screen",
    "split",
    "skew",
    "describe",
    "schema",
)


def main() -> None:
    # Most objects here come from imports and live to the end: collecting them, then or at exit, is time lost.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
