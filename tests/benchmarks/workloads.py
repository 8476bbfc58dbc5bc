"""What is timed, on what data, and against whom."""

import random
from dataclasses import dataclass, field, replace

SIX = ("count", "sum", "mean", "min", "max", "std")
AGGREGATES = (
    *SIX,
    *("var", "skew", "kurtosis", "count_distinct", "median", "p90", "mode", "first", "last", "last3"),
    *("since_first", "since_last", "decayed_sum", "decayed_mean", "trend", "top3"),
)
LATE = {"arrival_time": "arrived_at"}
CORRECTED = LATE | {"record_id": "record"}
HISTORY = {
    "late": LATE,
    "corrected": CORRECTED,
    "deleted": CORRECTED | {"deleted": "removed"},
    "valid_to": {"valid_to": "ended_at"},
    "column_clock": {"columns": {"amount": {"at": "settled_at"}}, "with_row": ["key"]},
}
CALENDAR = {
    "plain": ({"window": "30d"}, {}),
    "months": ({"window": "1mo"}, {}),
    "business-days": ({"window": "21bd"}, {}),
    "offset": ({"window": "1mo", "offset": "1mo"}, {}),
    "align": ({"window": "1mo", "align": "month"}, {}),
    "to-date": ({"window": "mtd"}, {}),
    "rows": ({"window": "30d", "rows": 5}, {}),
    "zone": ({"window": "30d"}, {"timezone": "Europe/London"}),
    "batch": ({"window": "30d"}, {"batch": "day", "lag": "6h"}),
    "business-lag": ({"window": "30d"}, {"lag": "2bd"}),
}
"""More fields of the `Window`, and of its source."""


@dataclass(frozen=True)
class Shape:
    """A simulated data set. `events` counts the rows of each source."""

    events: int = 10_000_000
    decisions: int = 1_000_000
    keys: int = 200_000
    sources: int = 1
    copies: bool = False
    """Each source is a copy of the first one's file."""
    text: bool = False
    shuffled: bool = False
    hot: bool = False
    """Half of the rows have one key."""
    history: bool = False
    week: bool = False
    """Adds `week.parquet`: 1,000 decisions in one week."""
    shops: int = 5000
    columns: int = 0
    """Adds `v0`, `v1`..., which are like `amount`."""
    embedding: int = 0
    """Adds `embedding`, a list of so many floats."""
    files: int = 1
    """With more than one, a source is a folder with a partition for each."""

    def scaled(self, scale: float) -> Shape:
        return replace(
            self,
            events=max(1000, round(self.events * scale)),
            decisions=max(100, round(self.decisions * scale)),
            keys=max(30, round(self.keys * scale)) if self.keys > 30 else self.keys,
        )


@dataclass(frozen=True)
class Workload:
    name: str
    about: str
    shape: Shape | None
    """None for the real flights."""
    contenders: tuple[str, ...] = ("pitjoin",)
    """The first is the one that the others are measured against."""
    aggregates: tuple[str, ...] = SIX
    """Empty for the latest value."""
    days: tuple[int, ...] = (1, 7, 30)
    clocks: dict = field(default_factory=dict)
    """More fields of the source."""
    options: dict = field(default_factory=dict)
    """Arguments of `pj.build`."""
    decisions: str = "decisions.parquet"
    once: bool = False
    against: Workload | None = None
    """Another on the same data, which is timed before each run, since a machine's speed drifts."""
    listed: tuple[dict, ...] = ()
    """Features of the first source, in place of `aggregates` and `days`: each a `Window`'s fields, or a `Latest`'s."""

    @property
    def features(self) -> int:
        return self.shape.sources * (len(self.aggregates) * len(self.days) or 1)


MANY, FEW = Shape(), Shape(keys=30)
KEYS = {"many": MANY, "few": FEW}
TEN = Shape(events=2_000_000, sources=10)
HUGE = Shape(events=100_000_000, decisions=10_000_000, keys=2_000_000, week=True)
WINDOWS = ("pitjoin", "polars", "polars:packed", "duckdb")
LATEST = ("pitjoin", "polars", "pandas", "duckdb", "timefence", "feast")
TWO_GB = {"memory_limit": "2GB"}

