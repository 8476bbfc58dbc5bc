"""Users' names and values stay text, and their expressions reach nothing but their own source's columns."""

from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cases import ENGINES, complete, error_codes, feature_set, run

import pitjoin as pj

AWKWARD = {
    "quotes": ['a"b', "it's", '"', "''", "a\\", "`x`", 'x" AS y, "z', "'; SELECT 1; --"],
    "spaces": ["order total", " lead", "trail ", "a\nb", "a\tb", "a -- b", "/* a", "a\n  b"],
    "keywords": ["select", "from", "order", "null", "true", "current_date", "user", "rowid"],
    "scripts": ["città", "顧客", "ключ", "مفتاح", "🙂", "İ", "ß", "ǅ"],
    "holes": ["$x", "$value", "$only", "${a}", "{0}", "%s", "?", "$1"],
    "expressions": ["a+b", "a.b", "sum(x)", "1", "*", "[bold]x[/bold]", "a,b", "#1"],
    "internal": ["t", "row", "event", "opens", "closes", "key_0", "feature.x", "value_0"],
    "more internal": ["value", "arrival", "tie", "decisions", "facts", "file_row_number", "filename", "schedule"],
}


def hours(*numbers):
    return [number and datetime(2024, 3, 1) + timedelta(hours=number) for number in numbers]


def saved(columns, path):
    pq.write_table(pa.table(columns), path)
    return path


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("names", AWKWARD.values(), ids=AWKWARD)
def test_any_text_can_name_a_column_a_source_or_a_feature(names, engine, tmp_path):
    key, time, value, seen, record, done, kind, own = names
    events = {key: names[:1] * 3, time: hours(1, 1, 2), value: [1, 10, 100], seen: hours(1, 3, 2), record: [1, 1, 2]}
    events |= {done: hours(1, 3, 7), kind: [own, own, seen]}
    source = pj.Source(
        name=value,
        data=saved(events, tmp_path / 'it\'s $a "b".parquet'),
        event_time=time,
        lag="0s",
        arrival_time=seen,
        record_id=record,
        with_row=[key, kind, record],
        columns={value: pj.Written(at=done)},
    )
    rows = saved({key: names[:1] * 2, time: hours(2, 9), own: [5, 6], done: [0, 1]}, tmp_path / "d.parquet")
    decisions = pj.Source(name=key, data=rows, event_time=time, lag="0s", with_row=[key, own])
    quoted = '"' + value.replace('"', '""') + '"'
    spec = pj.FeatureSet(
        name=kind,
        decisions=pj.Decisions(source=decisions, horizon="1d", keep=[key]),
        allowed_sources=names,
        features=[
            pj.Column(name=own, description=" ".join(names)),
            pj.Latest(name=value, source=source, by=key),
            pj.Latest(name=time, source=source, by=key, value=kind),
            pj.Latest(name=record, source=source, by=[], value=kind, where="false", default=done),
            pj.Window(name=seen, source=source, by={kind: time}, aggregate=f"sum({quoted})", window="all"),
            pj.Window(name=kind, source=source, by=key, value=value, aggregate="sum", window="1d", per={kind: [own]}),
            pj.Derived(name="twice", value=f"2 * {quoted}"),
        ],
        label=pj.Label(name=done, value=done),
    )
    table = run(spec, engine)
    assert list(table.to_pydict().items()) == [
        (key, names[:1] * 2),
        ("decision_time", hours(2, 9)),
        (own, [5, 6]),
        (value, [1, 100]),
        (time, [own, seen]),
        (record, [done, done]),
        (seen, [1, 100]),
        (f"{kind}_{own}", [1, 10]),
        ("twice", [2, 200]),
        (done, [0, 1]),
    ]


def case_with(**parts):
    tables = {"d": "k:text t:us secret:int; a 5 42", "s": "k:text t:us v:int late:int; a 1 3 42"}
    sources = {"s": {"with_row": ["k", "v"], "columns": {"late": {"lag": "20h"}}} | parts.pop("source", {})}
    feature = {"kind": "Latest", "name": "x", "source": "s", "by": "k", "value": "v"} | parts.pop("feature", {})
    return feature_set(complete({"tables": tables, "sources": sources, "features": [feature]} | parts))


