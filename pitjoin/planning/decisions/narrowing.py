"""For a few decisions, a source with versions is cut down to their records before its versions are put in order."""

from pitjoin.planning.made.relations import Relations
from pitjoin.planning.source_rows import loaded
from pitjoin.planning.stage import Stage
from pitjoin.planning.steps import Input, Publish, View
from pitjoin.planning.templates import aliased, all_of, fill
from pitjoin.rules.nodes import LookupNode
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.quoting import identifier


def narrowed(relations: Relations, stage: Stage, node: LookupNode) -> str | None:
    """Adds the steps that make such a relation, and gives its name. None where the whole source must be read."""
    binding, source = stage.binding, node.source
    keyed_on = columns_of(*(key.source.expression for key in node.keys))
    if not (isinstance(source, TimedSource) and source.record and node.keys):
        return None
    if any(source.timing(name).masked for name in keyed_on):
        return None
    columns = loaded(binding, source, (*keyed_on, *columns_of(*source.record)))

    def read(name: str) -> str:
        return columns[f"row.{name}"]

    ours = stage.keys(node)
    theirs = (binding.term(source, key.source, read).as_key(binding.key_type(node, key)) for key in node.keys)
    record = {f"record_{index}": binding.raw(source, part, read).sql for index, part in enumerate(source.record)}
    stage.steps.append(wanted := Publish(relations.name(source, "keys"), tuple(dict.fromkeys(ours))))
    query = fill(
        "records_with_keys",
        record=aliased(record),
        source=identifier(source.relation),
        wanted=identifier(wanted.name),
        same_key=all_of(f"{key} = wanted.{identifier(name)}" for key, name in zip(theirs, ours, strict=True)),
        same_record=all_of(f"{part} IS NOT DISTINCT FROM touched.{name}" for name, part in record.items()),
    )
    inputs = Input(source.relation, binding.together(source, source.record)), Input(wanted.name, whole=True)
    stage.steps.append(view := View(relations.name(source, "records"), query, inputs, materialized=True))
    return view.name
