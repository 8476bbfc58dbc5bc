"""Which rows a split takes, and which clock it believes."""

import pytest
from cards import payments, spec_of

import pitjoin as pj


def test_known_after_cannot_bring_a_built_label_forward():
    built = pj.build(spec_of(payments(100), label="loss > 50"))
    table = built.to_pandas()
    [(train, test)] = pj.TimeSplit(built, 1, known_after="1d").split(table)
    assert table.label_known_at[train].max() < table.decision_time[test].min()


def test_a_split_does_not_guess_between_index_and_position():
    rows = payments(100).sample(frac=1, random_state=0).reset_index(drop=True)
    options = {"time": "t", "known_after": "0s"}
    split = pj.TimeSplit(rows.sort_values("t"), 1, **options)
    with pytest.raises(pj.PitjoinError, match="cannot be matched"):
        split.split(rows[["amount"]] * 2, rows.loss)
    [(train, test)] = split.split(rows[["amount"]], rows.loss)
    assert rows.t[train].max() < rows.t[test].min()
    for given in (rows, rows.sort_values("t", ignore_index=True)):
        [(train, test)] = pj.TimeSplit(rows.sort_values("t"), 1, label="loss", **options).split(given, given.loss)
        assert given.t[train].max() < given.t[test].min()
