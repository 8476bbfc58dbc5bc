"""Finds the days on which a source's rows, or the decisions, differ from those of the last update.

Rows are compared by a digest for each day. So a file that is only touched, compacted or appended to changes no more
than its rows did, and a table in memory or on a server is followed as well as files are.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pitjoin.builds.job import Job
from pitjoin.builds.opening import hints
from pitjoin.planning.binding import column
from pitjoin.planning.decisions.rows import Selection
from pitjoin.planning.plan import Plan
from pitjoin.planning.source_rows import select_from
from pitjoin.planning.templates import aliased, all_of, chained, fill, tried
from pitjoin.planning.timing.availability import Availability
from pitjoin.planning.timing.ticks import ALWAYS, NEVER
from pitjoin.rules.timing import TimedSource
from pitjoin.specs.durations import DAY
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.files import FILE_NUMBER
from pitjoin.storage.readers.listings import Listing
from pitjoin.updating.reach import Dating, influences
from pitjoin.updating.reading import NeedsAllFiles, merged, overlapping, unchanged_files
from pitjoin.updating.state import FOREVER, Digests, InputFile, Interval, RecordedInput, hashed

EVERY_DAY: list[Interval] = [(-FOREVER, FOREVER)]
_POSITIONS = ("row", "record", "position", "identity")
"""The decisions' columns that count rows from the start of the table, and so change when earlier rows do."""


def on_days(job: Job, intervals: Iterable[Interval]) -> Selection:
    length = job.binding.ticks.span(DAY)
    return Selection(between=tuple((first * length, (last + 1) * length) for first, last in intervals))


def day_of(job: Job, tick: str) -> str:
    length = job.binding.ticks.span(DAY)
    return f"({tick} // {length} - ({tick} % {length} < 0)::BIGINT)"


@dataclass(frozen=True)
class SurveyedRows:
    """A query for `tick` and other columns, to be summed up by the day of that tick."""

    job: Job
    sql: str
    columns: Sequence[str]
    available: Collection[str]
    """All that can be hashed, which may be more than are read now."""
    is_partial: bool
    """Whether some files were left unopened, so that only some days can be summed up."""
    basis: str
    """The SQL that settles what the tick and the columns hold. Digests on another basis cannot be carried over."""

    def compare(
        self, before: Digests | None, touched: Sequence[Interval], narrowed: str | None = None
    ) -> tuple[Digests, list[Interval]]:
        """The digests now, and the days that differ. Only `touched` days can, and `narrowed` has all their rows."""
        now = Digests(basis=hashed(self.basis), columns=list(self.columns), days={})
        if before and (before.basis, before.columns) == (now.basis, now.columns):
            days = {day: digest for day, digest in before.days.items() if not _holds(touched, day)}
            days |= self._digests(narrowed or self.sql, self.columns, touched)
            return now.model_copy(update={"days": days}), _differing(before.days, days)
        if self.is_partial:
            raise NeedsAllFiles
        now = now.model_copy(update={"days": self._digests(self.sql, self.columns, EVERY_DAY)})
        if not (before and touched):
            return now, [] if before else EVERY_DAY
        if not set(before.columns) <= set(self.available):
            return now, list(touched)
        return now, _differing(before.days, self._digests(self.sql, before.columns, EVERY_DAY))

    def _digests(self, rows: str, columns: Sequence[str], days: Sequence[Interval]) -> dict[int, tuple[int, int]]:
        if not days:
            return {}
        query = fill(
            "day_digests",
            rows=rows,
            day=day_of(self.job, "tick"),
            columns=", ".join(["0", *map(identifier, columns)]),
            wanted=" OR ".join(f"day BETWEEN {first} AND {last}" for first, last in days),
        )
        return {day: (count, digest % 2**64) for day, count, digest in self.job.database.rows(query)}


def _holds(intervals: Sequence[Interval], day: int) -> bool:
    return any(first <= day <= last for first, last in intervals)


def _differing(before: Mapping[int, object], now: Mapping[int, object]) -> list[Interval]:
    return merged((day, day) for day in {*before, *now} if before.get(day) != now.get(day))