WIDE = Shape(events=3_000_000, decisions=300_000, keys=40_000)
BY_HAND = ("pitjoin", "polars", "duckdb")


def wide(name, about, shape, features, contenders=BY_HAND, **fields):
    listed = tuple({"name": f"f{number}"} | feature for number, feature in enumerate(features))
    return Workload(f"wide/{name}", about, shape, contenders, listed=listed, **fields)


def window(aggregate, days, value="amount", **fields):
    return {"aggregate": aggregate, "window": f"{days}d", "value": value} | fields


VALUES = ("amount", *(f"v{number}" for number in range(8)))
TABLES = {"raw": VALUES, "enriched": ("amount", "earlier", "price"), "daily": ("amount",), "both": VALUES}
"""What a listed feature's `table` can be, and its columns of numbers. `contenders/features.py` makes them."""
EDGES = ({}, {}, {}, {"offset": "7d"}, {"rows": 5}, {"window": "1mo"}, {"window": "mtd"})


def drawn_features(rng, tables):
    """A latest value, or three aggregates of one window."""
    table = rng.choice(tables)
    filters = [None, f"amount > {rng.randrange(5, 80)}", f"shop % {rng.choice([2, 10, 50])} = 1"]
    where = rng.choice(filters[:2] if table == "daily" else filters)
    shared = {"table": table, "value": rng.choice(TABLES[table]), "where": where}
    if rng.random() < 0.3:
        return [shared]
    shared |= {"per": {"shop": [0, 1, 2, 3]}} if table != "daily" and not where and rng.random() < 0.2 else {}
    shared |= rng.choice(EDGES)
    days, aggregates = rng.choice([1, 7, 30, 90]), [*SIX, *SIX, "median", "count_distinct", "last"]
    return [window(name, days, **shared) for name in dict.fromkeys(rng.sample(aggregates, 3))]


