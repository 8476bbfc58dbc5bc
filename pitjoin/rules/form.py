"""Rules about a spec's form: its names, expressions and sources."""

from pitjoin.findings import Code, nearest
from pitjoin.rules.faults import Fault, Found
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import (
    DECISION_TIME,
    DerivedNode,
    KeyedNode,
    LabelNode,
    LookupNode,
    Node,
    TableNode,
    TimeNode,
)
from pitjoin.rules.resolution import SCHEDULE, Resolved
from pitjoin.rules.timing import ResolvedTable, TimedSource, columns_of
from pitjoin.specs.expressions import Expression
from pitjoin.specs.quoting import identifier


def expressions(resolved: Resolved) -> list[tuple[Node, ResolvedTable, Expression]]:
    """All that is evaluated over a table, and by which node. A table answers for the expressions that it declares."""
    declared = {table: dict.fromkeys(_declared(table)) for table in (*resolved.tables, resolved.row)}
    found: list[tuple[Node, ResolvedTable, Expression]] = []
    for node in resolved.nodes:
        if isinstance(node, TableNode):
            found += [(node, node.table, expression) for expression in declared[node.table]]
            continue
        own = [*((use.table, use.expression) for use in node.uses()), (node.table, node.own_event)]
        found += [(node, t, e) for t, e in own if e and (isinstance(node, TimeNode) or e not in declared[t])]
    return found


def _declared(table: ResolvedTable) -> list[Expression]:
    if not isinstance(table, TimedSource):
        return list(table.ties)
    named = map(table.parse, (*table.spec.columns, *table.spec.with_row))
    versions = (table.deleted, *table.ties, *table.sequence, *table.record)
    return list(filter(None, (*table.times, *versions, *table.clock_times(table.timings), *named)))


def unsafe_expression(resolved: Resolved) -> Found:
    over_nodes = [(node, node.expression) for node in resolved.nodes if isinstance(node, DerivedNode | LabelNode)]
    for node, expression in (*((node, e) for node, _, e in expressions(resolved)), *over_nodes):
        if expression.unsafe:
            help = (
                expression.advice
                or "an expression sees one row at a time; use a Window to aggregate and a Latest to look up"
            )
            yield node, Fault(Code.UNSAFE_EXPRESSION, f"has an expression with {expression.unsafe}", help)


def unknown_column(resolved: Resolved) -> Found:
    schemas = {table: set(table.schema) for table in (*resolved.tables, resolved.row) if table.schema is not None}
    for node, table, expression in expressions(resolved):
        for name in (name for name in expression.columns if table in schemas and name not in schemas[table]):
            place = "the schedule" if table.relation == SCHEDULE else f"`{table.name}`"
            features = resolved.by_name if isinstance(node, KeyedNode) and table is resolved.row else ()
            labels = [label.name for label in resolved.labels if node.is_label and label is not node]
            options = [*(table.schema or ()), *features, *labels]
            yield node, _unknown(name, expression, f"a column of {place}", _advice(name, expression, options))
    for node in resolved.features:
        for name in (name for name in node.needs if name not in resolved.by_name):
            help = nearest(name, [*(other for other in resolved.by_name if other != node.name), DECISION_TIME])
            yield node, _unknown(name, node.expression, "a feature", f"{help} (a Derived reads only other features)")


def _advice(name: str, expression: Expression, options: list[str]) -> str:
    """The nearest name, unless the fault is more likely in the quotes, or the expression is an attempt at a join."""
    bare = [option for option in options if " " in option and option.lower() in name.lower()]
    if bare and name == expression.text:
        return f"within an expression, a name with a space takes double quotes: {identifier(max(bare, key=len))}"
    if identifier(name) in expression.text and not expression.column:
        return f"double quotes mean a column, and text takes single quotes; {nearest(name, options)}"
    return expression.advice or nearest(name, options)


def _unknown(name: str, expression: Expression, what: str, help: str) -> Fault:
    nor = f", nor an expression ({expression.unparsed})" if expression.unparsed else ""
    return Fault(Code.UNKNOWN_COLUMN, f"reads `{name:.200}`, which is not {what}{nor}", help)


def duplicate_name(resolved: Resolved) -> Found:
    taken = {DECISION_TIME: "the decision time"}
    taken |= {label.known_at.lower(): "the time when the label is known" for label in resolved.labels}
    yield from _repeated([(node, node.name) for node in (*resolved.keeps, *resolved.features, *resolved.labels)], taken)
    for made in resolved.made:
        inherited = {name.lower(): f"`{below.name}`" for below in made.passed_on for name in _certain_columns(below)}
        own: list[tuple[Node, str]] = [(node, node.name) for node in made.nodes if node is not made.groups]
        yield from _repeated(own or [(resolved.declarations[made], name) for name in made.own_columns], inherited)
    tables: dict[str, object] = {}
    for table, node in resolved.declarations.items():
        identity = table.spec.identity if isinstance(table, TimedSource) else table
        if tables.setdefault(table.name.lower(), identity) != identity:
            help = "give each table its own name, so that `allowed_sources` can tell them apart"
            yield node, Fault(Code.DUPLICATE_NAME, "has the name of another source, over other data", help)


