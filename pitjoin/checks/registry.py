"""Every check that needs the data. A new check is one more function in one of these tuples."""

from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from pitjoin.checks import commits, decisions, grain, keys, results, sources
from pitjoin.checks.evidence import Arrivals, Inspection
from pitjoin.engines.protocol import Runner, Spine
from pitjoin.findings import Code
from pitjoin.planning.plan import Plan
from pitjoin.rules.faults import Fault, Found
from pitjoin.rules.nodes import Node
from pitjoin.rules.timing import TimedSource
from pitjoin.storage.tables import Table

Check = Callable[[Inspection], Found]

OF_THE_TABLE: tuple[Check, ...] = (
    decisions.decision_rows,
    grain.scheduled_at_midnight,
    grain.dates_among_timestamps,
    grain.days_under_made_clocks,
    grain.computed_local_days,
    grain.scattered_copies,
    grain.ambiguous_label_grain,
    results.undated_labels,
    results.overdue_labels,
    results.all_blank,
    sources.missing_times,
    sources.ends_early,
    sources.unmentioned_times,
    sources.static_table_with_a_clock,
    commits.late_commits,
    commits.altered_rows,
    commits.lost_entities_and_labels,
)
OF_EACH_STAGE: tuple[Check, ...] = (
    keys.unfit_float_keys,
    keys.todays_state,
    keys.lost_versions,
    keys.ambiguous_end,
    grain.ambiguous_grain,
    results.ambiguous_tie,
    keys.no_key_matches,
    results.no_row_matches,
)
"""These look at lookups, so they run on those inside each made table too."""


def apply_checks(
    plan: Plan, runner: Runner, spine: Spine, tables: Mapping[TimedSource, Table], rejected: Set[Node]
) -> tuple[list[tuple[Node, Fault]], list[Arrivals]]:
    """A blank column is not worth a warning where it is `rejected` already, or another finding says why."""
    inner = [
        (stage, spine.subprograms[name]) for name, stage in plan.relations.stages.items() if name in spine.subprograms
    ]
    whole = Inspection(plan, plan.stage, runner, spine, tables)
    stages = [whole, *(Inspection(plan, stage, runner, own, tables) for stage, own in inner)]
    runs = [(check, whole) for check in OF_THE_TABLE]
    runs += [(check, stage) for stage in stages for check in OF_EACH_STAGE]

    def attempt(number: int) -> list[tuple[Node, Fault]]:
        check, inspection = runs[number]
        return list(check(replace(inspection, names=count(number, len(runs)))))

    askers: list[Callable[[], Any]] = [partial(sources.real_arrivals, whole)]
    askers += [partial(attempt, number) for number in range(len(runs))]
    arrivals, *answers = runner.together(askers)
    found = [*(pair for own in answers for pair in own), *sources.late_arrivals(whole, arrivals)]
    explained = {*rejected, *(node for node, fault in found if fault.code != Code.ALL_BLANK)}
    blank, resolved = {node for node, fault in found if fault.code == Code.ALL_BLANK}, plan.binding.resolved

    def is_news(node: Node) -> bool:
        return node not in explained and (explained | blank).isdisjoint(resolved.under(node))

    return [(node, fault) for node, fault in found if fault.code != Code.ALL_BLANK or is_news(node)], arrivals
