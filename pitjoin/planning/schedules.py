"""The decision table of `Decisions.every`."""

from dataclasses import dataclass
from datetime import date

from pitjoin.planning.binding import Binding
from pitjoin.planning.facts import Facts
from pitjoin.planning.readings import AS_OF
from pitjoin.planning.templates import aliased, fill
from pitjoin.rules.nodes import DECISION_TIME, Node
from pitjoin.specs.base import moment
from pitjoin.specs.decisions import Schedule
from pitjoin.specs.durations import duration


@dataclass(frozen=True)
class Calendar:
    rows: str
    """The query for the decisions."""
    size: str
    """A query for how many there are, which does not make them."""
    known: str
    """The query for each entity's `keys` and `first_period`."""
    keys: tuple[str, ...]


def calendar(
    entities: Node,
    schedule: Schedule,
    binding: Binding,
    at: date | None = None,
    known: str | None = None,
    wait: int = 0,
) -> Calendar:
    """With `at`, one decision at that time for each entity known by then. `known` is where they have been found.

    `wait` holds each entity back by that many more ticks.
    """
    ticks, source = binding.ticks, entities.table.spec
    facts = Facts([entities], binding, AS_OF)
    start = ticks.moment(at or moment(schedule.start), source, first=True)
    end = start if at else ticks.moment(moment(schedule.end), source, first=False)
    grid: dict[str, str | int] = {
        "start": start,
        "end": end,
        "period": ticks.span(duration(schedule.period)),
        "keys": ", ".join(facts.keys),
    }
    known = known or fill("entities", facts=facts.query({}, facts.conditions(entities)), wait=wait, **grid)
    columns = dict(zip(entities.row.schema or (), facts.keys, strict=False))
    columns[DECISION_TIME] = ticks.timestamp("t", nanoseconds=False).sql
    size = f"SELECT coalesce(sum(({end} - {start}) // {grid['period']} + 1 - first_period), 0) FROM (\n{known}\n)"
    return Calendar(fill("schedule", columns=aliased(columns), entities=known, **grid), size, known, tuple(facts.keys))
