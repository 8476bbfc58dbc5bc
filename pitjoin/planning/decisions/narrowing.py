"""For a few decisions, sources are cut down to their keys before versions are put in order, or tables made."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pitjoin.planning.binding import Binding
from pitjoin.planning.facts import Facts
from pitjoin.planning.made.relations import Relations
from pitjoin.planning.source_rows import loaded
from pitjoin.planning.stage import Stage
from pitjoin.planning.states import Narrowed, Viewpoint
from pitjoin.planning.steps import Input, Publish, View, reads
from pitjoin.planning.templates import aliased, all_of, fill, tried
from pitjoin.rules.form import expressions
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import ComputedNode, Key, LookupNode
from pitjoin.rules.timing import ResolvedTable, TimedSource, columns_of
from pitjoin.specs.quoting import identifier


@dataclass(frozen=True)
class Narrowing:
    relations: Relations
    stage: Stage
    _known: dict[tuple[ResolvedTable, tuple[Key, ...]], Narrowed] = field(default_factory=dict)
    _late: set[str] = field(default_factory=set)
    """The relations that rest on the decisions' keys."""

    def facts(self, nodes: Sequence[LookupNode], viewpoint: Viewpoint, unmasked: Collection[str]) -> Facts:
        """As `Relations.facts`, but from sources that are cut down, unless they are better read whole."""
        if (asked := (nodes[0].source, nodes[0].keys)) not in self._known:
            self._known[asked] = self._narrowed(nodes[0])
        facts = self.relations.facts(nodes, replace(viewpoint, narrowed=self._known[asked]), unmasked)
        self._move_late_steps()
        return facts

    def _move_late_steps(self) -> None:
        """What is made from those sources goes into the stage, where the keys are known."""
        for step in list(self.relations.steps):
            if not self._late.isdisjoint(reads(step)):
                self._late.add(step.name)
                self.relations.steps.remove(step)
                self.stage.steps.append(step)

    def _narrowed(self, node: LookupNode) -> Narrowed:
        binding, table = self.stage.binding, node.source
        copies = {name: _copies(binding, table, name) for key in node.keys for name in key.source.expression.columns}
        pairs = zip(node.keys, self.stage.keys(node), strict=True)
        keys = {key: ours for key, ours in pairs if all(copies[name] for name in key.source.expression.columns)}
        is_plain = isinstance(table, TimedSource) and not table.record
        if is_plain or not keys or any(source.snapshot for source in table.bases):
            return frozendict()
        self.stage.steps.append(wanted := Publish(self.relations.name(table, "keys"), (*dict.fromkeys(keys.values()),)))
        self._late.add(wanted.name)
        return frozendict(
            (source, self._rows(source, _matching(binding, node, keys, source, copies), wanted.name))
            for source in table.bases
        )

    def _rows(self, source: TimedSource, same_key: str, wanted: str) -> str:
        """The relation of the source's rows with a key that is `wanted`, and of their other versions."""
        binding, rows = self.stage.binding, f"{identifier(source.relation)} AS source"
        matched = f"{rows} SEMI JOIN {identifier(wanted)} AS wanted ON {same_key}"
        named = columns_of(*(each for _, table, each in expressions(binding.resolved) if source in table.bases))
        read = set(map(str.lower, named))
        shown = (name for name in binding.columns[source] if self.relations.identified or name.lower() in read)
        columns = ", ".join(f"source.{identifier(name)}" for name in shown)
        query = f"SELECT {columns} FROM {matched}"
        if source.record:
            values = loaded(binding, source, columns_of(*source.record))
            parts = (binding.raw(source, part, lambda name: values[f"row.{name}"]).sql for part in source.record)
            record = {f"record_{index}": part for index, part in enumerate(parts)}
            same = all_of(f"{part} IS NOT DISTINCT FROM touched.{name}" for name, part in record.items())
            touched = f"SELECT DISTINCT {aliased(record)} FROM {matched}"
            query = fill("records_with_keys", touched=touched, columns=columns, rows=rows, same=same)
        inputs = Input(source.relation, binding.together(source, source.record)), Input(wanted, whole=True)
        return self.relations.add(View(self.relations.name(source, "wanted"), query, inputs, materialized=True))


def _matching(
    binding: Binding,
    node: LookupNode,
    keys: Mapping[Key, str],
    source: TimedSource,
    copies: Mapping[str, Mapping[TimedSource, str]],
) -> str:
    """A condition: a row of `source` has the keys in these columns of `wanted`. The lookup may never meet the row."""

    def read(name: str) -> str:
        (value,) = loaded(binding, source, [copies[name][source]]).values()
        return value

    def same(key: Key) -> str:
        theirs, type = binding.term(node.source, key.source, read), binding.key_type(node, key)
        if theirs.unfit_as_key(type):  # a float that may be a rounded key stays, to be refused
            type = theirs.type
        return f"{tried(theirs.cast(type).sql)} = CAST(wanted.{identifier(keys[key])} AS {type})"

    return all_of(map(same, keys))


def _copies(binding: Binding, table: ResolvedTable, name: str) -> dict[TimedSource, str]:
    """The column that this one is a copy of in each source of the table's rows; none if they cannot be cut by it."""
    if not isinstance(table, MadeTable):
        return {table: name} if isinstance(table, TimedSource) and not table.timing(name).masked else {}
    ways = table.holders(name)
    if provider := table.providers.get(name):
        grouped_by = provider.expression.column if table.groups and isinstance(provider, ComputedNode) else None
        ways = [(provider.table, grouped_by)] if grouped_by else []
    is_alike = all(binding.columns[below][own] == binding.columns[table][name] for below, own in ways)
    found = [_copies(binding, below, own) for below, own in ways]
    pairs = {pair for each in found for pair in each.items()}
    is_everywhere = len(ways) == len(table.inputs) and all(found) and len(pairs) == len(table.bases)
    # A record that has changed its key would bring along a part of another group, on which a total may fail.
    may_move = any(source.record and own not in (part.column for part in source.record) for source, own in pairs)
    return dict(pairs) if is_alike and is_everywhere and not (table.groups and may_move) else {}