@dataclass(frozen=True)
class SourceSurvey:
    job: Job
    source: TimedSource
    listing: Listing | None
    before: RecordedInput | None
    is_partial: bool
    """Whether some of its files were left unopened."""

    @cached_property
    def files(self) -> dict[str, InputFile] | None:
        """Each file with its days. Those that are new or changed are read to find them."""
        if self.listing is None:
            return None
        files = {name: InputFile(stamp) for name, stamp in self.listing.items()} | self._unchanged
        if self._is_numbered and (unread := files.keys() - self._unchanged.keys()):
            names, ticks = list(self.listing), self._file_ticks
            query = fill(
                "file_days",
                rows=self._select({f"tick_{i}": f"coalesce({tick}, {NEVER})" for i, tick in enumerate(ticks)}, unread),
                ticks=", ".join(f"tick_{i}" for i in range(len(ticks))),
                first=day_of(self.job, "earliest"),
                last=day_of(self.job, "latest"),
            )
            files |= {name: InputFile(self.listing[name], FOREVER, FOREVER) for name in unread}  # those with no rows
            for number, *found in self.job.database.rows(query):
                files[names[number]] = InputFile(self.listing[names[number]], *found)
        return files

    @cached_property
    def touched(self) -> list[Interval]:
        """The days on which rows may have changed."""
        before = self.before
        if before is None or before.files is None or self.files is None:
            return EVERY_DAY
        files = (*before.files.items(), *self.files.items())
        return merged((file.first, file.last) for name, file in files if name not in self._unchanged)

    @cached_property
    def files_touched(self) -> set[str]:
        """All that have a row on those days."""
        return overlapping(self.files or {}, self.touched)

    @cached_property
    def shape(self) -> dict[str, str]:
        table = self.job.tables[self.source]
        traits = {name: [table.types[name], table.formats.get(name), name in table.ranked] for name in self._columns}
        return {name: hashed([*own, name.lower() in table.untyped]) for name, own in traits.items()}

    @cached_property
    def compared(self) -> dict[Dating, tuple[Digests, list[Interval]]]:
        """By each dating that some node needs: the digests now, and the days that differ."""
        resolved = self.job.resolved
        found = (each for node in resolved.own_nodes for each in influences(resolved, node))
        holding = self.files_touched if self._is_numbered else None
        available = [f"row.{name}" for name in self.job.tables[self.source].types]
        compared = {}
        for dating in sorted({each.dating for each in found if each.source is self.source}):
            tick, columns = {"tick": self._tick(dating)}, [f"row.{name}" for name in self._columns]
            rows = SurveyedRows(self.job, self._select(tick), columns, available, self.is_partial, tick["tick"])
            before = self.before.digests.get(dating) if self.before else None
            compared[dating] = rows.compare(before, self.touched, self._select(tick, holding) if holding else None)
        return compared

    @property
    def record(self) -> RecordedInput:
        fingerprint = json.loads(json.dumps(self.job.tables[self.source].fingerprint, default=str))
        if self.files and self.is_partial:
            fingerprint["rows"] = sum(file.rows for file in self.files.values())
        return RecordedInput(
            fingerprint=fingerprint,
            files=self.files,
            shape=self.shape,
            columns=list(self.job.tables[self.source].columns),
            digests={dating: digests for dating, (digests, _) in self.compared.items()},
        )

    @property
    def cause(self) -> str:
        """What changed, in words."""
        name, before = self.source.name, self.before and self.before.files
        if not (self.files and before):
            return f"the rows of `{name}` changed"
        kinds = {
            "new": [file for file in self.files if file not in before],
            "changed": [file for file in self.files if file in before and file not in self._unchanged],
            "gone": [file for file in before if file not in self.files],
        }
        said = [f"{_some(files)} {'is' if len(files) == 1 else 'are'} {kind}" for kind, files in kinds.items() if files]
        return f"in `{name}`, {' and '.join(said)}" if said else f"the rows of `{name}` changed"

    @cached_property
    def _unchanged(self) -> dict[str, InputFile]:
        return unchanged_files(self.listing or {}, self.before)

    @cached_property
    def _columns(self) -> list[str]:
        wanted = hints(self.job.resolved, self.source).wanted
        return [name for name in self.job.tables[self.source].types if name.lower() in wanted]

    @cached_property
    def _is_numbered(self) -> bool:
        """Whether each file can be given days of its own. The versions of one record can be in any of them."""
        relation = f"FROM {identifier(self.source.relation)}"
        if self.listing is None or self.source.record:
            return False
        return FILE_NUMBER in self.job.database.types(relation)

    @property
    def _file_ticks(self) -> list[str]:
        resolved, availability = self.job.resolved, Availability(self.job.binding, self.source)
        time = resolved.time.value if resolved.row is self.source else None
        decided = [tried(availability.tick(time, first=True))] if time else []
        return [self._tick("known"), self._tick("event"), *decided]

    def _tick(self, dating: Dating) -> str:
        source, availability = self.source, Availability(self.job.binding, self.source)
        # A copy hides the one before it from its own time on, whenever its rows happened.
        copied = [availability.tick(source.snapshot)] if source.snapshot else []
        if dating == "known":
            return f"least({', '.join([f'earlier({availability.row(source)}, 1)', *copied])})"
        event = f"least({', '.join([availability.event(source) or ALWAYS, *copied, NEVER])})"
        if not source.record:
            return event
        record = [self.job.binding.raw(source, part, column).sql for part in source.record]
        is_named = all_of(f"{part} IS NOT NULL" for part in record)
        return f"CASE WHEN {is_named} THEN min({event}) OVER (PARTITION BY {', '.join(record)}) ELSE {event} END"

    def _select(self, columns: Mapping[str, str], files: Collection[str] | None = None) -> str:
        binding, read = self.job.binding, self.job.tables[self.source].types
        if files is None:
            return select_from(binding, self.source, read, columns)
        numbers = [str(number) for number, name in enumerate(self.listing or ()) if name in files]
        rows = select_from(binding, self.source, read, columns, also={"file": identifier(FILE_NUMBER)})
        return (
            rows if len(numbers) == len(self.listing or ()) else f"FROM ({rows}) WHERE file IN ({', '.join(numbers)})"
        )


