"""The blocks that show a spec's timing, shared by every report on one."""

from collections.abc import Collection, Iterator

from pitjoin.reports.blocks import Block, Grid, Span, Timeline
from pitjoin.rules.descriptions import when_written
from pitjoin.rules.nodes import Node
from pitjoin.rules.resolution import Resolved


def timing_blocks(resolved: Resolved, rejected: Collection[Node]) -> Iterator[Block]:
    spans = [
        Span(
            node.name,
            _looks_back(node, resolved),
            resolved.total_lags.get(node, node.lag).total_seconds(),
            node in rejected,
        )
        for node in resolved.features
    ]
    if spans:
        yield Timeline("Each feature against the decision", spans, resolved.horizon.total_seconds())
    if fields := who_writes(resolved):
        yield Grid(
            "Who writes each field, and when", list(fields[0]), [list(f.values()) for f in fields], page_only=True
        )


def who_writes(resolved: Resolved) -> list[dict[str, str]]:
    fields: dict[str, dict[str, str]] = {}
    readers: dict[str, dict[str, None]] = {}
    for node in filter(None, (*resolved.features, resolved.label)):
        for read in node.reads:
            name = f"{read.source.name}.{read.column}"
            stated = node.own_lag if read.on_row else None if read.source.wide else node.own_lag or read.source.lag
            when = when_written(read.source, read.column, stated)
            fields.setdefault(
                name, {"field": name, "written by": read.source.written_by(read.column) or "unknown", "when": when}
            )
            readers.setdefault(name, {})[node.declared] = None
    return [{**field, "read by": ", ".join(readers[name])} for name, field in fields.items()]


def _looks_back(node: Node, resolved: Resolved) -> float | None:
    windows = [
        below.window
        for below in (resolved.lineage([node]) if node.kind == "Derived" else [node])
        if below.kind in ("Latest", "Window", "TargetMean") and below.event
    ]
    return None if None in windows else max((window.total_seconds() for window in windows if window), default=0.0)
