"""Every rule that needs only the spec. A new rule is one more function here."""

from pitjoin.rules import form, leaks
from pitjoin.rules.faults import Faults
from pitjoin.rules.resolution import Resolved

RULES = (
    form.unsafe_expression,
    form.unknown_column,
    form.duplicate_name,
    form.cycle,
    form.source_not_allowed,
    form.incomplete_history,
    form.unlike_edges,
    leaks.lag_exceeds_horizon,
    leaks.missing_lag,
    leaks.static_but_timed,
    leaks.static_but_dated,
    leaks.untimed_row,
    leaks.untimed_column,
    leaks.untimed_label,
    leaks.after_outcome,
    leaks.label_as_feature,
    leaks.label_total_as_feature,
    leaks.history_lost,
    leaks.never_known,
    leaks.empty_window,
)


def apply_rules(resolved: Resolved) -> Faults:
    return Faults(resolved).plus(found for rule in RULES for found in rule(resolved))
