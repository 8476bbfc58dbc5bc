import pickle
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
import shop
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFECV
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LassoCV, LogisticRegression, LogisticRegressionCV, RidgeCV
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pitjoin as pj

MODEL = make_pipeline(SimpleImputer(), LogisticRegression())


@pytest.fixture(scope="module")
def built():
    return pj.build(shop.spec(shop.orders(), observed_until="2024-04-05"))


def days(*numbers):
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(numbers, unit="D")


def folds(table, **options):
    return [(train.tolist(), test.tolist()) for train, test in pj.TimeSplit(table, time="t", **options).split(table)]


def code(call):
    with pytest.raises(pj.PitjoinError) as refusal:
        call()
    return refusal.value.findings[0].code


def test_a_label_known_at_the_cut_itself_is_purged():
    table = pd.DataFrame({"t": days(0, 1, 2, 3, 4), "known": days(1, 3, 9, 4, 5)})
    assert folds(table, known_at="known", at="2024-01-04") == [([0], [3, 4])]


def test_a_date_is_known_only_at_the_end_of_its_day():
    table = pd.DataFrame({"t": days(0, 1, 2.5), "known": [date(2024, 1, 2), date(2024, 1, 3), date(2024, 1, 4)]})
    assert folds(table, known_at="known", at="2024-01-03T12:00:00") == [([0], [2])]


def test_a_cut_before_any_label_is_known_is_passed_over():
    table = pd.DataFrame({"t": days(0, 1, 2, 3)})
    assert folds(table, n_splits=3, known_after="1d") == [([0], [2]), ([0, 1], [3])]


@pytest.mark.slow
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(3, 9), st.integers(0, 3)), min_size=3, max_size=25), st.integers(0, 2))
def test_folds_hold_exactly_the_rows_that_the_rule_allows(rows, gap):
    rows = [*rows, (0, 0), (10, 0)]
    table = pd.DataFrame({"t": days(*(t for t, _ in rows)), "known": days(*(t + wait for t, wait in rows))})
    tested = []
    for train, test in folds(table, n_splits=3, known_at="known", gap=f"{gap}d"):
        times = {rows[row][0] for row in test}
        assert train == [row for row, (t, wait) in enumerate(rows) if t + wait < min(times) - gap]
        assert test == [row for row, (t, _) in enumerate(rows) if min(times) <= t <= max(times)]
        tested += test
    assert len(tested) == len(set(tested))
    assert len(rows) - 1 in tested


@pytest.mark.slow
def test_it_drives_cross_validation_and_a_search_that_can_be_saved(built):
    X, y = built.xy()
    split = pj.TimeSplit(built, 3)
    assert y.isna().any()
    assert min(cross_val_score(MODEL, X, y, cv=split, scoring="roc_auc")) > 0.75
    search = GridSearchCV(MODEL, {"logisticregression__alpha": [10, 1]}, cv=split).fit(X[y.notna()], y.dropna())
    assert pickle.loads(pickle.dumps(search)).n_splits_ == 3
    assert min(cross_val_score(search, X, y, cv=split, scoring="roc_auc", error_score="raise")) > 0.75


def test_rows_are_followed_through_a_shuffle_and_a_filter_by_their_index(built):
    table, X = built.to_pandas(), built.xy()[0].sample(500, random_state=0)
    for train, test in pj.TimeSplit(built).split(X):
        assert table.label_known_at[X.index[train]].max() < table.decision_time[X.index[test]].min()


def test_rows_that_have_lost_their_place_are_refused(built):
    X, y = (part.sample(frac=1, random_state=0).reset_index(drop=True) for part in built.xy())
    for rows in ((X, y), (X[:500], y[:500]), (X.to_numpy()[:500], None)):
        with pytest.raises(pj.PitjoinError, match="cannot be matched"):
            pj.TimeSplit(built).split(*rows)


def labelled(built):
    X, y = built.xy()
    return X[y.notna()], y.dropna()


@pytest.mark.slow
def test_groups_reach_it_through_metadata_routing(built):
    X, y = labelled(built)
    customers, split = built.to_pandas().customer[X.index].to_numpy(), pj.TimeSplit(built, 2)
    with config_context(enable_metadata_routing=True):
        folds = cross_validate(MODEL, X, y, cv=split, params={"groups": customers}, return_indices=True)["indices"]
        search = GridSearchCV(MODEL, {"logisticregression__alpha": [1]}, cv=split)
        assert search.fit(X, y, groups=customers).n_splits_ == search.fit(X, y).n_splits_ == 2
    for train, test in zip(folds["train"], folds["test"], strict=True):
        assert not set(customers[train]) & set(customers[test])


