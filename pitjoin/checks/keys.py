"""Checks on how a source's keys meet the decisions'."""

from pitjoin.checks.evidence import Evidence, Inspection, SourceLookup, evidence, sampling
from pitjoin.findings import Code
from pitjoin.planning.templates import fill
from pitjoin.planning.timing.availability import Availability, known_after
from pitjoin.planning.timing.ticks import ALWAYS, NEVER, SECOND, wall_time
from pitjoin.rules.faults import Fault, Found
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.durations import DAY, MICROSECOND
from pitjoin.specs.quoting import identifier

FEWEST_KEYS = 100
"""With fewer, one row for each may be chance."""
_GLANCES = (4_096, 400_000)
_FLOAT_HELP = (
    "store the key as an integer; a float this large has already lost digits, and a fraction matches no integer"
)


def unfit_float_keys(inspection: Inspection) -> Found:
    binding, ask = inspection.binding, inspection.runner.gather
    for name, (owner, term) in inspection.stage.unfit_keys.items():
        if found := inspection.decisions(f"{identifier(name)} IS NOT NULL", [name], {term.expression.text: name}):
            yield owner, found.of(Fault(Code.KEY_TYPE_MISMATCH, _unfit(term.expression.text, found), _FLOAT_HELP))
    for facts in (measures.facts for measures, _ in inspection.stage.lookups if measures.facts.node.matches_row):
        for key in facts.node.keys:
            value, states = binding.term(facts.table, key.source, facts.states.value_as_of), facts.states
            if not (unfit := value.unfit_as_key(binding.key_type(facts.node, key))):
                continue
            rows, text = f"({states.query({'unfit': unfit}, [f'{unfit} IS NOT NULL'])})", key.source.expression.text
            if total := sum(n for (n,) in ask(f"SELECT count(*) FROM {rows}", states.relation, states.record)):
                found = evidence(total, ask(sampling({text: "unfit"}, rows), states.relation, states.record))
                fault = Fault(Code.KEY_TYPE_MISMATCH, _unfit(f"{facts.table.name}.{text}", found), _FLOAT_HELP)
                yield from ((node, found.of(fault)) for node in facts.nodes)


def _unfit(key: str, found: Evidence) -> str:
    return f"matches the float `{key}` to integers, but on {found} it is not an exact integer"


def no_key_matches(inspection: Inspection) -> Found:
    if inspection.plan.rows.selection.is_narrow and inspection.stage is not inspection.plan.stage:
        return  # the made table may have only a few of its rows
    for measures, lookup in inspection.stage.lookups:
        parts = [found for found in inspection.source_lookups if found.lookup is lookup and found.keys]
        if not (parts and inspection.spine.rows) or inspection.found_any([own[0] for own in measures.of.values()]):
            continue
        if not any(inspection.reaching(found, found.rows({}), [(ALWAYS, NEVER)]) for found in parts):
            keys = ", ".join(f"`{key.source.expression.text}`" for key in measures.facts.node.keys)
            says = f"finds no row of `{measures.facts.table.name}` with any decision's {keys}"
            help = "look for a difference in letter case, spaces or leading zeros, or for the wrong column"
            yield from ((node, Fault(Code.NO_KEY_MATCHES, says, help, severity="warning")) for node in measures.of)


def todays_state(inspection: Inspection) -> Found:
    """One row for each key, some dated after their decision, is what a table that is updated in place looks like."""
    for found in inspection.source_lookups:
        source, event = found.source, found.source.event
        if not (event and may_be_todays_state(inspection, found)):
            continue
        rows = found.rows({"dated": Availability(inspection.binding, source).tick(event, first=True)}, [event])
        if affected := inspection.reaching(found, rows, [(ALWAYS, "dated")]):
            says = (
                f"reads `{source.name}`, which looks like today's state: "
                f"one row for each key, dated after the decision on {affected}"
            )
            help = "if rows are updated in place, read a log of the changes; if they are not, set overwritten=False"
            yield from (
                (node, affected.of(Fault(Code.HISTORY_LOST, says, help, (source.name,)))) for node in found.nodes
            )


