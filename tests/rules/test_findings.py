"""What findings say, and the warnings. The cases in cases/refusals.toml pin when each error is raised."""

import inspect

import pytest
from cases import CASES, Table, complete, error_codes, feature_set

import pitjoin as pj

RULES = {"lag-exceeds-horizon", "missing-lag", "source-not-allowed", "after-outcome", "label-as-feature"}
RULES |= {"empty-window", "unsafe-expression", "duplicate-name", "cycle", "history-lost"}
CHECKS = {"never-known", "decided-on-future", "ambiguous-grain", "unknown-column", "key-type-mismatch"}
CHECKS |= {"mixed-time-zones", "ambiguous-tie", "missing-decision-time"}
BY_RULE = [name for name, case in CASES.items() if set(case.get("refused", CHECKS)) <= RULES]

LOANS = pj.Source(
    name="loans",
    data="no such folder/loans.parquet",
    event_time="t",
    lag="0s",
    with_row=["k", "income"],
    columns={"calls": pj.Written(lag="90d", written_by="the collections team")},
)


def spec_of(*features, source=LOANS, horizon="1d", **fields):
    decisions = pj.Decisions(source=source, horizon=horizon)
    return pj.FeatureSet(name="x", decisions=decisions, allowed_sources=["loans", "other"], features=features, **fields)


def past_calls(**fields):
    return pj.Window(
        **{"name": "past", "source": LOANS, "by": "k", "value": "calls"} | fields, aggregate="sum", window="all"
    )


def found(decisions, events, folder=None, **fields):
    feature = {"kind": "Latest", "name": "v", "source": "s", "by": "k"}
    case = complete({"tables": {"d": decisions, "s": events}, "sources": {"s": fields}, "features": [feature]})
    return pj.validate(feature_set(case, folder))


def test_every_error_code_has_a_written_case():
    assert {code for case in CASES.values() for code in case.get("refused", [])} >= RULES | CHECKS


@pytest.mark.parametrize("name", [name for name in BY_RULE if not CASES[name].get("needs_data")])
def test_rules_need_no_files(name, tmp_path):
    spec = feature_set(CASES[name], tmp_path)
    for file in tmp_path.iterdir():
        file.unlink()
    assert error_codes(pj.validate(spec, data=False).findings) == set(CASES[name]["refused"])


def test_a_sound_spec_passes_without_its_files():
    validation = pj.validate(spec_of(pj.Column(name="income")), data=False)
    assert validation.ok
    assert not validation.findings


def test_a_finding_points_at_the_line_that_declared_the_feature():
    line = inspect.currentframe().f_lineno + 1
    feature = pj.Window(name="past", source=LOANS, by="k", value="calls", aggregate="sum", window="all")
    [finding] = pj.validate(spec_of(feature), data=False).findings
    assert (finding.code, finding.severity, finding.feature) == ("lag-exceeds-horizon", "error", "past")
    assert (finding.file, finding.line) == (__file__, line)
    assert "the collections team" in str(finding)


def test_the_help_names_a_horizon_that_admits_the_feature():
    [finding] = pj.validate(spec_of(past_calls()), data=False).findings
    assert "90d" in finding.help
    assert pj.validate(spec_of(past_calls(), horizon="90d"), data=False).ok


def test_a_rejection_reaches_everything_built_on_it_with_its_path():
    spec = spec_of(
        pj.Latest(name="peer", source=LOANS, by={"k": "rate"}, value="income"),
        pj.Derived(name="rate", value="past / income"),
        past_calls(hidden=True),
        pj.Column(name="income"),
    )
    findings = {finding.feature: finding for finding in pj.validate(spec, data=False).findings}
    assert {name: finding.code for name, finding in findings.items()} == dict.fromkeys(
        ["peer", "rate", "past"], "lag-exceeds-horizon"
    )
    assert findings["peer"].path[:3] == ("peer", "rate", "past")
    assert findings["peer"].path[3].startswith("loans.calls")


def test_rules_and_checks_report_together():
    loans = LOANS.model_copy(update={"data": Table.parse("k:text t:us income:int calls:int; a 5 1 1").to_arrow()})
    other = pj.Source(name="other", data=Table.parse("k:int t:us v:int; 1 1 1").to_arrow(), event_time="t", lag="0s")
    spec = spec_of(
        past_calls(source=loans),
        pj.Derived(name="dice", value="random()"),
        pj.Latest(name="stale", source=other, by=[], value="v", lag="2h", max_age="1h"),
        pj.Latest(name="typo", source=other, by=[], value="vv"),
        pj.Latest(name="v", source=other, by="k"),
        pj.Column(name="income"),
        source=loans,
    )
    assert {
        (finding.feature, finding.code) for finding in pj.validate(spec).findings if finding.severity == "error"
    } == {
        ("past", "lag-exceeds-horizon"),
        ("dice", "unsafe-expression"),
        ("stale", "empty-window"),
        ("typo", "unknown-column"),
        ("v", "key-type-mismatch"),
    }