UNSAFE = [
    *["(SELECT 1)", "EXISTS (FROM d)", "v IN (SELECT secret FROM d)", "v = ANY (FROM d)", "ARRAY(SELECT 1)"],
    *["v FROM d", "v, v", "v; SELECT 1", "v UNION SELECT 1", "v WHERE true", "DISTINCT v", "v ORDER BY 1"],
    *["max(v)", "count(*)", "geomean(v)", "wavg(v, v)", "json_group_array(v)", "lag(v) OVER ()", "unnest([v])"],
    *["now()", "today()", "current_date", "CURRENT_TIMESTAMP", "localtime", "ago(INTERVAL 1 DAY)", "age(t)"],
    *["random()", "uuid()", "main.random()", "system.main.random()", '"RANDOM"()', "nextval('a')", "t.age()"],
    *["getenv('PITJOIN_TEST')", "current_setting('threads')", "getvariable('a')", "version()", "current_query()"],
    *["read_text('missing.txt')", "query_table('d')", "pg_get_viewdef(1)", "stats(v)", "pg_postmaster_start_time()"],
    *["[random() FOR a IN [v]]", "list_transform([v], lambda a: (SELECT a))", "list_apply([v], lambda a: now())"],
    "k COLLATE NOCASE",
    *["*", "COLUMNS('l.*')", "struct_pack(*COLUMNS(*))", "#4", "$1", "?", "{'a': random()}", "[v][:random()]"],
]


@pytest.mark.parametrize("expression", UNSAFE)
def test_an_expression_that_reaches_past_its_row_is_refused(expression):
    findings = pj.validate(case_with(feature={"value": expression}), data=False).findings
    assert error_codes(findings) == {"unsafe-expression"}


@pytest.mark.parametrize(
    "parts",
    [
        *({"feature": {field: "random()"}} for field in ("where", "by", "event_time")),
        {"feature": {"by": {"k": "random()"}}},
        {"feature": {"kind": "Window", "aggregate": "sum", "window": "all", "per": {"random()": [1]}}},
        {"feature": {"kind": "Window", "aggregate": "sum(random())", "window": "all", "value": None}},
        {"feature": {"kind": "Window", "aggregate": "sum(sum(v)) OVER ()", "window": "all", "value": None}},
        *({"source": {field: "random()"}} for field in ("event_time", "arrival_time", "valid_to", "tie_break")),
        {"source": {"arrival_time": "t", "record_id": "random()"}},
        {"source": {"arrival_time": "t", "record_id": "k", "deleted": "random()"}},
        {"source": {"columns": {"late": {"at": "now()"}}}},
        *({"decisions": {field: "random()"}} for field in ("time", "where", "keep")),
        {"features": [{"kind": "Derived", "name": "x", "value": "random()"}]},
        {"features": [{"kind": "Column", "name": "x", "value": "random()", "lag": "0s"}]},
        {"label": {"kind": "Label", "name": "y", "value": "random()"}},
    ],
    ids=str,
)
def test_every_field_that_takes_an_expression_is_checked(parts):
    assert "unsafe-expression" in error_codes(pj.validate(case_with(**parts), data=False).findings)


@pytest.mark.parametrize(
    "expression",
    ["secret", "d.secret", "s.late", "s", "rowid", "file_row_number", "user", "opens", "row + 0", "(v -> opens)"],
)
def test_a_name_can_only_be_a_column_of_its_own_source(expression):
    assert error_codes(pj.validate(case_with(feature={"value": expression})).findings) == {"unknown-column"}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("LATE", None),
        ('"late" + 0', None),
        ("{'a': late}.a", None),
        ("list_transform([v], lambda a: late)[1]", None),
        ("list_transform([late], lambda late: late)[1]", None),
        ("list_transform([v], lambda late: late)[1]", 3),
        ("[late FOR v IN [1]][1]", None),
        ("nullif(late, 0)", None),
        ("k COLLATE NOCASE = 'A' AND late > 0", None),
        ("coalesce(late, v) -- , late", 3),
        ("length('late $x') + v", 10),
        ("CASE WHEN v BETWEEN 1 AND 5 THEN v ELSE late END", 3),
    ],
)
def test_no_way_of_writing_a_column_gets_round_its_clock(expression, value):
    assert run(case_with(feature={"value": expression}), "sql")["x"].to_pylist() == [value]


@pytest.mark.parametrize(
    "expression",
    ["v" + " + v" * 3_000, "abs(" * 400 + "v" + ")" * 400, "(" * 5_000 + "-v" + ")" * 5_000, "v + " + "1" * 200_000],
    ids=len,
)
def test_an_expression_past_the_limits_is_refused(expression):
    assert error_codes(pj.validate(case_with(feature={"value": expression}), data=False).findings) == {
        "unsafe-expression"
    }


def test_too_many_columns_are_refused_before_they_are_made():
    per = {name: list(range(1_000)) for name in "abcd"}
    with pytest.raises(ValueError, match="at most 10,000 columns"):
        case_with(feature={"kind": "Window", "aggregate": "sum", "window": "all", "per": per})


def test_a_schedule_with_too_many_rows_is_refused():
    schedule = {"period": "1s", "by": ["k"], "start": "1900-01-01", "end": "2200-01-01"}
    with pytest.raises((pj.PitjoinError, ValueError), match="schedule"):
        pj.build(case_with(decisions=schedule))
