"""After any series of changes to the files and the spec, the folder equals a fresh build.

Set PITJOIN_EXAMPLES to multiply the number of histories.
"""

import os
from datetime import timedelta

import pyarrow as pa
import pytest
from warehouse import TIME, Warehouse, day

import pitjoin as pj
from pitjoin.updating import computing, parts, reading

PRICES = {"item": pa.int64(), "at": TIME, "until": TIME, "price": pa.int64()}
CLAIMS = {"claim": pa.int64(), "shop": pa.int64(), "at": TIME, "seen": TIME, "cost": pa.int64(), "void": pa.bool_()}
STOCK = {"shop": pa.int64(), "on": pa.date32(), "held": pa.int64()}
SCHEMAS = {"prices": PRICES, "claims": CLAIMS, "stock": STOCK}
PLAIN = ["sum", "offset", "month", "age", "size", "ratio", "keyed", "late"]
OTHERS = ["all", "claims", "stock", "priced", "now", "baskets", "union", "mean", "won", "region", "own_event"]
SEEDS = (0, 1, 4, 5)
"""Two plain histories, one of them in CSV, and two with versions and made tables."""
MORE = round(len(SEEDS) * (float(os.environ.get("PITJOIN_EXAMPLES", 1)) - 1))


class History(Warehouse):
    def __init__(self, folder, seed):
        self.is_plain = seed % 2 == 0  # only such a spec lets files go unopened
        self.regions = [1, 1, 2]
        super().__init__(folder, days=0, seed=seed, ending="csv" if seed % 6 == 4 else "parquet")
        for _ in range(24 if self.is_plain else 14):
            self.add_day()
        draw = self.random
        self.kinds = PLAIN if self.is_plain else PLAIN[:3] + OTHERS
        self.features = {kind: draw.choice(["1d", "3d"]) for kind in draw.sample(self.kinds, 3)}
        self.decided = draw.choice(
            ["rows", "rows", "active"] if self.is_plain else ["rows", "every", "claims", "baskets"]
        )
        self.label = draw.choice(
            ["outcome", "own"] if self.is_plain else ["outcome", "own", "claims", "made", "groups"]
        )
        self.dropping, self.zone = draw.random() < 0.25, draw.choice([None, None, "America/Los_Angeles"])
        self.observed = self.days - 1

    def row(self, source, number):
        draw, at = self.random.randrange, self.moment(number)
        if source == "prices":
            return {"item": draw(3), "at": at, "until": at + timedelta(hours=draw(5, 200)), "price": draw(50)}
        if source == "claims":  # a version of a recent claim, which may move it in time and to another shop
            happened = self.moment(number - draw(4))
            claim = {"claim": number - draw(5), "shop": draw(3), "at": happened, "cost": draw(50)}
            return {**claim, "seen": max(at, happened), "void": draw(8) == 0}
        if source == "stock":
            return {"shop": draw(3), "on": day(number), "held": draw(50)}
        return self.sale(number) if source == "sales" else self.visit(number)

    def write(self, source, name, rows, schema=None):
        super().write(source, name, rows, SCHEMAS.get(source))

    def add_day(self):
        for source in () if self.is_plain else SCHEMAS:
            self.write(source, day(self.days), [self.row(source, self.days) for _ in range(2)])
        super().add_day()

    def change(self):
        draw = self.random
        source = draw.choice(sorted(self.rows))
        name, number = draw.choice(list(self.rows[source])), draw.randrange(self.days)
        rows = self.rows[source][name]
        match draw.choice(["day", "day", "day", "late", "correct", "remove", "merge", "observe", "edit", "edit"]):
            case "day":
                self.add_day()
                self.observed += draw.randrange(2)
            case "late":
                self.write(source, f"late-{next(self.ids)}", [self.row(source, number)])
            case "correct":
                self.write(source, name, [*rows[1:], self.row(source, number)])
            case "remove":
                self.remove(source, name)
            case "merge":
                self.remove(source, name)
                other = draw.choice(list(self.rows[source]))
                self.write(source, other, [*self.rows[source][other], *rows])
            case "observe":
                self.observed += draw.choice([-3, 1, 4])
                self.regions[draw.randrange(3)] = draw.randrange(3)
            case "edit":
                kind, window = draw.choice(self.kinds), draw.choice(["1d", "3d", "6d", None, None])
                self.features = {k: w for k, w in (self.features | {kind: window}).items() if w} or {"sum": "1d"}

    def source(self, name, **options):
        own = {
            "prices": {"lag": "2h", "valid_to": "until"},
            "claims": {"lag": "0s", "record_id": "claim", "arrival_time": "seen", "deleted": "void"},
            "stock": {"lag": "6h", "event_time": None, "snapshots": "on", "grain": None},
        }
        stated = {"data": self.folder / name, "event_time": "at", "grain": "instant", "timezone": self.zone}
        if name in own:
            return pj.Source(name=name, **stated | own[name])
        return super().source(name, timezone=self.zone, **options)

    def made(self, kind):
        sales, price = self.source("sales"), pj.Latest(name="price", source=self.source("prices"), by="item")
        if kind == "baskets":
            return pj.Rollup(name=kind, source=sales, by=["shop", "basket"], columns={"total": "sum(paid)"})
        if kind == "union":
            return pj.Union(name=kind, sources=[sales, self.source("claims")])
        return pj.Enrich(name=kind, source=sales, features=[price], as_of="decision" if kind == "now" else "event")

    def feature(self, kind, window):
        def over(source, value, **options):
            return [self.window(kind + "_", source=source, value=value, **{"window": window} | options)]

        sales, visits = self.source("sales"), self.source("visits", lag="0s")
        regions = pa.table({"shop": [0, 1, 2], "region": self.regions})
        match kind:
            case "sum" | "all":
                return over(sales, "paid", window="all" if kind == "all" else window)
            case "offset":
                return over(sales, "paid", offset="2d", aggregate=["mean", "last3"])
            case "month":
                return over(sales, "paid", window="wtd", aggregate="count")
            case "late":
                return over(sales, "paid", lag="20h", rows=2)
            case "age":
                return [pj.Latest(name="age", source=sales, by="shop", value="paid", max_age=window)]
            case "size" if self.decided == "rows":
                return [pj.Column(name="size")]
            case "ratio":
                return [*over(sales, "paid", hidden=True), pj.Derived(name="ratio", value="ratio_ / 2")]
            case "keyed":
                newest = pj.Latest(name="newest", source=sales, by="shop", value="item", max_age=window)
                return [newest, *over(sales, "paid", by={"item": "newest"}, window="1d")]
            case "claims":
                return over(self.source("claims"), "cost")
            case "stock":
                return over(self.source("stock"), "held", window="all")
            case "won":
                return over(visits, "won")
            case "own_event":
                return over(self.source("prices"), "price", by={"item": "shop"}, event_time="until", include_ended=True)
            case "priced" | "now":
                return over(self.made(kind), "price")
            case "baskets" | "union":
                return over(self.made(kind), "total" if kind == "baskets" else "cost", aggregate="max")
            case "mean":
                return [pj.TargetMean(name="mean", by="shop", window=f"1{window}", smoothing=1)]
            case "region":
                return [
                    pj.Latest(name="region", source=pj.Source(name="regions", data=regions, static="set"), by="shop")
                ]
        return over(sales, "item")

    def decisions(self):
        if self.decided in ("every", "active"):
            times = {"start": day(3), "end": day(self.days), "active": "1d" if self.decided == "active" else None}
            return pj.Decisions.every("12h", source=self.source("sales"), by="shop", horizon="3d", **times)
        source = self.made("baskets") if self.decided == "baskets" else None
        source = source or self.source("visits" if self.decided == "rows" else "claims")
        return pj.Decisions(source=source, horizon="3d", keep="shop")

    def the_label(self):
        common = {"observed_until": day(self.observed), "drop_unknown": self.dropping}
        own = {"rows": "won", "claims": "cost", "baskets": "total"}
        if self.label == "own" and self.decided in own:
            known_after = None if self.decided == "rows" else "2d"
            return pj.Label(name="result", value=own[self.decided], known_after=known_after, **common)
        read = {"claims": "cost", "made": "price", "groups": "total"}
        if self.label not in read:
            return self.outcome(**common)
        made = {"made": "priced", "groups": "baskets"}
        source = self.made(made[self.label]) if self.label in made else self.source("claims")
        return self.outcome(source=source, value=read[self.label], aggregate="sum", **common)

    def current(self):
        return self.spec(
            *(feature for kind, window in self.features.items() for feature in self.feature(kind, window)),
            decisions=self.decisions(),
            label=self.the_label(),
            allowed_sources=["sales", "visits", "regions", *SCHEMAS],
        )


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*SEEDS, *range(6, 6 + MORE)])
def test_after_any_changes_the_folder_equals_a_fresh_build(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "FEWEST_ROWS", 1)
    monkeypatch.setattr(parts, "MOST_IN_A_MONTH", 40)
    monkeypatch.setattr(computing, "FEWEST_ROWS_AT_ONCE", 40)
    history, updates = History(tmp_path, seed), []
    for _ in range(6):
        updates.append(history.update(history.current()))
        for _ in range(history.random.choice([1, 2, 3])):
            history.change()
    done = [update for update in updates if isinstance(update, pj.Update)]
    assert done, updates[0]
    assert not [each.why for update in done for each in update.reasons if "not those that it recorded" in each.why]