def _certain_columns(table: ResolvedTable) -> list[str]:
    if table.schema is None and isinstance(table, MadeTable):
        return [*table.own_columns, *(name for below in table.passed_on for name in _certain_columns(below))]
    return list(table.timings if table.schema is None and isinstance(table, TimedSource) else table.schema or ())


def _repeated(columns: list[tuple[Node, str]], taken: dict[str, str]) -> Found:
    for node, name in columns:
        if other := taken.get(name.lower()):
            help = "rename one of them; letter case does not tell names apart"
            yield node, Fault(Code.DUPLICATE_NAME, f"makes a column `{name}`, and so does {other}", help)
        taken.setdefault(name.lower(), node.title + (f" on line {node.place.line}" if node.place.line else ""))


def cycle(resolved: Resolved) -> Found:
    ordered = set(resolved.ordered)
    for node in (node for node in resolved.nodes if node not in ordered):
        path: dict[Node, None] = {}
        step = node
        while step not in path and len(path) < 20:
            path[step] = None
            step = next(below for below in resolved.under(step) if below not in ordered)
        names = tuple(below.name for below in (*path, step))
        says = "is built on itself" if step is node else "builds on features that are built on each other"
        yield node, Fault(Code.CYCLE, says, "break the loop: one of these must not read the next", names[1:])
    for node in resolved.means:
        if node in resolved.lineage([node.label]):
            says = f"averages the label `{node.label.name}`, which is built on it"
            yield node, Fault(Code.CYCLE, says, "key the label on something else", (node.label.name, node.name))


def source_not_allowed(resolved: Resolved) -> Found:
    allowed = {name.lower() for name in resolved.spec.allowed_sources}
    for node in resolved.features:
        direct = resolved.sources_read(node)
        for source, path in resolved.sources_under.get(node, {}).items():
            if _off_own_list(node, source):
                yield node, _not_allowed(source, "its own", path)
            elif source in direct and source.name.lower() not in allowed:
                yield node, _not_allowed(source, "the set's", path)
    for node in (node for table in resolved.made for node in table.nodes if node.feature):
        for lookup, via in resolved.traced(node).lookups:
            for source, path in lookup.source.sources.items():
                if _off_own_list(node, source):
                    yield node, _not_allowed(source, "its own", (*via, *path))


def _off_own_list(node: Node, source: TimedSource) -> bool:
    own = node.feature.allowed_sources if node.feature else None
    return own is not None and source.name.lower() not in map(str.lower, own)


def _not_allowed(source: TimedSource, whose: str, path: tuple[str, ...]) -> Fault:
    says = f"reads `{source.name}`, which is not in {whose} `allowed_sources`"
    help = f"remove the feature, or list `{source.name}` if this decision may use it"
    return Fault(Code.SOURCE_NOT_ALLOWED, says, help, (*path, source.name))


def incomplete_history(resolved: Resolved) -> Found:
    for table in resolved.sources:
        node = resolved.declarations[table]
        if table.record and not table.arrival:
            help = "set `arrival_time` to the column that says when each version was written"
            yield node, Fault(Code.MISSING_LAG, "has versions, but does not say when each arrived", help)
        if table.arrival and table.valid_to and not table.end_is_dated:
            help = (
                f"add columns={{{table.valid_to.text!r}: pj.Written(at=...)}}, with when the end was recorded; "
                "pj.Written() says that it arrives with the row"
            )
            yield node, Fault(Code.MISSING_LAG, "has rows that arrive late, so their `valid_to` may too", help)
        for name in columns_of(*table.record, *table.ties, *table.sequence) if table.record else ():
            if table.timing(name).after_row:
                help = "tell versions apart by columns that are known with the row"
                yield node, Fault(Code.NEVER_KNOWN, f"orders its versions by `{name}`, which is written later", help)


def unlike_edges(resolved: Resolved) -> Found:
    """An inclusive part gets its own edges by counting a tick sooner. That moves both edges, but these keep one."""
    for node in (node for node in resolved.nodes if isinstance(node, LookupNode) and node.has_edges_by_part):
        extent = node.extent
        if extent.to_date or (extent.is_max_age and extent.length is not None):
            what = "an `offset` beside `max_age` or a window to date"
            says = f"has {what}, but only some parts of `{node.source.name}` are inclusive"
            yield node, Fault(Code.INVALID_EXPRESSION, says, "give the parts the same `inclusive`, or read each apart")