def _some(files: Sequence[str]) -> str:
    return files[0] if len(files) == 1 else f"{len(files):,} files from {files[0]} on"


def compare_decisions(
    job: Job, plan: Plan, surveys: Mapping[TimedSource, SourceSurvey], before: Digests | None
) -> tuple[Digests, list[Interval]]:
    """Sums up all that a column can read of each decision's own row, with its place among those at the same time."""
    table = job.resolved.row
    if plan.scheduled:
        times = SurveyedRows(job, f"SELECT t AS tick FROM ({plan.scheduled.times})", ["tick"], ["tick"], False, "")
        return times.compare(before, EVERY_DAY)
    job.runner.prepare(plan.relations.steps if plan.rows.relation != table.relation else ())
    under = [surveys[source] for source in table.sources]
    touched = [days for survey in under for days in survey.touched]
    if touched and not isinstance(table, TimedSource):
        touched = EVERY_DAY
    steps, conditions = plan.rows.steps(), all_of(["t IS NOT NULL", plan.rows.chosen])

    def query(condition: str) -> str:
        columns = aliased({"tick": "t", "place": "row_number() OVER (PARTITION BY t ORDER BY row)"}, "*")
        return chained(steps, fill("decisions", columns=columns, rows=list(steps)[-1], conditions=condition))

    sql, is_partial = query(conditions), any(survey.is_partial for survey in under)
    columns = [name for name in job.database.types(sql) if name not in _POSITIONS]
    made_by = "" if isinstance(table, TimedSource) else repr(plan.relations.steps)
    rows = SurveyedRows(job, sql, columns, columns, is_partial, sql + made_by)
    return rows.compare(before, touched, query(all_of([conditions, on_days(job, touched).in_time])))
