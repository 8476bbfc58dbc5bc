"""Validation as one line of a test."""

from pitjoin.builds.validation import validate
from pitjoin.specs.feature_set import FeatureSet


def assert_valid(spec: FeatureSet, data: bool = True) -> None:
    """Fails, with every finding, unless `spec` validates. With `data=False` no table is opened."""
    __tracebackhide__ = True
    validation = validate(spec, data=data)
    if not validation.ok:
        raise AssertionError("\n\n".join([f"`{spec.name}` is not valid", *map(str, validation.findings)]))