@pytest.mark.slow
@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray, lambda X: X[["spent", "amount"]].assign(other=1)])
def test_a_permutation_test_shuffles_the_labels_and_keeps_the_folds(built, form):
    X, y = labelled(built)
    split = pj.TimeSplit(built, 2)
    score, shuffled, _ = permutation_test_score(MODEL, form(X), y, cv=split, n_permutations=3, scoring="roc_auc")
    assert score > 0.75 > 0.65 > shuffled.max()
    np.testing.assert_equal(list(split.split(form(X), y.to_numpy()[::-1])), list(split.split()))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "nested",
    [
        lambda cv: LogisticRegressionCV(Cs=2, cv=cv),
        lambda cv: LassoCV(alphas=[0.01, 0.1], cv=cv),
        lambda cv: RidgeCV(cv=cv),
        lambda cv: RFECV(LogisticRegression(), cv=cv),
        lambda cv: CalibratedClassifierCV(LogisticRegression(), cv=cv),
    ],
)
def test_an_estimator_with_its_own_cv_can_be_nested_after_steps_that_drop_the_index(built, nested):
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), nested(pj.TimeSplit(built, 2)))
    scores = cross_val_score(pipeline, *built.xy(), cv=pj.TimeSplit(built, 3, gap="2d"), error_score="raise")
    assert len(scores) == 3 and scores.min() > 0.2


@pytest.mark.parametrize("options", [{}, {"group": "customer"}])
def test_nested_folds_of_a_bare_array_are_those_of_its_rows(options):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"t": days(*random.permutation(300)), "y": random.choice(["no", "yes"], 300)})
    table = table.assign(known=table.t + pd.to_timedelta(random.integers(0, 30, 300), "D"), customer=table.index % 20)
    split = pj.TimeSplit(table, 2, time="t", known_at="known", label="y", **options)
    train, _ = next(split.split())
    encoded = (table.y[train] == "yes").to_numpy(int)
    np.testing.assert_equal(list(split.split(np.zeros((len(train), 1)), encoded)), list(split.split(table.iloc[train])))
    with pytest.raises(pj.PitjoinError, match="search with GridSearchCV instead"):
        split.split(np.zeros((len(train), 1)), encoded[::-1])


def test_dates_beside_zoned_times_are_local_days():
    times = pd.to_datetime(["2024-01-01 12:00", "2024-01-01 13:00", "2024-01-02 21:00", "2024-01-03 01:00"])
    known = [date(2024, 1, 1), date(2024, 1, 2), date(2024, 1, 5), date(9999, 12, 31)]
    table = pd.DataFrame({"t": times.tz_localize("America/New_York"), "known": known})
    local = {"known_at": "known", "timezone": "America/New_York"}
    assert folds(table, at="2024-01-03", **local) == [([0, 1], [3])]
    assert folds(table, at="2024-01-02T21:00:00-05:00", **local) == [([0], [2, 3])]
    assert folds(table, at="2024-01-02T21:00:00-05:00", known_at="known") == [([0], [2, 3])]


@pytest.mark.parametrize(
    ("gap", "cut", "last_trained"),
    [
        ("1mo", "2024-03-31T12:00-04:00", "2024-02-29 11:00"),
        ("1d", "2024-03-10T12:00-04:00", "2024-03-09 11:00"),
        ("24h", "2024-03-10T12:00-04:00", "2024-03-09 10:00"),
        ("5bd", "2024-03-12T12:00-04:00", "2024-03-05 11:00"),
        ("1bd", "2024-03-16T10:00-04:00", "2024-03-14 23:00"),
    ],
)
def test_a_gap_counts_on_the_local_calendar(gap, cut, last_trained):
    table = pd.DataFrame({"t": pd.date_range("2024-02-01", "2024-04-05", freq="h", tz="America/New_York")})
    ((train, _),) = folds(table, at=cut, gap=gap, known_after="0s", timezone="America/New_York")
    assert table.t[train[-1]] == pd.Timestamp(last_trained, tz="America/New_York")


def test_labels_known_after_a_month_wait_for_the_calendar_month():
    times = pd.to_datetime(["2024-01-30 23:00", "2024-01-31 01:00", "2024-02-01 00:00", "2024-03-05 00:00"])
    assert folds(pd.DataFrame({"t": times}), at="2024-02-29T12:00", known_after="1mo") == [([1], [3])]