def may_be_todays_state(inspection: Inspection, found: SourceLookup) -> bool:
    """Whether a source has one row for each key, and nothing says that it keeps its past."""
    source, event = found.source, found.source.event
    keeps_its_past = source.spec.overwritten is not None or source.record or source.snapshot or source.commits
    if keeps_its_past or found.nodes[0].is_label or not (event and found.keys and found.has_all_keys):
        return False
    is_series = not set(event.columns).isdisjoint(columns_of(*found.keys.values()))
    is_series = is_series or any(inspection.binding.raw(source, key).is_time for key in found.keys.values())
    return not is_series and inspection.tables[source].rows >= FEWEST_KEYS and _one_row_each(inspection, found)


def _one_row_each(inspection: Inspection, found: SourceLookup) -> bool:
    """In a log, a repeated key turns up within the first rows."""
    source, ask = found.source, inspection.runner.gather
    query = f"SELECT count(*), count(DISTINCT ({', '.join(found.today()[1])})) FROM ({found.rows({})}"
    for limit in (limit for limit in _GLANCES if limit < inspection.tables[source].rows):
        if any(rows > keys for rows, keys in ask(f"{query} LIMIT {limit})", source.relation)):
            return False
    counts = ask(f"{query})", source.relation, inspection.binding.together(source, found.keys.values()))
    return all(rows == keys for rows, keys in counts) and sum(keys for _, keys in counts) >= FEWEST_KEYS


def ambiguous_end(inspection: Inspection) -> Found:
    """Rows that resume a day or a second after they end were stored with their last valid day or second."""
    for found in inspection.keyed_lookups:
        source, node = found.source, found.nodes[0]
        if source.spec.valid_to and not node.include_ended and (unit := _usual_gap(inspection, found, source)):
            says = (
                f"reads `{source.name}`, whose rows mostly resume one {unit} after `{source.spec.valid_to}`, "
                "so a gap would show the model each change as it happens"
            )
            help = f"if that is the last {unit} on which a row is true, declare it as `valid_through`"
            yield from ((node, Fault(Code.AMBIGUOUS_END, says, help, (source.name,))) for node in found.nodes)


def _usual_gap(inspection: Inspection, found: SourceLookup, source: TimedSource) -> str | None:
    if not (source.event and source.valid_to):
        return None
    binding, times = inspection.binding, {"starts": source.event, "ends": source.valid_to}
    walls = {name: f"epoch_us({wall_time(binding.raw(source, time), source)})" for name, time in times.items()}
    keys = ", ".join(["0", *found.today()[1]])
    rows = found.rows(walls, list(times.values()))
    query = fill("gaps", rows=rows, keys=keys, day=DAY // MICROSECOND, second=SECOND // MICROSECOND)
    together = binding.together(source, source.record or found.keys.values())
    answers = inspection.runner.gather(query, source.relation, together)
    resumed, days, seconds = (sum(answer[index] for answer in answers) for index in range(3))
    return "day" if 2 * days > resumed else "second" if 2 * seconds > resumed else None


def lost_versions(inspection: Inspection) -> Found:
    """A Delta or Iceberg table cannot say what it held before its oldest version that is left."""
    for found in inspection.source_lookups:
        start, at = inspection.tables[found.source].history_start, found.lookup.at
        if start and not found.nodes[0].is_label:
            tick = inspection.binding.ticks.moment(start, found.source, first=True)
            if not found.source.event and (viewpoint := found.measures.facts.viewpoint).event_ticks:
                tick = known_after(inspection.binding, tick, viewpoint.event_lags, viewpoint.event_ticks - 1)
            if affected := inspection.decisions(f"{identifier(at)} <= {tick}", [at]):
                says = f"reads `{found.source.name}`, whose history starts at {start}, after the decision on {affected}"
                help = "leave those decisions out with `where`, and keep the table's old versions for longer"
                fault = affected.of(Fault(Code.HISTORY_LOST, says, help, (found.source.name,)))
                yield from ((node, fault) for node in found.nodes)
