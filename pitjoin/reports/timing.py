"""The blocks that show a spec's timing, shared by every report on one."""

from collections.abc import Collection, Iterator
from dataclasses import asdict

from pitjoin.reports.blocks import Block, FeatureTiming, Grid, TimingChart
from pitjoin.reports.lineage import lineage
from pitjoin.rules.descriptions import described, described_tables, when_written
from pitjoin.rules.extents import furthest
from pitjoin.rules.nodes import DerivedNode, KeyedNode, Node
from pitjoin.rules.resolution import Resolved
from pitjoin.specs.durations import ZERO


def timing_blocks(resolved: Resolved, rejected: Collection[Node]) -> Iterator[Block]:
    features = [
        FeatureTiming(
            node.name,
            _looks_back(node, resolved),
            resolved.total_lags.get(node, node.lag).longest.total_seconds(),
            node in rejected,
        )
        for node in resolved.features
    ]
    if features:
        yield TimingChart("Each feature against the decision", features, resolved.horizon.longest.total_seconds())
    if resolved.made:
        yield lineage(map(asdict, described(resolved, hidden=True)), map(asdict, described_tables(resolved)))
    if fields := who_writes(resolved):
        yield Grid(
            "Who writes each field, and when", list(fields[0]), [list(f.values()) for f in fields], page_only=True
        )


def who_writes(resolved: Resolved) -> list[dict[str, str]]:
    """For each source column that is read: what writes it, when, and which features and labels read it."""
    fields: dict[str, dict[str, str]] = {}
    readers: dict[str, dict[str, None]] = {}
    for node in (*resolved.features, *resolved.labels):
        for read in resolved.reads(node):
            name = f"{read.source.name}.{read.column}"
            stated = node.own_lag if read.on_row else None if read.source.wide else node.own_lag or read.source.lag
            when = when_written(read.source, read.column, stated)
            fields.setdefault(
                name, {"field": name, "written by": read.source.written_by(read.column) or "unknown", "when": when}
            )
            readers.setdefault(name, {})[node.declared] = None
    return [{**field, "read by": ", ".join(readers[name])} for name, field in fields.items()]


def _looks_back(node: Node, resolved: Resolved) -> float | None:
    """How far before the decision a feature reads, in seconds: None for all of history, 0 for the decision row."""
    below = resolved.lineage([node]) if isinstance(node, DerivedNode) else [node]
    reaches = [each.extent.reach for each in below if isinstance(each, KeyedNode) and each.event and not each.owner]
    reach = furthest((None if each is None else each.longest for each in reaches), ZERO)
    return None if reach is None else reach.total_seconds()
