import pickle
import sqlite3
from contextlib import closing

import pandas as pd
import polars as pl
import pytest
import shop
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import pitjoin as pj

ORDERS = shop.orders(400)
REQUESTS = ORDERS[["customer", "ordered_at", "amount"]]
MEAN = pj.TargetMean(name="habit", by="customer")


def test_any_rows_in_any_order_get_their_training_features_and_keep_their_index():
    spec = shop.spec(ORDERS, MEAN, pj.Derived(name="unseen", value="amount", hidden=True))
    rows = REQUESTS.sample(100, replace=True, random_state=0)
    transformer = pj.FeatureTransformer(spec)
    pd.testing.assert_frame_equal(transformer.fit_transform(rows), pj.build(spec).xy()[0].loc[rows.index])
    assert transformer.get_feature_names_out().tolist() == ["amount", "spent", "habit"]


@pytest.mark.slow
def test_a_pipeline_cross_validates_and_predicts_after_pickling():
    spec = shop.spec(ORDERS)
    pipeline = make_pipeline(pj.FeatureTransformer(spec), SimpleImputer(), LogisticRegression())
    split = pj.TimeSplit(pj.build(spec), 2)
    assert min(cross_val_score(pipeline, REQUESTS, ORDERS.returned, cv=split, scoring="roc_auc")) > 0.75
    restored = pickle.loads(pickle.dumps(pipeline.fit(REQUESTS, ORDERS.returned)))
    assert restored.predict_proba(REQUESTS.tail(1)) == pytest.approx(pipeline.predict_proba(REQUESTS)[-1:])
    assert restored[:-1].get_feature_names_out().tolist() == ["amount", "spent"]


def test_a_clone_shares_the_spec_and_has_its_own_output_setting():
    original = pj.FeatureTransformer(shop.spec(ORDERS)).set_output(transform="polars")
    twin = clone(original)
    assert twin.spec is original.spec
    as_polars = twin.transform(pl.from_pandas(REQUESTS))
    pd.testing.assert_frame_equal(as_polars.to_pandas(), twin.set_output(transform="pandas").transform(REQUESTS))
    assert isinstance(original.transform(REQUESTS), pl.DataFrame)


def test_no_row_is_ever_dropped_in_silence():
    assert len(pj.FeatureTransformer(shop.spec(ORDERS, where="amount > 40")).transform(REQUESTS)) == 400
    with pytest.raises(pj.PitjoinError, match="of the 400 rows are decisions"):
        pj.FeatureTransformer(shop.spec(ORDERS, MEAN, where="amount > 40")).transform(REQUESTS)


def test_a_leaky_spec_cannot_be_fitted():
    with pytest.raises(pj.PitjoinError, match="label-as-feature"):
        pj.FeatureTransformer(shop.spec(ORDERS, pj.Column(name="peek", value="returned"))).fit(ORDERS)


@pytest.mark.parametrize(("rows", "words"), [(REQUESTS.to_numpy(), "named"), (REQUESTS[["ordered_at"]], "`customer`")])
def test_rows_that_lack_their_fields_are_refused(rows, words):
    with pytest.raises(pj.PitjoinError, match=words):
        pj.FeatureTransformer(shop.spec(ORDERS)).transform(rows)


@pytest.mark.slow
def test_small_calls_come_to_need_no_build_until_a_file_changes(tmp_path, monkeypatch):
    ORDERS.to_parquet(path := tmp_path / "orders.parquet")
    transformer, rows = pj.FeatureTransformer(shop.spec(path, MEAN)), REQUESTS.tail(5)
    first, *_ = (transformer.transform(rows) for _ in range(3))
    with monkeypatch.context() as patch:
        patch.setattr("pitjoin.audits.evaluation.scoring_rows.build", None)
        pd.testing.assert_frame_equal(transformer.transform(rows), first)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(transformer)).transform(rows), first)
    assert transformer.transform(REQUESTS.head(1)).amount.tolist() == [ORDERS.amount[0]]
    ORDERS.assign(amount=ORDERS.amount * 2).to_parquet(path)
    assert transformer.transform(rows).spent.tolist() == pytest.approx((first.spent * 2).tolist(), nan_ok=True)


@pytest.mark.slow
def test_small_calls_see_what_a_database_has_only_in_its_journal(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "shop.sqlite", autocommit=True)) as database:
        ORDERS.to_sql("orders", database, index=False)
        database.execute("PRAGMA journal_mode = WAL")
        transformer, rows = pj.FeatureTransformer(shop.spec(path, MEAN)), REQUESTS.tail(5)
        first, *_ = (transformer.transform(rows) for _ in range(3))
        database.execute("UPDATE orders SET amount = 2 * amount")
        assert transformer.transform(rows).spent.tolist() == pytest.approx((first.spent * 2).tolist(), nan_ok=True)
