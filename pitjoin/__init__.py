"""Point-in-time feature tables: every value as it could have been known when the decision was made."""

# Each name is imported on first use, so that a command pays only for what it runs.
lazy from pitjoin.audits.evaluation.screening import screen
lazy from pitjoin.audits.evaluation.splits import TimeSplit
lazy from pitjoin.audits.evaluation.suspects import Screen
lazy from pitjoin.audits.evaluation.transformer import FeatureTransformer
lazy from pitjoin.audits.leakage.auditing import audit
lazy from pitjoin.audits.leakage.comparison import Comparison, compare
lazy from pitjoin.audits.leakage.explanation import Explanation, explain
lazy from pitjoin.audits.leakage.verdicts import Audit
lazy from pitjoin.audits.monitoring.skew import skew
lazy from pitjoin.audits.monitoring.skew_report import Skew
lazy from pitjoin.audits.probe.probing import probe
lazy from pitjoin.audits.probe.report import Probe
lazy from pitjoin.builds.assertion import assert_valid
lazy from pitjoin.builds.building import build
lazy from pitjoin.builds.built import Built, load
lazy from pitjoin.builds.description import Description, describe
lazy from pitjoin.builds.script import to_sql
lazy from pitjoin.builds.validation import Validation, validate
lazy from pitjoin.findings import Finding, PitjoinError
lazy from pitjoin.scaffold.scaffolding import init
lazy from pitjoin.serving.scorer import Scorer
lazy from pitjoin.specs.data import Data
lazy from pitjoin.specs.decisions import Decisions
lazy from pitjoin.specs.feature_set import FeatureSet
lazy from pitjoin.specs.features import Column, Derived, Latest, TargetMean, Window
lazy from pitjoin.specs.labels import Label, Outcome
lazy from pitjoin.specs.made import Enrich, Rollup, Union
lazy from pitjoin.specs.sources import Source, Written
lazy from pitjoin.updating.report import Update
lazy from pitjoin.updating.review.diffing import diff
lazy from pitjoin.updating.review.report import Diff
lazy from pitjoin.updating.updating import update

__version__ = "0.1.0"
__all__ = [
    "Audit",
    "Built",
    "Column",
    "Comparison",
    "Data",
    "Decisions",
    "Derived",
    "Description",
    "Diff",
    "Enrich",
    "Explanation",
    "FeatureSet",
    "FeatureTransformer",
    "Finding",
    "Label",
    "Latest",
    "Outcome",
    "PitjoinError",
    "Probe",
    "Rollup",
    "Scorer",
    "Screen",
    "Skew",
    "Source",
    "TargetMean",
    "TimeSplit",
    "Union",
    "Update",
    "Validation",
    "Window",
    "Written",
    "assert_valid",
    "audit",
    "build",
    "compare",
    "describe",
    "diff",
    "explain",
    "init",
    "load",
    "probe",
    "screen",
    "skew",
    "to_sql",
    "update",
    "validate",
]
