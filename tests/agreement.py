"""The properties that any case must have. Each gives what went wrong as (kind, details), or None."""

import copy

from cases import HOUR, Table, differences, error_codes, feature_set, plain, run
from oracle import Oracle
from oracle.expressions import names_in
from oracle.sources import NEVER, View
from strategies.tables import CELLS, DECIDING

import pitjoin as pj

UNPREDICTED = {"never-known", "ambiguous-grain", "ambiguous-end", "empty-window", "decided-on-future"}
"""Refusals that random data earns now and then, and that written cases pin down."""
VALUES = ("i", "x", "m", "s", "b")


class Refused(Exception):
    """The case was rightly refused, so it shows nothing."""


def unearned(findings):
    """The error codes that the case should not get. Some windows cannot be had on a partly inclusive Union."""
    return error_codes(finding for finding in findings if "are inclusive" not in finding.message) - UNPREDICTED


def expected(case):
    """The oracle, and its table as columns."""
    oracle = Oracle(case)
    return oracle, {name: [row[name] for row in oracle.rows] for name in (oracle.rows or [{}])[0]}


def rotated(case, by):
    def turn(rows):
        return rows[by % len(rows) :] + rows[: by % len(rows)] if rows else rows

    tables = {name: Table(table.types, turn(table.rows)) for name, table in case["tables"].items()}
    return case | {"tables": tables | {name: case["tables"][name] for name in DECIDING if name in tables}}


def disagreement(case, engines, folder=None):
    """Each engine gives the oracle's table. `ambiguous-tie` is due if row order decides a value."""
    spec, (oracle, wanted), schema = feature_set(case, folder), expected(case), None
    for engine in engines:
        try:
            table = run(spec, engine)
        except pj.PitjoinError as refusal:
            if codes := unearned(refusal.findings) - ({"ambiguous-tie"} if oracle.tied else set()):
                return f"{engine} refused with {sorted(codes)}", str(refusal)
            raise Refused(error_codes(refusal.findings)) from refusal
        columns, schema = plain(table), schema or table.schema
        if table.num_rows != len(oracle.rows) or (wanted and list(columns) != list(wanted)):
            return f"{engine} has another shape", (columns, wanted)
        if wrong := differences(columns, wanted):
            return f"{engine} differs from the oracle", wrong
        if table.schema != schema:
            return f"{engine} has other types", [(a, b) for a, b in zip(table.schema, schema, strict=True) if a != b]
    for turn in range(1, max(len(table.rows) for table in case["tables"].values()) if oracle.tied else 0):
        if wrong := differences(expected(rotated(case, turn))[1], wanted):
            return "a deciding tie was not refused", wrong
    return None


def built(case, engine, folder=None, **options):
    try:
        spec = feature_set(case, folder)
        return plain(pj.build(spec, engine=engine, **options).to_arrow() if options else run(spec, engine))
    except pj.PitjoinError as refusal:
        if unearned(refusal.findings) - {"ambiguous-tie"}:
            raise
        raise Refused(error_codes(refusal.findings)) from refusal


def features_at(columns, t):
    rows = [row for row, time in enumerate(columns["decision_time"]) if time == t]
    return {name: [cells[row] for row in rows] for name, cells in columns.items() if not name.startswith("label")}


def one_time(case, random):
    """The case with no row dropped for its label, its oracle, and one of its decision times."""
    case = copy.deepcopy(case)
    for label in [case.get("label", {}), *case.get("labels", [])]:
        label.pop("drop_unknown", None)
    oracle = Oracle(case)
    if not oracle.decisions:
        raise Refused("no decisions")
    return case, oracle, random.choice(oracle.decisions).t


def is_asking(oracle, source, row, t):
    """Whether a source's row may be part of a decision's own row at `t`."""
    if "period" in oracle.fields or source not in oracle.table.sources or source.instant(source.event, row) == NEVER:
        return False
    time = source.instant(oracle.fields.get("time", source.event), row, early=True)
    grouped = oracle.fields["source"] not in oracle.sources and "Rollup" in str(oracle.case["made"])
    return time == t or (grouped and time < t)


