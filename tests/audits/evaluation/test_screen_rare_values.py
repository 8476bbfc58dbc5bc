"""Rare labels and extreme values, where a leak could pass or a sound column be blamed."""

import numpy as np
import pandas as pd
import pytest
from cards import payments

import pitjoin as pj

pytestmark = pytest.mark.slow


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
