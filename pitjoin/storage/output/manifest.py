"""The manifest: JSON in a table's Parquet metadata that says how it was made."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pitjoin.findings import Code, Finding, unusable

KEY = "pitjoin"
IN_FOLDER = "_manifest.parquet"
"""The file, with no rows, that holds the manifest of a table in several files."""
FORMAT = 1
"""Every release reads every format up to its own. Adding a field does not change it."""


def as_metadata(manifest: Mapping[str, Any]) -> dict[str, str]:
    return {KEY: json.dumps(manifest, default=str)}


def recorded_warnings(manifest: Mapping[str, Any]) -> list[Finding]:
    return [Finding(severity="warning", **each | {"code": Code(each["code"])}) for each in manifest["warnings"]]


def read_manifest(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """None for a file that pitjoin did not build."""
    try:
        with (Path(path, IN_FOLDER) if Path(path).is_dir() else Path(path)).open("rb") as file:
            text = (pq.read_metadata(file).metadata or {}).get(KEY.encode())
    except OSError, pa.ArrowException:
        return None
    if text is None:
        return None
    try:
        manifest = dict(json.loads(text))
        newer = manifest["format"] > FORMAT
    except ValueError, TypeError, KeyError:
        raise unusable(f"the manifest of {path} is damaged", "build the table again") from None
    if newer:
        raise unusable(
            f"{path} has manifest format {manifest['format']}, and this pitjoin reads up to {FORMAT}", "upgrade pitjoin"
        )
    return manifest
