"""From the definitions in a Feast repository to the text of a spec that gives the same historical values."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path

from pitjoin.findings import unusable
from pitjoin.scaffold import names
from pitjoin.scaffold.code import (
    RESERVED,
    TODO,
    PythonCode,
    argument,
    blank,
    block,
    call,
    has_secrets,
    keys,
    listing,
    module,
    source_place,
)
from pitjoin.scaffold.feast_formulas import UntranslatableError, as_sql, assignments
from pitjoin.scaffold.feast_recorder import Definition, Repository
from pitjoin.scaffold.profiles import profile
from pitjoin.scaffold.shapes import shape_of
from pitjoin.specs.data import Data
from pitjoin.specs.durations import spell
from pitjoin.specs.quoting import identifier

DOCSTRING = """The features of a Feast repository, with Feast's timing: a row is known at the instant of its timestamp.

If rows really come later than that, raise each `lag`. The values will then differ from Feast's, which read them early.
"""
_VIEWS = ("FeatureView", "BatchFeatureView", "StreamFeatureView", "batch_feature_view", "stream_feature_view")
_ON_DEMAND = ("OnDemandFeatureView", "on_demand_feature_view")
_NO_EQUIVALENT = {
    "LabelView": "labels are not features; declare a `Label` or an `Outcome`",
    "PushSource": "pushed rows are read only once they are in its batch source",
    "KafkaSource": "only its batch source is read",
    "KinesisSource": "only its batch source is read",
    "Permission": "pitjoin has no server to guard",
}


@dataclass
class FeastFeature:
    """One column of a set: a `Latest`, a `Column` of the request, or a `Derived` with the features that it reads."""

    view: str
    name: str
    function: str
    fields: dict[str, object]
    by: dict[str, str] = field(default_factory=dict)
    inputs: list[FeastFeature] = field(default_factory=list)

    @property
    def full_name(self) -> str:
        return f"{self.view}__{self.name}"


class FeastDraft:
    """Makes a `FeatureSet` of each service, and one of the views that are in none."""

    def __init__(self, repository: Repository, entity_rows: Data | None, folder: Path) -> None:
        self.repository, self.entity_rows, self.folder = repository, entity_rows, folder
        self.taken = {*RESERVED, "entity_rows"}
        self.left_out = {file: f"it could not be run: {error}" for file, error in repository.failures.items()}
        self.left_out |= {each["name"]: _NO_EQUIVALENT[each["kind"]] for each in self._of(*_NO_EQUIVALENT)}
        self.notes: list[str] = []
        self.sources: dict[str, str] = {}
        """The variable of each Feast source, by its definition as text."""
        self.statements: dict[str, str] = {}
        self.data = [entity_rows] if entity_rows else []
        services = {each["name"]: each.get("features", []) for each in self._of("FeatureService")}
        served = {view["name"] for views in services.values() for view in views}
        others = {view["name"]: view for view in self._of(*_VIEWS, *_ON_DEMAND) if view["name"] not in served}
        self.sets: dict[str, list[FeastFeature]] = {}
        for name, views in (*services.items(), ("other_views" if services else "all_views", others.values())):
            if features := [feature for view in views for feature in self._features(view)]:
                self.sets[names.fresh(name, self.taken)] = features
            elif name in services:
                self.left_out[name] = "none of its features could be carried over"
        if not self.sets:
            reasons = "; ".join(f"{name}: {why}" for name, why in self.left_out.items())
            raise unusable(f"{repository.folder} has no feature view that can be carried over", reasons)

    def _of(self, *kinds: str) -> list[Definition]:
        return [each for each in self.repository.definitions if each["kind"] in kinds and "name" in each]

    @contextmanager
    def _or_left_out(self, name: str) -> Iterator[None]:
        try:
            yield
        except UntranslatableError as error:
            self.left_out[name] = str(error)

    def _features(self, view: Definition) -> list[FeastFeature]:
        with self._or_left_out(view["name"]):
            if view["kind"] == "RequestSource":
                return [FeastFeature(view["name"], each["name"], "pj.Column", {}) for each in view["schema"]]
            if view["kind"] not in (*_VIEWS, *_ON_DEMAND):
                raise UntranslatableError(_NO_EQUIVALENT.get(view["kind"], f"pitjoin has no {view['kind']}"))
            if view.get("aggregations"):
                raise UntranslatableError("it aggregates; write each aggregation as a `Window` over the raw events")
            features = list(self._derived(view) if view["kind"] in _ON_DEMAND else self._latest(view))
            return [feature for feature in features if feature.name in view.get("selected", [feature.name])]
        return []

    def _latest(self, view: Definition) -> Iterator[FeastFeature]:
        source = view.get("source")
        if (
            view.get("udf")
            or view.get("feature_transformation")
            or not isinstance(source, dict)
            or source["kind"] in _VIEWS
        ):
            raise UntranslatableError("its rows come from a transformation; write that as an `Enrich` or a `Rollup`")
        source = source.get("batch_source") or source
        variable = PythonCode(self._source(source))
        join_keys = [(each.get("join_keys") or [each["name"]])[0] for each in view.get("entities") or []]
        by = {_stored(source, key): view.get("join_key_map", {}).get(key, key) for key in join_keys}
        declared = [each["name"] for each in view.get("schema") or [] if each["name"] not in join_keys]
        max_age = spell(timedelta(seconds=view["ttl"])) if view.get("ttl") else None
        for name in declared or [name for name in self._columns(source) if name not in join_keys]:
            fields = {"source": variable, "by": keys(by), "value": _stored(source, name), "max_age": max_age}
            yield FeastFeature(view.get("alias") or view["name"], name, "pj.Latest", fields, by)

    def _derived(self, view: Definition) -> Iterator[FeastFeature]:
        if view.get("mode", "pandas") != "pandas" or not view.get("udf") or view.get("write_to_online_store"):
            raise UntranslatableError("it is not a pandas function that runs on retrieval; write it as a `Derived`")
        frame, formulas = assignments(view["udf"])
        offered = [feature for source in view.get("sources", []) for feature in self._features(source)]
        for output in view.get("schema") or [{"name": name} for name in formulas]:
            with self._or_left_out(f"{view['name']}:{output['name']}"):
                if output["name"] not in formulas or not str(output.get("dtype", "Float")).startswith(("Float", "Int")):
                    raise UntranslatableError("it is not a number that the function assigns; write it as a `Derived`")
                feature = FeastFeature(view.get("alias") or view["name"], output["name"], "pj.Derived", {})
                cast = "" if str(output.get("dtype")).startswith("Int") else "::DOUBLE"
                feature.fields["value"] = as_sql(formulas[feature.name], frame, partial(_input, feature, offered, cast))
                yield feature

    def _data(self, source: Definition) -> Data | None:
        """None for a table that needs a connection."""
        if not source.get("path") or source.get("s3_endpoint_override"):
            return None
        data = Data(data=source["path"].removeprefix("file://"))
        return data if data.is_url else Data(data=self.repository.folder / data.data)

    def _columns(self, source: Definition) -> list[str]:
        """What Feast would infer for a view that has no schema."""
        data = self._data(source)
        if data is None or data.is_url or not Path(data.data).exists():
            raise UntranslatableError("it has no `schema`, and its source is not a local file to take one from")
        clocks = source["timestamp_field"], source.get("created_timestamp_column")
        columns = [(source.get("field_mapping") or {}).get(name, name) for name in profile(data, set()).families]
        return [name for name in columns if name not in clocks and not name.startswith("__")]

    def _source(self, source: Definition) -> str:
        if source.get("query") or not source.get("timestamp_field"):
            lacks = (
                "is a query, which could read the future unseen" if source.get("query") else "has no `timestamp_field`"
            )
            raise UntranslatableError(f"its source {lacks}; declare a `Source` for each table that it reads")
        if repr(source) not in self.sources:
            named = source.get("name") or source.get("table") or Path(source.get("path") or "source").stem
            name = self.sources[repr(source)] = names.fresh(named, self.taken)
            self.statements[name] = block(f"{name} = pj.Source(", self._source_arguments(name, source))
        return self.sources[repr(source)]

    def _source_arguments(self, name: str, source: Definition) -> Iterator[str]:
        if data := self._data(source):
            self.data.append(data)
            yield from source_place(name, data, self.folder)
        else:
            yield argument("name", name)
            yield blank("data", "a URL or an ADBC connection for this table")
            yield from [argument("table", source["table"])] if source.get("table") else []
        yield argument("event_time", _stored(source, source["timestamp_field"]))
        if created := source.get("created_timestamp_column"):
            yield argument("tie_break", _stored(source, created), "as in Feast; arrival_time would also wait for it")
            self.notes.append(
                f"As in Feast, `{name}` uses a row even before its `{created}`. "
                "If that is when rows really arrived, this reads the future: change `tie_break` to `arrival_time`."
            )
        yield from (argument("lag", "0s"), argument("inclusive", True), argument("timezone", "UTC"))

    def text(self) -> str:
        sets = {name: _with_inputs(features) for name, features in self.sets.items()}
        every = [feature for features in sets.values() for feature, _ in features]
        read = [*_join_keys(every), *dict.fromkeys(each.name for each in every if each.function == "pj.Column")]
        used = {feature.fields.get("source") for feature in every}
        statements = [statement for name, statement in self.statements.items() if name in used]
        statements.append(block("entity_rows = pj.Source(", [*self._entity_rows(), argument("with_row", read)]))
        statements += [_feature_set(name, features) for name, features in sets.items()]
        return module(DOCSTRING, statements, ["import os"] if any(map(has_secrets, self.data)) else [])

    def _entity_rows(self) -> Iterator[str]:
        time = "event_timestamp"
        if self.entity_rows:
            table = profile(self.entity_rows, set())
            time = table.find(time) or shape_of(table).time or time
            yield from source_place("entity_rows", table.data, self.folder)
        else:
            yield argument("name", "entity_rows")
            yield argument("data", "entity_rows.parquet", f"{TODO} the rows that you gave Feast as entity_df")
        yield from (argument("event_time", time), argument("timezone", "UTC"))


def _stored(source: Definition, name: str) -> str:
    """The column that the source's `field_mapping` renames to `name`."""
    return next((column for column, mapped in (source.get("field_mapping") or {}).items() if mapped == name), name)