def other_futures(oracle, source, row, t, random):
    """Rows to stand in for `row`, which differ from it only in what is not known at `t`."""
    asking, there = is_asking(oracle, source, row, t), source.is_there(row, View(t))
    known = {column for column in row if there and source.is_readable(column, row, View(t))}
    known |= {column for column in row if asking and source.written_at(column, row) <= t}
    changes, copies, later = [column for column in CELLS if column not in known], 1, ["done", "paid", "until"]
    if source in oracle.table.sources and "period" not in oracle.fields:  # Its rows stay the decisions that they were.
        labelled = row["paid"] is not None or "columns" not in source.fields
        changes = [column for column in changes if column in VALUES or (column == "y" and labelled)]
    elif not there:
        copies, later = random.choice([0, 1, 2]), [*later, "t", "seen"]
    later = [c for c in later if c not in known and row[c] is not None and source.instant(c, row, early=True) > t]
    for number in range(copies):
        cells = {column: random.choice(CELLS[column][1]) for column in changes}
        yield row | cells | {column: row[column] + 48 * HOUR for column in later} | {"u": row["u"] + 1_000 * number}


def leak(case, engine, random, folder=None):
    """Changing anything that is not yet known changes no feature."""
    case, oracle, t = one_time(case, random)
    tables = {
        name: Table(source.types, [new for row in source.rows for new in other_futures(oracle, source, row, t, random)])
        for name, source in oracle.sources.items()
    }
    before, after = built(case, engine, folder), built(case | {"tables": tables}, engine, folder)
    wrong = differences(features_at(after, t), features_at(before, t))
    return ("the future changed a feature", (t, wrong, tables)) if wrong else None


def cut_back(source, row, t, asking):
    """A row as its owner held it at `t`. A clock stays if it has made a column readable."""
    there = source.is_there(row, View(t))
    readable = [name for name in row if there and source.is_readable(name, row, View(t))]
    readable += [name for name in row if asking and source.written_at(name, row) <= t]
    clocks = names_in(" ".join(at for name in readable for at, _ in source.clocks[name]), row)
    return {name: row[name] if name in readable + clocks else None for name in row} if readable else None


def skew(case, engine, random):
    """Scoring on only what was known gives the training row."""
    case, oracle, t = one_time(case, random)
    made = oracle.fields["source"] not in oracle.sources
    tables = {}
    for name, source in oracle.sources.items():
        requests = (
            source.requests() if made and source in oracle.table.sources and "period" not in oracle.fields else []
        )
        rows = [cut_back(source, row, t, row in requests) for row in source.rows]
        tables[name] = Table(source.types, [row for row in rows if row])
    if "period" in oracle.fields:
        options = {"at": Table({"t": "ns_utc" if is_zoned(case) else "ns"}, [{"t": t}]).to_arrow()["t"][0].as_py()}
    elif made and {"Rollup", "Union"} & {table["kind"] for table in case["made"].values()}:
        options = {}
    else:
        asked = [decision.row.cells for decision in oracle.decisions if decision.t == t]
        options = {"decisions": Table(oracle.table.sources[0].types, asked).to_arrow()}
    trained, scored = built(case, engine), built(case | {"tables": tables}, engine, **options)
    wrong = differences(features_at(scored, t), features_at(trained, t))
    return ("scoring differs from training", (t, wrong)) if wrong else None


def is_zoned(case):
    return "timezone" in case["sources"]["d"] or case["tables"]["d"].types["t"].endswith("utc")


def dependence_on_order(case, engine, random):
    """The order of a source's rows changes nothing, unless they are the decisions."""
    shuffled = copy.deepcopy(case)
    for name, table in shuffled["tables"].items():
        if name not in DECIDING or "period" in case["decisions"]:
            random.shuffle(table.rows)
    wrong = differences(built(shuffled, engine), built(case, engine))
    return ("the order of rows matters", wrong) if wrong else None