def test_business_days_leave_out_the_decision_sources_holidays():
    spec = shop.spec(shop.orders(300), known_after="0s")
    source = spec.decisions.source.model_copy(update={"holidays": (date(2024, 1, 15),)})
    decisions = spec.decisions.model_copy(update={"source": source})
    built = pj.build(spec.model_copy(update={"decisions": decisions, "features": spec.features[:1]}))
    train, _ = next(pj.TimeSplit(built, at="2024-01-16T09:00", gap="1bd").split())
    assert built.to_pandas().decision_time[train[-1]] == datetime(2024, 1, 12, 8)


@pytest.mark.parametrize("made", [lambda orders: orders, lambda orders: pj.Union(name="all", sources=[orders])])
def test_a_built_table_is_cut_at_its_own_midnight(made):
    spec = shop.spec(shop.orders(300), timezone="Asia/Tokyo")
    decisions = pj.Decisions(source=made(spec.decisions.source), horizon="1h")
    built = pj.build(spec.model_copy(update={"decisions": decisions}))
    _, test = next(pj.TimeSplit(built, at="2024-01-20").split())
    assert built.to_pandas().decision_time[test[0]] == pd.Timestamp("2024-01-20", tz="Asia/Tokyo")


def test_no_entity_is_on_both_sides_even_when_all_of_them_return(built):
    customers = built.to_pandas().customer
    named = list(pj.TimeSplit(built, group="customer").split())
    for train, test in named:
        assert not set(customers[train]) & set(customers[test])
        assert customers[train].nunique() > 20
    X = built.xy()[0]
    passed = pj.TimeSplit(built).split(X, groups=customers)
    assert [len(train) for train, _ in passed] == [len(train) for train, _ in named]


def test_a_label_with_no_known_time_is_refused():
    table = pd.DataFrame({"t": days(0, 1, 2), "y": [1, 0, None], "known": days(0, None, None)})
    untimed = pj.build(shop.spec(shop.orders(50), known_after=None))
    assert code(lambda: pj.TimeSplit(untimed)) == "missing-lag"
    assert code(lambda: folds(table)) == "missing-lag"
    assert code(lambda: folds(table, label="y", known_at="known")) == "missing-lag"
    assert pj.TimeSplit(untimed, known_after="0s").get_n_splits() == 5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gap": "1 fortnight"}, "`gap`: .* not a duration"),
        ({"timezone": "Mars"}, "not a time zone"),
        ({"gap": "900d"}, "leaves 0 rows to train on"),
        ({"at": "2030-01-01"}, "and 0 to test"),
        ({"at": "soon"}, "`at`"),
        ({"at": []}, "`at`"),
        ({"at": "2024-03-01T00:00:00Z"}, "mixed-time-zones"),
        ({"test_size": 0.5}, "test_size"),
        ({"group": "custmer"}, "did you mean `customer`"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(built, options, words):
    with pytest.raises(pj.PitjoinError, match=words):
        pj.TimeSplit(built, **options).split()


def test_the_files_are_the_last_fold_with_true_manifests(built, tmp_path):
    split = pj.TimeSplit(built, at="2024-03-01")
    files = split.write(tmp_path / "train.parquet", tmp_path / "test.parquet")
    assert (files.cut, files.train_rows, files.purged) == (datetime(2024, 3, 1), 55 * 12, 5 * 12)
    assert files.train_rows + files.purged + files.test_rows + files.unlabelled == 1_200
    for path, rows in zip((files.train, files.test), next(split.split()), strict=True):
        side, expected = pj.load(path), built.to_arrow().take(rows)
        assert side.to_arrow().equals(expected)
        assert side.manifest["rows"] == len(rows)
        assert [c["filled"] for c in side.manifest["columns"]] == [len(c) - c.null_count for c in expected.columns]


def test_writing_never_replaces_the_table_or_leaves_one_side(tmp_path):
    path, other = tmp_path / "table.parquet", tmp_path / "other.parquet"
    split = pj.TimeSplit(pj.build(shop.spec(shop.orders(300)), path))
    before = path.read_bytes()
    for outputs in ((other, path), (other, other), (other, tmp_path / "test.csv"), (other, tmp_path / "no" / "t")):
        assert code(lambda outputs=outputs: split.write(*outputs)) == "unusable-input"
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_screen_takes_the_label_ids_and_clocks_from_the_manifest(built):
    screened = pj.screen(built, estimator=LogisticRegression())
    assert list(screened.columns) == ["amount", "spent"]
    assert list(screened.ids) == ["order_id", "customer", "decision_time", "(row order)"]
    assert list(screened.validation) == ["random", "time-ordered", "grouped"]
    assert np.ptp([score.value for score in screened.validation.values()]) < 0.05