def _input(feature: FeastFeature, offered: list[FeastFeature], cast: str, name: str) -> str:
    """Records that `feature` reads `name`, and gives SQL with a hole for the name that it has in a set."""
    found = [each for each in offered if name in (each.name, each.full_name)]
    if len(found) != 1:
        raise UntranslatableError(f"it reads `{name}`, which is not one feature that was carried over")
    feature.inputs += found
    return "{}" + cast


def _with_inputs(features: list[FeastFeature]) -> list[tuple[FeastFeature, bool]]:
    """Each feature once, and whether it is there only for others to read."""
    found = {feature.full_name: (feature, False) for feature in features}
    for feature in features:
        for read, _ in _with_inputs(feature.inputs):
            found.setdefault(read.full_name, (read, True))
    return list(found.values())


def _join_keys(features: list[FeastFeature]) -> list[str]:
    return list(dict.fromkeys(key for feature in features for key in feature.by.values()))


def _feature_set(name: str, features: list[tuple[FeastFeature, bool]]) -> str:
    """Features that share a name take their view's as a prefix, as with Feast's `full_feature_names`."""
    join_keys = _join_keys([feature for feature, _ in features])
    counts = Counter(name.lower() for name in (*join_keys, *(feature.name for feature, _ in features)))

    def column(feature: FeastFeature) -> str:
        return feature.name if counts[feature.name.lower()] == 1 else feature.full_name

    def declared(feature: FeastFeature, hidden: bool) -> str:
        fields = {"value": feature.name} | feature.fields if feature.function == "pj.Column" else dict(feature.fields)
        if feature.function == "pj.Derived":
            fields["value"] = str(fields["value"]).format(*(identifier(column(read)) for read in feature.inputs))
        fields["value"] = None if fields["value"] == column(feature) else fields["value"]
        return call(feature.function, name=column(feature), **fields, hidden=hidden or None)

    sources = dict.fromkeys(str(feature.fields.get("source", "entity_rows")) for feature, _ in features)
    lines = [
        argument("name", name),
        argument("decisions", call("pj.Decisions", source=PythonCode("entity_rows"), keep=join_keys, horizon="1d")),
        argument("allowed_sources", list(sources)),
        argument("features", listing(declared(*each) for each in features)),
    ]
    return block(f"{name} = pj.FeatureSet(", lines)