def test_a_second_source_over_the_same_file_cannot_shed_its_clocks():
    other = pj.Source(name="other", data="no such folder/../no such folder/loans.parquet", event_time="t", lag="0s")
    assert error_codes(pj.validate(spec_of(past_calls(source=other)), data=False).findings) == {"lag-exceeds-horizon"}


def test_a_second_source_over_the_same_file_cannot_read_the_label():
    loans, other = (pj.Source(name=name, data="a.parquet", event_time="t", lag="0s") for name in ("loans", "other"))
    spec = spec_of(past_calls(source=other), source=loans, label=pj.Label(name="y", value="calls > 0"))
    assert error_codes(pj.validate(spec, data=False).findings) == {"label-as-feature"}


def test_the_sources_lag_does_not_count_against_a_column():
    slow = pj.Source(name="loans", data="a.parquet", event_time="t", lag="30d", with_row=["income"])
    assert pj.validate(spec_of(pj.Column(name="income"), source=slow), data=False).ok


def test_the_time_that_a_label_takes_to_mature_is_not_a_lag():
    label = pj.Label(name="y", value="calls > 0", known_after="120d")
    assert pj.validate(spec_of(pj.TargetMean(name="rate", by="k"), label=label), data=False).ok


def test_an_unknown_column_comes_with_the_nearest_name():
    [finding] = found("k:text t:us; a 5", "k:text created:us v:int; a 1 1", event_time="craeted").findings
    assert finding.code == "unknown-column"
    assert "`created`" in finding.help


@pytest.mark.parametrize(
    ("where", "says"),
    [
        ("order total > 5", 'takes double quotes: "order total"'),
        ('k = "EU"', "text takes single quotes"),
        ("lowr(k) = 'eu'", "`lowr()`, which is not one of DuckDB's functions"),
    ],
)
def test_a_slip_in_an_expression_is_named(where, says):
    rows = {"k": ["EU"], "t": ["2024-01-01 09:00"], "order total": [7]}
    loans = pj.Source(name="loans", data=rows, event_time="t", lag="0s")
    count = pj.Window(name="n", source=loans, by="k", aggregate="count", window="all", where=where)
    assert says in str(pj.validate(spec_of(count, source=loans)).findings[0])


def test_a_check_gives_its_count_and_sample_rows():
    validation = found("k:text t:us; a 5; b null; c null", "k:text t:us v:int; a 1 1")
    [finding] = [finding for finding in validation.findings if finding.severity == "error"]
    assert (finding.code, finding.count, len(finding.samples)) == ("missing-decision-time", 2, 2)


@pytest.mark.parametrize(
    ("keys", "hour", "fields", "lost"),
    [(100, 9, {}, True), (99, 9, {}, False), (100, 4, {}, False), (100, 9, {"overwritten": False}, False)],
)
def test_one_row_a_key_with_some_dated_after_their_decision_looks_overwritten(keys, hour, fields, lost):
    decisions = "k:int t:us" + "".join(f"; {key} 5" for key in range(keys))
    state = "k:int t:us v:int" + "".join(f"; {key} {hour if key % 2 else 1} 1" for key in range(keys))
    assert error_codes(found(decisions, state, **fields).findings) == ({"history-lost"} if lost else set())


WARNINGS = {
    "source-ends-early": ("k:text t:us; a 5; a 9000", "k:text t:us v:int; a 1 1; a 2 1; a 3 1", {}),
    "no-key-matches": ("k:text t:us; a 5", "k:text t:us v:int; b 4 1", {}),
    "late-arrivals": (
        "k:text t:us; a 5",
        "k:text t:us seen:us v:int; a 1 4 1; a 2 70 1; a 4 70 1",
        {"arrival_time": "seen"},
    ),
    "unmentioned-time": ("k:text t:us; a 5", "k:text t:us closed:us v:int; a 1 4 1; a 4 7 1", {}),
    "null-time": ("k:text t:us; a 5", "k:text t:us v:int; a 4 1; a null 1", {}),
}


