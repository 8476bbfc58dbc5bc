"""Holds any engine to the oracle on one case."""

from cases import Table, differences, error_codes, feature_set, plain, run
from oracle import Oracle

import pitjoin as pj

UNPREDICTED = {"never-known", "ambiguous-grain"}
"""Refusals that random data earns now and then, and that written cases pin down."""


def expected(case):
    """The oracle, and its table as columns."""
    oracle = Oracle(case)
    return oracle, {name: [row[name] for row in oracle.rows] for name in (oracle.rows or [{}])[0]}


def rotated(case, by):
    def turn(rows):
        return rows[by % len(rows) :] + rows[: by % len(rows)] if rows else rows

    tables = {name: Table(table.types, turn(table.rows)) for name, table in case["tables"].items() if name != "d"}
    return case | {"tables": case["tables"] | tables}


def fault(case, engines, folder=None):
    """What went wrong as (kind, details), or None. `ambiguous-tie` is due if row order decides a value."""
    (oracle, wanted), spec, schema = expected(case), feature_set(case, folder), None
    for engine in engines:
        try:
            table = run(spec, engine)
        except pj.PitjoinError as refusal:
            unearned = error_codes(refusal.findings) - UNPREDICTED - ({"ambiguous-tie"} if oracle.tied else set())
            return (f"{engine} refused with {sorted(unearned)}", str(refusal)) if unearned else None
        columns, schema = plain(table), schema or table.schema
        if wrong := differences(columns, wanted):
            return f"{engine} differs from the oracle", wrong
        if table.num_rows != len(oracle.rows) or (wanted and list(columns) != list(wanted)):
            return f"{engine} has another shape", (table.num_rows, list(columns), len(oracle.rows), list(wanted))
        if table.schema != schema:
            return f"{engine} has other types", [(a, b) for a, b in zip(table.schema, schema, strict=True) if a != b]
    for turn in range(1, max(len(table.rows) for table in case["tables"].values()) * oracle.tied):
        if wrong := differences(expected(rotated(case, turn))[1], wanted):
            return "a deciding tie was not refused", wrong
    return None
