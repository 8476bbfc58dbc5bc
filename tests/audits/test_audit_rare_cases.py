"""Rare labels, rounded copies and mixed-up rows: where a leak could pass, or sound work be blamed."""

import numpy as np
import pandas as pd
import pytest

import pitjoin as pj


def payments(rows, seed=0):
    rng = np.random.default_rng(seed)
    times = pd.date_range("2024-01-01 09:13", periods=rows, freq="7h")
    columns = {"id": range(rows), "card": rng.choice(list("abcdefgh"), rows), "t": times}
    return pd.DataFrame(columns | {"amount": rng.gamma(2, 30, rows).round(2), "loss": rng.gamma(2, 30, rows)})


def spec_of(data, *features, label=None):
    """Features are given as functions of the source. `loss` is written five days after its row."""
    clocks = {"with_row": ["card", "amount"], "columns": {"loss": pj.Written(lag="5d")}}
    source = pj.Source(name="p", data=data, event_time="t", lag="0s", **clocks)
    return pj.FeatureSet(
        name="payments",
        decisions=pj.Decisions(source=source, horizon="1d", keep=["id"]),
        allowed_sources=["p"],
        features=[pj.Column(name="amount"), *(make(source) for make in features)],
        label=label and pj.Label(name="y", value=label),
    )


def window(name, aggregate, value="amount", **fields):
    return lambda source: pj.Window(
        name=name, source=source, by="card", value=value, aggregate=aggregate, window="30d", **fields
    )


def test_the_model_can_learn_a_rare_label():
    table = payments(1500)[["amount"]].assign(flag=np.arange(1500) % 40 == 0)
    screen = pj.screen(table.assign(y=table.flag), label="y")
    assert screen.validation["random"].value > 0.99


def test_one_stray_label_leaves_the_rest_as_classes():
    labels = np.append(np.random.default_rng(0).integers(0, 4, 999), 4)
    screen = pj.screen(pd.DataFrame({"y": labels, "leak": np.where(labels == 2, 1, np.nan)}), label="y")
    assert (screen.metric, list(screen.suspects)) == ("mean one-against-rest AUC", ["leak"])


def test_infinities_keep_their_order():
    labels = np.arange(200) % 2
    table = pd.DataFrame({"y": labels, "ratio": np.where(labels, np.inf, -np.inf)})
    assert pj.screen(table, label="y").columns["ratio"].score == 1


def test_ids_are_not_held_to_the_floor_of_one_sparse_flag():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"id": rng.permutation(200), "y": rng.integers(0, 2, 200), "flag": rng.random(200) < 0.03})
        assert not pj.screen(table, label="y", ids="id").findings


def leaky(data):
    spec = spec_of(data, window("mean", "mean"))
    return spec, pj.build(spec).to_pandas(), data.groupby("card").amount.transform("mean")


def test_ignoring_a_column_does_not_hide_the_feature_of_that_name():
    spec, table, leak = leaky(payments(300))
    audit = pj.audit(table.assign(avg=leak, mean="unrelated"), spec, columns={"mean": "avg"}, ignore=["mean"])
    assert {name: column.verdict for name, column in audit.columns.items()} == {"amount": "verified", "avg": "leak"}


@pytest.mark.parametrize("places", [2, 12])
@pytest.mark.parametrize("stored", ["float32", "float64"])
def test_a_leak_is_named_after_a_trip_through_32_bits(places, stored):
    spec, table, leak = leaky(payments(300))
    column = leak.round(places).astype("float32").astype(stored)
    assert pj.audit(table.assign(mean=column), spec).columns["mean"].verdict == "leak"


def test_lists_of_floats_are_held_to_the_tolerance_of_their_type():
    spec = spec_of(payments(100), window("recent", "last3"))
    table = pj.build(spec).to_pandas()
    narrow = [None if items is None else items.astype("float32") for items in table.recent]
    assert pj.audit(table.assign(recent=narrow), spec).ok
    for wrong in (narrow[50][:2], narrow[50] + np.float32(0.01), None):
        audit = pj.audit(table.assign(recent=[*narrow[:50], wrong, *narrow[51:]]), spec)
        assert audit.columns["recent"].gap.rows == 1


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


def test_known_after_cannot_bring_a_built_label_forward():
    built = pj.build(spec_of(payments(100), label="loss > 50"))
    table = built.to_pandas()
    [(train, test)] = pj.TimeSplit(built, 1, known_after="1d").split(table)
    assert table.label_known_at[train].max() < table.decision_time[test].min()


def test_a_split_does_not_guess_between_index_and_position():
    rows = payments(100).sample(frac=1, random_state=0).reset_index(drop=True)
    options = {"time": "t", "known_after": "0s"}
    with pytest.raises(pj.PitjoinError, match="cannot be matched"):
        pj.TimeSplit(rows.sort_values("t"), 1, **options).split(rows[["amount"]], rows.loss)
    for given in (rows, rows.sort_values("t", ignore_index=True)):
        [(train, test)] = pj.TimeSplit(rows.sort_values("t"), 1, label="loss", **options).split(given, given.loss)
        assert given.t[train].max() < given.t[test].min()


def test_an_infinite_default_survives_json(tmp_path):
    payments(5).to_parquet(tmp_path / "p.parquet")
    spec = spec_of(tmp_path / "p.parquet", window("age", "since_last", default=float("inf")))
    again = pj.FeatureSet.model_validate_json(spec.model_dump_json())
    assert pj.build(again, tmp_path / "t.parquet").to_arrow()["age"][0].as_py() == float("inf")


def test_explain_does_not_round_an_id():
    spec = spec_of(payments(9))
    assert pj.explain(spec, "amount", row={"id": 3.0}).value == payments(9).amount[3]
    with pytest.raises(pj.PitjoinError, match="no rows have"):
        pj.explain(spec, "amount", row={"id": 3.5})
