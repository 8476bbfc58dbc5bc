"""Fills the holes in each aggregate's SQL, and collects the helper columns that the holes stand for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from pitjoin.planning.queries.frames import framed, without_sorting
from pitjoin.planning.steps import Lookup, Measure
from pitjoin.planning.templates import aliased, all_of, indented, substitute
from pitjoin.planning.types import Typed
from pitjoin.specs.quoting import literal

Ranking = Literal["rank", "rival"]
"""Equal facts are ranked by value, once upward and once downward. If the results differ, a tie decided."""
_DIRECTIONS: dict[Ranking, str] = {"rank": "ASC NULLS FIRST", "rival": "DESC NULLS LAST"}


def moved(tick: str, span: int) -> str:
    """SQL for `tick + span`, which stops at ALWAYS and NEVER."""
    return f"later({tick}, {span})" if span > 0 else f"earlier({tick}, {-span})" if span else tick


def within(measure: Measure) -> list[str]:
    """The conditions that a measure's edges and `where` set on a visible fact."""
    bounds = measure.bounds
    conditions = (
        measure.where,
        bounds.start and f"event >= {bounds.start}",
        bounds.end and f"event < {bounds.end}",
        None if bounds.reach is None else f"event >= {moved('t', -bounds.reach)}",
    )
    return [condition for condition in conditions if condition]


@dataclass
class Layer:
    """Columns to add to a relation. SQL that is asked for twice is computed once."""

    names: dict[str, str] = field(default_factory=dict)

    def add(self, kind: str, sql: str) -> str:
        return self.names.setdefault(sql, f"{kind}_{len(self.names)}")

    def over(self, relation: str) -> str:
        columns = aliased({name: sql for sql, name in self.names.items()}, "*")
        return subquery(f"SELECT {indented(columns, '    ')}\nFROM {relation}") if self.names else relation

    def grouped(self, relation: str, group: str) -> str:
        """A query in which the columns are aggregates."""
        columns = aliased({name: sql for sql, name in self.names.items()}, group)
        return f"SELECT {columns}\nFROM {relation}\nGROUP BY {group}"


def subquery(query: str) -> str:
    return f"(\n    {indented(query, '    ')}\n)"


@dataclass
class Aggregation:
    """The select list for some of a lookup's measures, over rows that each hold a fact or none."""

    lookup: Lookup
    measures: list[Measure]
    ties: bool
    group: str = "row"
    """The columns that tell apart the sets of facts to aggregate."""
    settled: Iterable[str] = ()
    """Conditions that the rows are already known to meet."""
    frame: Callable[[Measure], str] | None = None
    """Gives each measure's window frame, if the aggregates run along a timeline and not over groups."""
    ranks: Layer = field(default_factory=Layer, init=False)
    places: Layer = field(default_factory=Layer, init=False)
    summaries: Layer = field(default_factory=Layer, init=False)
    columns: dict[str, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for measure in self.measures:
            self.columns[measure.name] = _typed(self._filled(measure.aggregate.sql, measure, "rank"), measure)
            if self.ties and measure.may_tie:
                sql = measure.aggregate.tie_sql or measure.aggregate.sql
                ours, rival = (_typed(self._filled(sql, measure, ranking), measure) for ranking in _DIRECTIONS)
                self.columns[measure.tied] = f"({ours}) IS DISTINCT FROM ({rival})"

    def ranked(self, facts: str, *, numbered: bool = False) -> str:
        """The facts with their sort keys, and with a number each where a `rows` cut must tell identical ones apart."""
        if numbered or self.places.names:
            facts = f"(SELECT *, row_number() OVER () AS fact FROM {facts})"
        return self.ranks.over(facts)

    def summarized(self, rows: str) -> str:
        return self.summaries.over(self.places.over(rows))

    def grouped(self, rows: str) -> str:
        columns = indented(aliased(self.columns, self.group), "    ")
        return f"SELECT\n    {columns}\nFROM {self.summarized(subquery(rows))}\nGROUP BY {self.group}"

    def _rank(self, measure: Measure, ranking: Ranking) -> str:
        values = filter(None, (measure.value, measure.weight, *measure.aggregate.columns))
        terms = dict.fromkeys(self.lookup.order, _DIRECTIONS["rank"])
        terms |= {name: _DIRECTIONS[ranking] for name in values if name not in terms}
        if measure.bounds.rows:
            terms["fact"] = _DIRECTIONS["rank"]
        arguments = ", ".join(f"{name}, '{direction}'" for name, direction in terms.items())
        return self.ranks.add(ranking, f"create_sort_key({arguments})")

    def _counts(self, measure: Measure, ranking: Ranking) -> str:
        """A condition: this row holds a fact that counts toward the measure."""
        conditions = [condition for condition in within(measure) if condition not in self.settled]
        if measure.bounds.rows:
            newest_first = f"PARTITION BY {self.group} ORDER BY {self._rank(measure, ranking)} DESC"
            place = self.places.add("place", f"count(*) FILTER ({all_of(conditions)}) OVER ({newest_first})")
            conditions.append(f"{place} <= {measure.bounds.rows}")
        present = measure.value if measure.value and measure.aggregate.skips_null else "event"
        return all_of([f"{present} IS NOT NULL", *conditions])

    def _filled(self, sql: str, measure: Measure, ranking: Ranking) -> str:
        aggregate, value, counts = measure.aggregate, measure.value or "true", self._counts(measure, ranking)
        number, summary = f"{value}::DOUBLE", partial(self._summary, counts)
        total = f"sum(coalesce({measure.weight}, 0))" if measure.weight else "count(*)"
        holes: dict[str, Callable[[], str]] = {
            "value": lambda: value,
            "number": lambda: number,
            "sum": lambda: "fsum" if measure.type == "DOUBLE" else "sum",
            "counts": lambda: counts,
            "only": lambda: f"FILTER ({counts})" + (f" OVER {self.frame(measure)}" if self.frame else ""),
            "order": lambda: self._rank(measure, ranking),
            "sequence": lambda: ", ".join(self.lookup.order).replace("tie", "tie IS NOT NULL, tie"),
            "parameter": lambda: literal(aggregate.parameter or 0),
            "half_life": lambda: str(measure.half_life),
            "time": lambda: self.lookup.exact_event,
            "day": lambda: str(self.lookup.ticks_per_day),
            "origin": lambda: measure.bounds.end or "t",
            "newest": lambda: summary("newest", "max(event)"),
            "centered": lambda: f"({number} - {summary('pivot', f'arg_min({number}, (visible_from, {number}))')})",
            "total": lambda: summary("total", total, value),
        }
        sql = framed(without_sorting(sql), self.frame(measure)) if self.frame else sql
        return substitute(sql, {name: make() for name, make in holes.items() if f"${name}" in sql.replace("$$", "")})

    def _summary(self, counts: str, kind: str, call: str, *also_by: str) -> str:
        """A column that holds, on each fact, an aggregate of all those that count with it."""
        return self.summaries.add(
            kind, f"{call} FILTER ({counts}) OVER (PARTITION BY {', '.join((self.group, *also_by))})"
        )


def _typed(sql: str, measure: Measure) -> str:
    gives = measure.aggregate.gives
    if gives in ("count", "list") or (gives == "value" and measure.aggregate.kernel):
        return sql
    result = Typed(f"CAST({sql} AS {measure.type})", measure.type)
    return result.sql if gives == "value" else result.without_nan().sql
