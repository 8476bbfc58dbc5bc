"""Cases kept as data, and the means to run one on any engine.

A case is a dict: `tables`, the fields of their `sources`, the tables `made` from them, `decisions` (a schedule, if it
has a `period`), `features`, and perhaps a `label` or `labels`. One read from a TOML file here also has the columns that
it `gives`, or the error codes with which it is `refused`. There, a table is a line of name:type and then its rows,
`null` is NULL, and a time is ISO text or a number of hours after `ORIGIN`, a Friday.
Unless it says otherwise, a source has event time `t` and no lag, and table `d` holds the decisions.
"""

import math
import re
import tomllib
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import pitjoin as pj

ENGINES = ("sql", "sweep", "script")
"""`script` is the text of `pj.to_sql`, run in a DuckDB of its own."""
ORIGIN = "2024-03-01"
HOUR = 3_600 * 10**9
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
VALUES = {
    "int": (pa.int64(), int),
    "tiny": (pa.int8(), int),
    "float": (pa.float64(), float),
    "money": (pa.decimal128(18, 2), Decimal),
    "text": (pa.string(), str),
    "bool": (pa.bool_(), "true".__eq__),
}
"""Any other type is a time: `date`, or a unit such as `us`, or `us_utc` for a zoned one."""


def nanoseconds(text):
    if re.fullmatch(r"-?[\d.]+", text):
        return nanoseconds(ORIGIN) + int(Decimal(text) * HOUR)
    when = datetime.fromisoformat(re.sub(r"\.\d+", "", text))
    fraction = Decimal(f"0{''.join(re.findall(r'[.][0-9]+', text))}")
    return int(when.replace(tzinfo=when.tzinfo or UTC).timestamp()) * 10**9 + int(fraction * 10**9)


def cell(kind, text):
    return None if text == "null" else VALUES[kind][1](text) if kind in VALUES else nanoseconds(text)


def array(kind, cells):
    if kind in VALUES:
        return pa.array(cells, VALUES[kind][0])
    unit, _, zone = kind.partition("_")
    step, type_ = (24 * HOUR, pa.date32()) if kind == "date" else (NANOSECONDS[unit], None)
    return pa.array([time and time // step for time in cells], type_ or pa.timestamp(unit, zone.upper() or None))


@dataclass
class Table:
    """Rows of plain values; times are nanoseconds."""

    types: dict
    rows: list

    @classmethod
    def parse(cls, text):
        header, *lines = (line.split() for line in re.split("[\n;]", text.strip()))
        types = dict(field.split(":") for field in header)
        return cls(types, [{n: cell(types[n], c) for n, c in zip(types, line, strict=True)} for line in lines])

    def to_arrow(self):
        return pa.table({name: array(kind, [row[name] for row in self.rows]) for name, kind in self.types.items()})

    def __repr__(self):
        return f"\n{self.types}\n{self.to_arrow().to_pandas().to_string(index=False)}\n"


def complete(case):
    """Parses the tables of a written case and fills in its defaults. A source's field can be unset with "null"."""
    sources = {}
    for name in case["tables"]:
        given = case.get("sources", {}).get(name, {})
        fields = given if "static" in given else {"event_time": "t", "lag": "0s"} | given
        sources[name] = {field: value for field, value in fields.items() if value != "null"}
    return case | {
        "tables": {name: Table.parse(text) for name, text in case["tables"].items()},
        "sources": sources,
        "decisions": {"source": "d", "horizon": "1d"} | case.get("decisions", {}),
    }


CASES = {
    name: complete(case)
    for path in sorted(Path(__file__).parent.glob("*.toml"))
    for name, case in tomllib.loads(path.read_text(encoding="utf-8")).items()
}


def feature_set(case, folder=None):
    """The spec of a case, over Parquet files written to `folder`, or else over Arrow tables."""
    sources = {}
    for name, table in case["tables"].items():
        data = table.to_arrow()
        if folder:
            pq.write_table(data, folder / f"{name}.parquet")
        sources[name] = pj.Source(
            name=name, data=folder / f"{name}.parquet" if folder else data, **case["sources"][name]
        )

    def linked(fields):
        links = {"source": sources.get, "sources": lambda names: [sources[name] for name in names]}
        links["features"] = links["labels"] = lambda parts: [linked(part) for part in parts]
        links["label"] = lambda label: label if isinstance(label, str) else linked(label)
        return {field: links[field](value) if field in links else value for field, value in fields.items()}

    for name, fields in case.get("made", {}).items():
        sources[name] = getattr(pj, fields["kind"])(name=name, **linked(fields))
    decisions = linked(case["decisions"])
    return pj.FeatureSet(
        name="case",
        decisions=pj.Decisions.every(**decisions) if "period" in decisions else pj.Decisions(**decisions),
        allowed_sources=case.get("allowed_sources", list(case["tables"])),
        **linked({part: case[part] for part in ("features", "label", "labels") if part in case}),
    )


def run(spec, engine):
    if engine != "script":
        return pj.build(spec, engine=engine).to_arrow()
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("SET GLOBAL TimeZone = 'Pacific/Chatham'")
        return connection.sql(pj.to_sql(spec)).to_arrow_table()


def plain(table):
    """The columns of an Arrow table as lists, with times as nanoseconds."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_timestamp(column.type) or pa.types.is_date32(column.type):
            step = NANOSECONDS[column.type.unit] if pa.types.is_timestamp(column.type) else 24 * HOUR
            ticks = column.cast(pa.int32() if step == 24 * HOUR else pa.int64()).to_pylist()
            columns[name] = [tick and tick * step for tick in ticks]
        else:
            columns[name] = column.to_pylist()
    return columns


def same(got, wanted):
    if isinstance(got, list) and isinstance(wanted, list):
        return len(got) == len(wanted) and all(map(same, got, wanted, strict=False))
    if got is None or wanted is None:
        return got is wanted
    if isinstance(got, float) or isinstance(wanted, float):
        return math.isclose(got, wanted, rel_tol=1e-9, abs_tol=1e-9)
    # A day's last instant is a microsecond or a nanosecond before midnight, whichever the table counts in.
    return got == wanted or (isinstance(wanted, int) and (wanted + 1) % (HOUR // 4) == 0 and got == wanted - 999)


def differences(columns, wanted):
    """The columns that are not as wanted, each as (got, wanted)."""
    return {name: (columns.get(name), cells) for name, cells in wanted.items() if not same(columns.get(name), cells)}


def given_by(case):
    """The columns that a written case must give. Decimals are written as text."""

    def value(name, written):
        if written == "null":
            return None
        if name == "decision_time" or name.endswith("_known_at") or re.match(r"\d{4}-\d\d", str(written)):
            return nanoseconds(str(written))
        return Decimal(written) if isinstance(written, str) and re.fullmatch(r"\d+\.\d+", written) else written

    return {name: [value(name, written) for written in cells] for name, cells in case["gives"].items()}


def error_codes(findings):
    return {finding.code for finding in findings if finding.severity == "error"}
