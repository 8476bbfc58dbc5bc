"""What is timed, on what data, and against whom."""

from dataclasses import dataclass, field, replace

SIX = ("count", "sum", "mean", "min", "max", "std")
AGGREGATES = (
    *SIX,
    *("var", "skew", "kurtosis", "count_distinct", "median", "p90", "mode", "first", "last", "last3"),
    *("since_first", "since_last", "decayed_sum", "decayed_mean"),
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

    def scaled(self, scale: float) -> "Shape":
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
        ("pitjoin", "featuretools"),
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
    Workload("wide", "300 features", Shape(sources=10, copies=True), days=(1, 3, 7, 14, 30), once=True),
    Workload("huge", 'memory_limit="2GB"', HUGE, options=TWO_GB, once=True),
    Workload("huge-hot", "the same, half on one key", replace(HUGE, hot=True, week=False), options=TWO_GB, once=True),
    Workload("week", "only 1,000 decisions, in one week", HUGE, decisions="week.parquet"),
    Workload("flights", "all 336,776 real flights, 6 aggregates over 30 days by origin", None, ("sweep",)),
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
