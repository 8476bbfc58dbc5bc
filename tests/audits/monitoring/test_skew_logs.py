"""Served logs whose times or types are a little off."""

import pandas as pd
import pytest
from cards import leaky, payments, spec_of, window

import pitjoin as pj

pytestmark = pytest.mark.slow


def test_skew_says_when_no_row_of_a_column_could_be_compared():
    data = payments(600)
    spec, table, _ = leaky(data)
    log = table.assign(card=data.card, decision_time=table.decision_time - pd.Timedelta("1ms")).tail(200)
    assert [(f.code, f.feature) for f in pj.skew(log, spec).findings] == [("not-compared", "amount")]


def test_skew_passes_a_log_with_32_bit_inputs_and_timedeltas():
    data = payments(300)
    derived = {"ratio": "amount / mean", "gap": "decision_time - seen"}
    makers = [lambda _, name=name: pj.Derived(name=name, value=derived[name]) for name in derived]
    spec = spec_of(data, window("mean", "mean"), window("seen", "max", "t"), *makers)
    log = pj.build(spec).to_pandas().assign(card=data.card).astype({"amount": "float32"})
    assert not pj.skew(log.assign(gap=log.decision_time - log.seen), spec).findings
