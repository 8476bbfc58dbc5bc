"""`diff`: compares two specs or built tables."""

import codecs
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
lazy import numpy as np

from pitjoin.findings import unusable
from pitjoin.rules.descriptions import described
from pitjoin.rules.nodes import DECISION_TIME, Node, TargetMeanNode
from pitjoin.rules.resolution import Resolved
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.specs.sources import Source
from pitjoin.updating.definitions import definition, node_key
from pitjoin.updating.review.loosening import loosenings
from pitjoin.updating.review.report import ChangedValues, ColumnChange, Diff, OptionChange
lazy from pitjoin.audits.tables.differences import differs, pair
lazy from pitjoin.builds.building import build
lazy from pitjoin.builds.built import Built, load


def diff(
    old: FeatureSet | Built | str | os.PathLike[str],
    new: FeatureSet | Built | str | os.PathLike[str],
    *,
    data: bool | None = None,
    fail_on_loosening: bool = False,
) -> Diff:
    """Lists the columns that are added, removed and redefined, and every loosening of timing.

    Each side is a spec, a built table, or the path of a table or of a spec in JSON. With `data`, a spec is built and
    the values are compared; by default they are only where both sides are tables already. With `fail_on_loosening`,
    any loosening makes `ok` false.
    """
    sides = [_opened(old), _opened(new)]
    are_specs = [isinstance(side, FeatureSet) for side in sides]
    before, after = (
        Resolved(side if all(are_specs) and isinstance(side, FeatureSet) else _recorded(side)) for side in sides
    )
    values = _values(*map(_built, sides)) if data or (data is None and not any(are_specs)) else None
    columns, options = list(_columns(before, after)), list(_options(before, after))
    return Diff(after.spec.name, loosenings(before, after), columns, options, values, fail_on_loosening)


def _opened(side: Any) -> FeatureSet | Built:
    if isinstance(side, FeatureSet) or isinstance(side, Built):  # noqa: SIM101  (two specs never import the engines)
        return side
    if not isinstance(side, str | os.PathLike):
        raise unusable(f"cannot compare a {type(side).__name__}", "pass a FeatureSet, a built table, or a path")
    path = Path(side).expanduser()
    if path.suffix.lower() == ".py":
        raise unusable(f"{path} is a Python file", "import it and pass its FeatureSet, or run `pitjoin diff`")
    if path.suffix.lower() == ".json" and path.is_file():
        return _validated(path.read_bytes().removeprefix(codecs.BOM_UTF8), str(path))
    return load(path)


def _recorded(side: FeatureSet | Built) -> FeatureSet:
    """The spec as a manifest has it, where a table in memory is known only by the name of its source."""

    def placed(part: dict[str, Any]) -> dict[str, Any]:
        is_in_memory = isinstance(part.get("data"), dict) and "in_memory" in part["data"]
        return part | {"data": f"<{part['name']}>"} if is_in_memory else part

    text = side.model_dump_json() if isinstance(side, FeatureSet) else json.dumps(side.manifest["spec"])
    return _validated(json.dumps(json.loads(text, object_hook=placed)), "the table's manifest")


def _validated(text: str | bytes, place: str) -> FeatureSet:
    try:
        return FeatureSet.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        parts = [f"cannot read the spec in {place}", ".".join(map(str, first["loc"])), first["msg"]]
        raise unusable(": ".join(filter(None, parts))) from None


def _columns(old: Resolved, new: Resolved) -> Iterator[ColumnChange]:
    before, after = ({column.name: column.definition for column in described(side)} for side in (old, new))
    redefined = _redefined(old, new)
    for name, meaning in after.items():
        if name not in before:
            yield ColumnChange(name, "added", None, meaning)
        elif name in redefined:
            yield ColumnChange(name, "redefined", before[name], meaning)
    yield from (ColumnChange(name, "removed", meaning, None) for name, meaning in before.items() if name not in after)


def _redefined(old: Resolved, new: Resolved) -> set[str]:
    before = {node_key(node): definition(old, node) for node in old.own_nodes}
    changed = {node for node in new.own_nodes if before.get(node_key(node)) != definition(new, node)}

    def is_changed(node: Node) -> bool:
        lineage = new.lineage([node])
        means = (each for each in lineage if isinstance(each, TargetMeanNode))
        return not changed.isdisjoint([*lineage, *new.lineage(mean.label for mean in means)])

    names = {node.name for node in (*new.keeps, *new.features, *new.labels) if is_changed(node)}
    names |= {label.known_at for label in new.labels if label.name in names}
    return names | {DECISION_TIME} if new.time in changed else names


def _options(old: Resolved, new: Resolved) -> Iterator[OptionChange]:
    before, after = _declared(old), _declared(new)
    for subject, options in after.items():
        for option in dict.fromkeys([*options, *before[subject]]) if subject in before else ():
            if (was := before[subject].get(option)) != (now := options.get(option)):
                yield OptionChange(subject, option, was, now)


def _declared(resolved: Resolved) -> dict[str, dict[str, Any]]:
    """The options that no column's definition shows, each under a dotted name."""
    spec, decisions = resolved.spec, resolved.spec.decisions
    declared = {
        "the feature set": {"name": spec.name, "allowed_sources": sorted(spec.allowed_sources)},
        "the decisions": {"source": decisions.source.name} | decisions.model_dump(mode="json", exclude={"source"}),
    }
    for table in spec.tables:
        options = table.model_dump(mode="json", exclude={"source", "sources", "features"})
        if isinstance(table, Source):
            declared[f"the source `{table.name}`"] = options
        else:
            declared[f"the table `{table.name}`"] = options | {"rows from": [each.name for each in table.inputs]}
    for label in spec.all_labels:
        declared[f"the label `{label.name}`"] = label.model_dump(
            mode="json", include={"observed_until", "drop_unknown"}
        )
    return {subject: dict(_flattened(options)) for subject, options in declared.items()}


def _flattened(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in options.items():
        yield from _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _built(side: FeatureSet | Built) -> Built:
    return build(side) if isinstance(side, FeatureSet) else side


def _values(old: Built, new: Built) -> ChangedValues:
    before, after = old.to_arrow(), new.to_arrow()
    ids = [*(name for name in new.names("keep") if name in old.names("keep")), DECISION_TIME]
    common = [name for name in after.column_names if name in before.column_names and name not in ids]
    places = pair(before, after, ids, common)
    ours, theirs = np.flatnonzero(places >= 0), places[places >= 0]
    changed = {name: differs(after[name].take(theirs), before[name].take(ours)) for name in common if len(ours)}
    fractions = {name: float(mask.mean()) for name, mask in changed.items()}
    return ChangedValues(len(ours), len(before) - len(ours), len(after) - len(ours), fractions)