def drawn(seed):
    """A wide spec of made tables, windows, latest values, filters, edges, `per`, derived columns and a label."""
    rng = random.Random(seed)
    tables = ["raw", "raw", *rng.sample(list(TABLES), 2)]
    features = [each for _ in range(rng.choice([10, 25, 50])) for each in drawn_features(rng, tables)]
    plain = [f"f{number}" for number, each in enumerate(features) if "per" not in each]
    features += [{"derived": "{} / (1 + {})".format(*rng.sample(plain, 2))} for _ in range(len(features) // 8)]
    features.append({"column": 'hour("at")'})
    if rng.random() < 0.75:
        features.append({"outcome": rng.choice(["count", "sum", "max"]), "days": rng.choice([1, 7, 30])})
        features += [{"smoothing": 10}] if rng.random() < 0.5 else []
    shape = replace(WIDE, events=1_000_000, decisions=100_000, columns=8, sources=2)
    return replace(
        wide("", f"{len(features)} random features", shape, features, ("pitjoin", "duckdb"), once=True),
        name=f"random/{seed}",
    )


def calendar(name, keys):
    fields, clocks = CALENDAR[name]
    feature = {"name": "f", "aggregate": SIX, "value": "amount"} | fields
    against = None if name == "plain" else calendar("plain", keys)
    return Workload(f"calendar/{name}/{keys}", name, KEYS[keys], clocks=clocks, listed=(feature,), against=against)


WORKLOADS = (
    Workload("windows", "6 aggregates x 3 windows, skewed keys", MANY, WINDOWS),
    Workload("windows-few", "the same, 30 keys", FEW, WINDOWS),
    Workload("windows-text", "the same, text keys, shuffled", Shape(text=True, shuffled=True), WINDOWS),
    Workload("latest", "latest value of each source, time-sorted", TEN, LATEST, aggregates=()),
    Workload("latest-shuffled", "the same, shuffled", replace(TEN, shuffled=True), LATEST[:-1], aggregates=()),
    Workload("distinct", "count_distinct and median x 3 windows", MANY, WINDOWS, ("count_distinct", "median")),
    Workload(
        "small",
        "18 window features, by the command",
        Shape(events=200_000, decisions=20_000, keys=4000),
        ("command", "polars", "duckdb", "command:help", "command:no-data"),
    ),
    Workload(
        "tiny",
        "6 aggregates x 1 window",
        Shape(events=20_000, decisions=200, keys=400),
        ("pitjoin", "duckdb", "featuretools"),
        days=(30,),
    ),
    Workload(
        "interfaces",
        "`windows` from paths, pandas, Arrow and the command",
        MANY,
        ("pitjoin", "pitjoin:pandas", "pitjoin:arrow", "command"),
        once=True,
    ),
    Workload("corrections", "`windows` with 5% late and 5% corrected rows", Shape(history=True), clocks=CORRECTED),
    Workload("sources", "300 features", Shape(sources=10, copies=True), days=(1, 3, 7, 14, 30), once=True),
    Workload("huge", 'memory_limit="2GB"', HUGE, options=TWO_GB, once=True),
    Workload("huge-hot", "the same, half on one key", replace(HUGE, hot=True, week=False), options=TWO_GB, once=True),
    Workload("week", "only 1,000 decisions, in one week", HUGE, decisions="week.parquet"),
    Workload("flights", "all 336,776 real flights, 6 aggregates over 30 days by origin", None, ("sweep",)),
    wide(
        "filters",
        "120 windows, each with its own `where`",
        WIDE,
        [window(SIX[n % 3], 30, where=f"shop % 40 = {n % 40} AND amount > {n // 40 * 10}") for n in range(120)],
        ("pitjoin", "duckdb"),
    ),
    wide(
        "per",
        "a count and a sum for each of 50 values",
        replace(WIDE, shops=50),
        [window(name, 30, per={"shop": list(range(50))}) for name in SIX[:2]],
        ("pitjoin", "duckdb"),
    ),
    wide(
        "lags",
        "20 windows, each with its own `lag`",
        WIDE,
        [window(SIX[n % 3], 30, lag=f"{n + 1}h") for n in range(20)],
        ("pitjoin", "duckdb"),
    ),
    wide(
        "thousand",
        "1,000 windows, each with its own `where`",
        Shape(events=3000, decisions=3000, keys=100),
        [window("sum", 30, where=f"amount > {n / 10}") for n in range(1000)],
        ("pitjoin", "duckdb"),
    ),
    wide(
        "latest-filters",
        "40 latest values, each with its own `where`",
        WIDE,
        [{"value": "amount", "where": f"shop % 40 = {n}"} for n in range(40)],
        ("pitjoin", "polars"),
    ),
    wide(
        "columns",
        "the latest of 150 columns",
        replace(WIDE, events=500_000, columns=150),
        [{"value": f"v{n}"} for n in range(150)],
        ("pitjoin", "polars"),
    ),
    wide(
        "profiles",
        "the latest of 60 columns that seldom change",
        replace(WIDE, events=100_000, decisions=1_500_000, columns=60),
        [{"value": f"v{n}"} for n in range(60)],
        ("pitjoin", "polars"),
    ),
    wide(
        "clocks",
        "the latest of 30 columns, each with its own `Written` lag",
        replace(WIDE, events=500_000, columns=30),
        [{"value": f"v{n}"} for n in range(30)],
        clocks={"columns": {f"v{n}": {"lag": f"{n + 1}h"} for n in range(30)}, "with_row": ["key"]},
    ),
    wide("files", "one window over 4,000 files", replace(WIDE, files=4000), [window("sum", 30)], ("pitjoin", "duckdb")),
    wide(
        "embedding",
        'the latest list of 384 floats, with memory_limit="1GB"',
        replace(WIDE, events=300_000, decisions=1_500_000, embedding=384),
        [{"value": "embedding"}],
        ("pitjoin", "polars"),
        options={"memory_limit": "1GB"},
        once=True,
    ),
    *(calendar(name, keys) for name in CALENDAR if name != "plain" for keys in KEYS),
    *(drawn(seed) for seed in range(20)),
    *(
        Workload(f"aggregate/{name}/{keys}", name, shape, aggregates=(name,), days=(30,), once=True)
        for name in AGGREGATES
        for keys, shape in KEYS.items()
    ),
    *(
        Workload(f"history/{name}/{keys}", name, replace(shape, history=True), clocks=clocks, once=True)
        for name, clocks in HISTORY.items()
        for keys, shape in KEYS.items()
    ),
)
