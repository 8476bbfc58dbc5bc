"""Point-in-time feature tables: every value as it could have been known when the decision was made."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pitjoin.audits.evaluation.screening import screen as screen
    from pitjoin.audits.evaluation.splits import TimeSplit as TimeSplit
    from pitjoin.audits.evaluation.suspects import Screen as Screen
    from pitjoin.audits.evaluation.transformer import FeatureTransformer as FeatureTransformer
    from pitjoin.audits.leakage.auditing import audit as audit
    from pitjoin.audits.leakage.comparison import Comparison as Comparison
    from pitjoin.audits.leakage.comparison import compare as compare
    from pitjoin.audits.leakage.explanation import Explanation as Explanation
    from pitjoin.audits.leakage.explanation import explain as explain
    from pitjoin.audits.leakage.verdicts import Audit as Audit
    from pitjoin.audits.monitoring.skew import skew as skew
    from pitjoin.audits.monitoring.skew_report import Skew as Skew
    from pitjoin.audits.probe.probing import probe as probe
    from pitjoin.audits.probe.report import Probe as Probe
    from pitjoin.builds.assertion import assert_valid as assert_valid
    from pitjoin.builds.building import build as build
    from pitjoin.builds.built import Built as Built
    from pitjoin.builds.built import load as load
    from pitjoin.builds.description import Description as Description
    from pitjoin.builds.description import describe as describe
    from pitjoin.builds.script import to_sql as to_sql
    from pitjoin.builds.validation import Validation as Validation
    from pitjoin.builds.validation import validate as validate
    from pitjoin.findings import Finding as Finding
    from pitjoin.findings import PitjoinError as PitjoinError
    from pitjoin.scaffold.scaffolding import init as init
    from pitjoin.serving.scorer import Scorer as Scorer
    from pitjoin.specs.data import Data as Data
    from pitjoin.specs.decisions import Decisions as Decisions
    from pitjoin.specs.feature_set import FeatureSet as FeatureSet
    from pitjoin.specs.features import Column as Column
    from pitjoin.specs.features import Derived as Derived
    from pitjoin.specs.features import Latest as Latest
    from pitjoin.specs.features import TargetMean as TargetMean
    from pitjoin.specs.features import Window as Window
    from pitjoin.specs.labels import Label as Label
    from pitjoin.specs.labels import Outcome as Outcome
    from pitjoin.specs.made import Enrich as Enrich
    from pitjoin.specs.made import Rollup as Rollup
    from pitjoin.specs.made import Union as Union
    from pitjoin.specs.sources import Source as Source
    from pitjoin.specs.sources import Written as Written
    from pitjoin.updating.report import Update as Update
    from pitjoin.updating.review.diffing import diff as diff
    from pitjoin.updating.review.report import Diff as Diff
    from pitjoin.updating.updating import update as update

__version__ = "0.1.0"

# Each name is imported on first use, so that a command pays only for what it runs.
_NAMES = {
    "audits.leakage.auditing": ("audit",),
    "audits.leakage.comparison": ("Comparison", "compare"),
    "audits.leakage.explanation": ("Explanation", "explain"),
    "audits.probe.report": ("Probe",),
    "audits.probe.probing": ("probe",),
    "audits.leakage.verdicts": ("Audit",),
    "builds.description": ("Description", "describe"),
    "audits.evaluation.screening": ("screen",),
    "audits.monitoring.skew": ("skew",),
    "audits.monitoring.skew_report": ("Skew",),
    "audits.evaluation.splits": ("TimeSplit",),
    "audits.evaluation.suspects": ("Screen",),
    "audits.evaluation.transformer": ("FeatureTransformer",),
    "builds.assertion": ("assert_valid",),
    "builds.building": ("build",),
    "builds.built": ("Built", "load"),
    "builds.script": ("to_sql",),
    "scaffold.scaffolding": ("init",),
    "serving.scorer": ("Scorer",),
    "builds.validation": ("Validation", "validate"),
    "findings": ("Finding", "PitjoinError"),
    "specs.data": ("Data",),
    "specs.decisions": ("Decisions",),
    "specs.feature_set": ("FeatureSet",),
    "specs.features": ("Column", "Derived", "Latest", "TargetMean", "Window"),
    "specs.labels": ("Label", "Outcome"),
    "specs.made": ("Enrich", "Rollup", "Union"),
    "specs.sources": ("Source", "Written"),
    "updating.report": ("Update",),
    "updating.review.diffing": ("diff",),
    "updating.review.report": ("Diff",),
    "updating.updating": ("update",),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'pitjoin' has no attribute {name!r}")
        return getattr(import_module(f"pitjoin.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