@pytest.mark.parametrize("code", WARNINGS)
def test_what_may_be_right_is_only_a_warning(code, tmp_path):
    decisions, events, fields = WARNINGS[code]
    validation = found(decisions, events, tmp_path, **fields)
    [finding] = validation.findings
    assert validation.ok
    assert finding.severity == "warning"
    assert finding.code == code


def test_a_deletion_needs_no_event_time_but_a_correction_does():
    fields = {"arrival_time": "seen", "record_id": "id", "deleted": "gone"}
    events = "id:int k:text t:us seen:us gone:bool v:int; 1 a 1 1 false 1; 2 a 2 2 false 1; 1 null null 2 true null"
    assert not found("k:text t:us; a 5", events, **fields).findings
    [finding] = found("k:text t:us; a 5", events + "; 1 a null 3 false 2", **fields).findings
    assert (finding.code, finding.count) == ("null-time", 1)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"per": {"way": ["web", "shpo", "post"]}}, ["way = 'shpo'"]),
        ({"where": "way = 'Web'"}, ["way = 'Web'"]),
        ({"where": "way = 'post'"}, []),
    ],
)
def test_a_filter_that_no_row_passes_is_questioned(fields, named):
    tables = {"d": "k:text t:us; a 5", "s": "k:text t:us way:text; a 1 web; a 9 post"}
    feature = {"kind": "Window", "name": "n", "source": "s", "by": "k", "aggregate": "count", "window": "all"}
    validation = pj.validate(feature_set(complete({"tables": tables, "features": [feature | fields]}), None))
    assert validation.ok
    assert [f.message.split("`")[-2] for f in validation.findings if f.code == "no-row-matches"] == named


@pytest.mark.parametrize(("midnights", "codes"), [(19, set()), (20, {"ambiguous-grain"})])
def test_one_time_of_day_does_not_show_that_many_midnights_are_not_dates(midnights, codes):
    events = "k:text t:us v:int; b 7 1" + "".join(f"; a {24 * day} 1" for day in range(midnights))
    assert error_codes(found("k:text t:us; a 60", events).findings) == codes


@pytest.mark.parametrize(("until", "codes"), [("2024-12-31", ["source-ends-early"]), ("2024-03-05", ["all-blank"])])
def test_an_outcome_that_is_observed_past_the_end_of_its_data_is_questioned(until, codes):
    events = "k:text t:us" + "".join(f"; a {hour}" for hour in range(1, 100))
    label = {"kind": "Outcome", "name": "y", "source": "s", "by": "k", "aggregate": "count", "window": "30d"}
    feature = {"kind": "Window", "name": "n", "source": "s", "by": "k", "aggregate": "count", "window": "1d"}
    case = {"tables": {"d": "k:text t:us; a 99", "s": events}, "features": [feature]}
    spec = feature_set(complete(case | {"label": label | {"observed_until": until}}), None)
    assert [finding.code for finding in pj.validate(spec).findings] == codes


def changes(rows):
    table = f"id:int t:us seen:us gone:bool; {rows}"
    source = {"arrival_time": "seen", "record_id": "id", "deleted": "gone", "with_row": ["id"]}
    case = {"tables": {"d": table}, "sources": {"d": source}, "features": [{"kind": "Column", "name": "id"}]}
    return feature_set(complete(case), None)


def test_a_first_version_that_arrived_long_after_its_decision_is_questioned():
    [finding] = pj.validate(changes("1 1 2 false; 1 1 9000 false; 2 1 9000 false")).findings
    assert (finding.code, finding.severity, finding.count) == ("late-arrivals", "warning", 1)


def test_scoring_at_a_time_leaves_out_the_records_deleted_by_then():
    spec = changes("1 1 1 false; 1 1 5 true; 2 1 1 false; 2 1 30 true; 3 1 1 false; 3 1 4 true; 3 1 6 false")
    assert pj.build(spec, at="2024-03-01T12:00").to_arrow()["id"].to_pylist() == [2, 3]


def test_a_later_timestamp_is_noticed_in_a_table_in_memory_too():
    decisions, events, _ = WARNINGS["unmentioned-time"]
    assert [finding.code for finding in found(decisions, events).findings] == ["unmentioned-time"]


def test_sound_data_draws_no_warning(tmp_path):
    events = "k:text t:us seen:us born:us v:int; a 1 2 0 1; a 3 4 0 1"
    assert not found("k:text t:us; a 5; b 5", events, tmp_path, arrival_time="seen", lag="1h").findings
