"""The time rule on random cases: against the oracle, and by what must make no difference."""

import copy
import os
import subprocess
import sys
from pathlib import Path
from pprint import pformat

import pytest
from agreement import UNPREDICTED, fault
from cases import ENGINES, HOUR, Table, differences, error_codes, feature_set, plain
from hypothesis import given, reject
from hypothesis import strategies as st
from oracle import Oracle, names_in
from strategies import CELLS, cases, examples, smallest

import pitjoin as pj

engines = st.sampled_from(["sql", "sweep"])
randoms = st.randoms(use_true_random=True)
requests = cases.filter(lambda case: "period" not in case["decisions"] and Oracle(case).rows)


def built(case, engine, **options):
    try:
        return plain(pj.build(feature_set(case), engine=engine, **options).to_arrow())
    except pj.PitjoinError as refusal:
        if error_codes(refusal.findings) - UNPREDICTED - {"ambiguous-tie"}:
            raise
        reject()


def features_at(columns, t):
    rows = [row for row, time in enumerate(columns["decision_time"]) if time == t]
    return {name: [cells[row] for row in rows] for name, cells in columns.items() if not name.startswith("label")}


def with_every_row(case):
    if "label" in case:
        case["label"].pop("drop_unknown", None)
    return case


def cut_back(source, t):
    """The rows of a source as its owner held them at `t`. A clock stays if it has made a column readable."""
    rows = []
    for row in source.rows:
        if source.is_there(row, t, source.lag):
            readable = [name for name in row if source.before(source.written_at(name, row, source.lag), t)]
            clocks = " ".join(at for name in readable for at, _ in source.clocks[name])
            rows.append({name: row[name] if name in readable + names_in(clocks, row) else None for name in row})
    return rows


@examples(40)
@given(case=cases)
def test_every_engine_agrees_with_the_oracle(case, tmp_path):
    if found := fault(case, ENGINES, tmp_path):
        case = smallest(case, lambda smaller: (fault(smaller, ENGINES, tmp_path) or [None])[0] == found[0])
        pytest.fail(pformat([fault(case, ENGINES, tmp_path), case], width=160, compact=True))


@examples(15)
@given(case=requests.map(with_every_row), engine=engines, random=randoms)
def test_what_is_not_yet_known_changes_no_feature(case, engine, random):
    oracle, changed = Oracle(case), copy.deepcopy(case)
    _, t = random.choice(oracle.asked)
    for name, source in oracle.sources.items():
        rows = []
        for row in source.rows:
            if name == "d" and any(row is asked and time == t for asked, time in oracle.asked):
                rows.append(row)
                continue
            there = source.is_there(row, t, source.lag)
            unknown = [c for c in CELLS if not (there and source.before(source.written_at(c, row, source.lag), t))]
            if name == "d":  # Its other rows stay the decisions that they were.
                dated = ["y"] * (row["paid"] is not None or "columns" not in source.fields)
                unknown = [column for column in unknown if column in ("i", "x", "m", "s", "b", *dated)]
            if source.clocks["paid"] and row["paid"] is not None and source.instant("paid", row, True) > t:
                row = row | {"paid": row["paid"] + 48 * HOUR}
            copies = 1 if there or name == "d" else random.choice([0, 1, 2])
            for number in range(copies):
                rows.append(row | {c: random.choice(CELLS[c][1]) for c in unknown} | {"u": row["u"] + 100 * number})
        changed["tables"][name].rows = rows
    assert not differences(features_at(built(changed, engine), t), features_at(built(case, engine), t))


@examples(10)
@given(case=cases, engine=engines, random=randoms)
def test_the_order_of_source_rows_changes_nothing(case, engine, random):
    shuffled = copy.deepcopy(case)
    for name, table in shuffled["tables"].items():
        if name != "d" or "period" in case["decisions"]:
            random.shuffle(table.rows)
    assert not differences(built(shuffled, engine), built(case, engine))


@examples(15)
@given(case=requests.map(with_every_row), engine=engines, random=randoms)
def test_scoring_on_what_was_known_gives_the_training_row(case, engine, random):
    oracle = Oracle(case)
    _, t = random.choice(oracle.asked)
    asked = [oracle.table.as_request(row, t) for row, time in oracle.asked if time == t]
    tables = {name: Table(source.types, cut_back(source, t)) for name, source in oracle.sources.items()}
    scored = built(case | {"tables": tables}, engine, decisions=Table(oracle.table.types, asked).to_arrow())
    assert not differences(features_at(scored, t), features_at(built(case, engine), t))


def test_the_machines_time_zone_changes_nothing():
    script = (
        "import random, agreement, cases, strategies\n"
        "draws = [strategies.Draw(random.Random(seed)) for seed in range(30)]\n"
        "chosen = [draw.case for draw in draws if draw.zoned][:4] + [draws[0].case, draws[1].case]\n"
        "chosen.append(cases.CASES['a_dated_row_waits_for_midnight'])\n"
        "print([agreement.fault(case, ['sql', 'sweep']) for case in chosen])"
    )
    environment = os.environ | {"TZ": "Pacific/Kiritimati"}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True
    )
    assert result.stdout.strip() == str([None] * 7), result.stderr
