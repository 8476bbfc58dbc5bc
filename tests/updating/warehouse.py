"""A small simulated warehouse of daily files, and the comparison of an updated folder with a fresh build."""

import random
from datetime import date, datetime, timedelta

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import pitjoin as pj
from pitjoin.commands.running import application

START = datetime(2024, 1, 20)
TIME = pa.timestamp("us")
SCHEMAS = {
    "sales": {"shop": pa.int64(), "item": pa.int64(), "basket": pa.int64(), "at": TIME, "paid": pa.float64()},
    "visits": {"id": pa.int64(), "shop": pa.int64(), "at": TIME, "size": pa.int64(), "won": pa.int64(), "won_at": TIME},
}


def day(number):
    return (START + timedelta(days=number)).date()


class Warehouse:
    """`sales` are events, and `visits` are decisions."""

    def __init__(self, folder, days=0, seed=0, ending="parquet"):
        self.folder, self.table, self.ending = folder, folder / "table", ending
        self.random, self.days, self.rows, self.ids = random.Random(seed), 0, {}, iter(range(10**6))
        for _ in range(days):
            self.add_day()

    def moment(self, number):
        return START + timedelta(days=number, seconds=self.random.randrange(1, 86_400))

    def sale(self, number):
        draw = self.random.randrange
        basket = number * 2 + draw(3)  # some run over midnight
        return {"shop": draw(3), "item": draw(3), "basket": basket, "at": self.moment(number), "paid": draw(1, 99) / 4}

    def visit(self, number):
        draw, at = self.random.randrange, self.moment(number)
        won = {"won": draw(2), "won_at": at + timedelta(hours=draw(1, 120))}
        return {"id": next(self.ids), "shop": draw(3), "at": at, "size": draw(9), **won}

    def add_day(self):
        self.write("sales", day(self.days), [self.sale(self.days) for _ in range(6)])
        self.write("visits", day(self.days), [self.visit(self.days) for _ in range(3)])
        self.days += 1

    def path(self, source, name):
        return self.folder / source / f"{name}.{self.ending}"

    def write(self, source, name, rows, schema=None):
        self.rows.setdefault(source, {})[name] = rows
        table = pa.Table.from_pylist(rows, pa.schema(schema or SCHEMAS[source]))
        (self.folder / source).mkdir(exist_ok=True)
        (pq.write_table if self.ending == "parquet" else pyarrow.csv.write_csv)(table, self.path(source, name))

    def remove(self, source, name):
        del self.rows[source][name]
        self.path(source, name).unlink()

    def source(self, name, **options):
        usual = {"lag": "1h"} if name == "sales" else {"with_row": ["id", "shop", "size"]}
        usual |= {"columns": {"won": pj.Written(at="won_at")}} if name == "visits" else {}
        stated = {"data": self.folder / name, "event_time": "at", "grain": "instant"}
        return pj.Source(name=name, **stated | usual | options)

    def window(self, name="spend", **options):
        usual = {"source": self.source("sales"), "by": "shop", "value": "paid", "aggregate": "sum", "window": "3d"}
        return pj.Window(name=name, **usual | options)

    def outcome(self, **options):
        usual = {"source": self.source("sales"), "by": "shop", "aggregate": "count", "window": "2d"}
        return pj.Outcome(name="bought", **usual | {"observed_until": day(self.days - 1)} | options)

    def spec(self, *features, **options):
        decisions = pj.Decisions(source=self.source("visits"), horizon="3d", keep="id")
        usual = {"name": "shops", "decisions": decisions, "allowed_sources": ["sales", "visits"]}
        return pj.FeatureSet(features=features or [self.window()], **usual | options)

    def fill(self, spec):
        """The first update, for a test that is about a later one."""
        pj.update(spec, self.table)

    def update(self, spec, **options):
        """Updates the table, and holds it and any error against a fresh build."""
        try:
            built = pj.build(spec)
        except pj.PitjoinError as refusal:
            before = contents(self.table)
            with pytest.raises(pj.PitjoinError) as raised:
                pj.update(spec, self.table, **options)
            assert messages(raised.value.findings) == messages(refusal.findings)
            assert contents(self.table) == before
            return raised.value
        updated, loaded = pj.update(spec, self.table, **options), pj.load(self.table)
        assert_same(loaded.to_arrow(), built.to_arrow())
        assert loaded.manifest["columns"] == built.manifest["columns"]
        return updated


def command(*arguments):
    """Runs `pitjoin` in this process."""
    return CliRunner().invoke(application(), arguments, catch_exceptions=False)


def messages(findings):
    return [finding.message for finding in findings]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()} if folder.exists() else None


def assert_same(stored, built):
    built = built.sort_by("decision_time")
    assert stored.column_names == built.column_names
    for name in built.column_names:
        expected = built[name].to_pylist()
        is_float = pa.types.is_floating(built[name].type)
        assert stored[name].to_pylist() == (pytest.approx(expected) if is_float else expected), name


def reasons(updated):
    """Each as why, its first and last day counted from the start, and its columns."""

    def number(name):
        return (date.fromisoformat(name) - START.date()).days

    return [(each.why, number(each.first_day), number(each.last_day), each.columns) for each in updated.reasons]
