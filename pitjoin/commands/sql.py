"""`pitjoin sql`"""

import json
import sys

import pitjoin as pj
from pitjoin.commands.loading import opened
from pitjoin.commands.options import JsonOption, SpecArgument
from pitjoin.findings import printable


def sql(spec: SpecArgument, as_json: JsonOption = False) -> None:
    """Print DuckDB SQL that gives the same table by itself.

    Example: pitjoin sql features.py > train.sql
    """
    with opened(spec) as feature_set:
        script = pj.to_sql(feature_set).rstrip()
    if as_json:
        print(json.dumps({"ok": True, "sql": script}, indent=2), flush=True)
    elif sys.stdout.isatty():
        print(printable(script))
    else:
        sys.stdout.buffer.write(f"{script}\n".encode())
        sys.stdout.flush()
