"""The time rule on random cases: against the oracle, and by what must make no difference."""

import os
import subprocess
import sys
from pathlib import Path
from pprint import pformat
from random import Random

import pytest
from agreement import Refused, dependence_on_order, disagreement, leak, skew
from cases import ENGINES
from hypothesis import given, reject
from hypothesis import strategies as st
from strategies import cases, examples, smallest

pytestmark = pytest.mark.slow
engines = st.sampled_from(["sql", "sweep"])
seeds = st.integers(0, 2**32)


def assert_holds(case, check):
    """Fails with the smallest case that goes wrong in the same way. A case that is refused does not count."""
    try:
        found = check(case)
    except Refused:
        reject()
    if found:
        case = smallest(case, lambda smaller: (check(smaller) or [None])[0] == found[0])
        pytest.fail(pformat([check(case), case], width=160, compact=True))


@pytest.mark.parametrize("made", [False, True], ids=["sources", "made tables"])
@examples(15)
@given(data=st.data())
def test_every_engine_agrees_with_the_oracle(made, data, tmp_path):
    assert_holds(data.draw(cases(made)), lambda case: disagreement(case, ENGINES, tmp_path))


@examples(15)
@given(case=cases(), engine=st.sampled_from(ENGINES), seed=seeds)
def test_what_is_not_yet_known_changes_no_feature(case, engine, seed, tmp_path):
    assert_holds(case, lambda case: leak(case, engine, Random(seed), tmp_path))


@examples(15)
@given(case=cases(), engine=engines, seed=seeds)
def test_scoring_on_what_was_known_gives_the_training_row(case, engine, seed):
    assert_holds(case, lambda case: skew(case, engine, Random(seed)))


@examples(6)
@given(case=cases(), engine=engines, seed=seeds)
def test_the_order_of_source_rows_changes_nothing(case, engine, seed):
    assert_holds(case, lambda case: dependence_on_order(case, engine, Random(seed)))


def test_the_machines_time_zone_changes_nothing():
    names = [
        "a_dated_row_waits_for_midnight",
        "a_date_ends_at_midnight_in_its_own_zone",
        "a_period_starts_where_the_looked_up_source_is",
        "calendar_functions_use_the_zone_of_their_table",
        "a_schedule_keeps_its_hour_when_the_clocks_change",
        "a_naive_clock_never_changes",
    ]
    script = (
        "from agreement import disagreement; from cases import CASES\n"
        f"print([disagreement(CASES[name], ['sql', 'sweep']) for name in {names}])"
    )
    environment = os.environ | {"TZ": "Pacific/Kiritimati"}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True
    )
    assert result.stdout.strip() == str([None] * len(names)), result.stderr
