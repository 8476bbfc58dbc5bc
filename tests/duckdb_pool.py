"""Starting DuckDB is a fifth of a tiny build, so tests take turns on instances that are emptied in between."""

import os
from collections import defaultdict
from contextlib import contextmanager, suppress

import duckdb

from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.runtime.database import Database

_connect = Database._connect
_idle = defaultdict(list)
"""By process, since a forked one has none of an instance's threads."""


@contextmanager
def pooled(database, threads):
    """In place of `Database._connect`."""
    idle = _idle[os.getpid()]
    try:
        instance, defaults = idle.pop()
    except IndexError:
        instance = _connect(database, None)
        defaults = _settings(instance)
    instance.execute(f"SET temp_directory = {literal(str(database.folder / 'spill'))}").fetchall()
    with instance.cursor() as connection:
        yield connection
    with suppress(duckdb.Error):  # one that has spilled, or has been locked down, cannot be reset
        _reset(instance, defaults)
        idle.append((instance, defaults))


def _settings(instance):
    query = "SELECT name, value FROM duckdb_settings() WHERE name <> 'temp_directory'"
    return set(instance.execute(query).fetchall())


def _reset(instance, defaults):
    attached = instance.execute("SELECT database_name FROM duckdb_databases() WHERE NOT internal").fetchall()
    statements = [
        "ATTACH ':memory:' AS spare; USE spare",
        *(f"DETACH {identifier(name)}" for (name,) in attached),
        "ATTACH ':memory:' AS memory; USE memory; DETACH spare; RESET search_path",
        "SET enable_external_file_cache = false; RESET enable_external_file_cache; SET temp_directory = ''",
        *(f"RESET GLOBAL {name}" for name, _ in _settings(instance) - defaults),
    ]
    instance.execute(";".join(statements)).fetchall()
