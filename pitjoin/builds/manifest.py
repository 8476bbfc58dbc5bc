"""What a build records about itself."""

import hashlib
import json
import platform
import sys
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import pyarrow as pa

from pitjoin import __version__
from pitjoin.builds.job import Job
from pitjoin.rules.descriptions import described, described_tables
from pitjoin.storage.output.manifest import FORMAT

_LIBRARIES = ("duckdb", "pyarrow", "pydantic", "numpy", "pyspark")


def manifest(job: Job, schema: pa.Schema, rows: int, filled: Mapping[str, int]) -> dict[str, Any]:
    spec = json.loads(job.spec.model_dump_json())
    columns = [
        {**asdict(column), "type": str(schema.field(column.name).type), "filled": filled[column.name]}
        for column in described(job.resolved)
        if column.name in filled
    ]
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    if "llvmlite" in sys.modules:  # the sweep's kernels load without Numba, which compiled them
        loaded["numba"] = version("numba")
    written = {
        "format": FORMAT,
        "name": job.spec.name,
        "rows": rows,
        "columns": columns,
        "tables": [asdict(table) for table in described_tables(job.resolved)],
        "spec": spec,
        "spec_hash": hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest(),
        "sources": {source.name: table.fingerprint for source, table in job.tables.items()},
        "scored": job.opened.scored and job.opened.scored.fingerprint,
        "at": job.selection.at and job.selection.at.isoformat(),
        "warnings": [
            {"code": f.code, "message": f.message, "help": f.help, "feature": f.feature} for f in job.findings
        ],
        "versions": {
            "pitjoin": __version__,
            "python": platform.python_version(),
            **{k: v for k, v in loaded.items() if v},
        },
    }
    return dict(json.loads(json.dumps(written, default=str)))
