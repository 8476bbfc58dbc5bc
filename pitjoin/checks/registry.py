"""Every check that needs the data. A new check is one more function here."""

from pitjoin.checks import decisions, grain, keys, results, sources

CHECKS = (
    decisions.decision_rows,
    keys.unfit_float_keys,
    keys.todays_state,
    grain.ambiguous_grain,
    grain.scheduled_at_midnight,
    grain.dates_among_timestamps,
    grain.ambiguous_label_grain,
    results.ambiguous_tie,
    results.undated_labels,
    results.overdue_labels,
    keys.no_key_matches,
    results.no_row_matches,
    sources.missing_times,
    sources.ends_early,
    sources.unmentioned_times,
    sources.late_arrivals,
)
