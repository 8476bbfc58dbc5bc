"""Rules about a spec's form: its names, expressions and sources."""

from collections.abc import Iterator

from pitjoin.findings import Code, nearest
from pitjoin.rules.faults import Fault
from pitjoin.rules.nodes import DECISION_TIME, LABEL_KNOWN_AT, Node
from pitjoin.rules.resolution import SCHEDULE, Resolved
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.expressions import Expression
from pitjoin.specs.quoting import identifier

Found = Iterator[tuple[Node, Fault]]


def expressions(node: Node) -> list[tuple[TimedSource, Expression]]:
    """All that a node evaluates over a table. A source answers for its own clocks."""
    table = node.table
    if node.kind != "source":
        own = [(reads[0].source if reads else table, expression) for expression, reads in node.uses()]
        return [
            (t, e) for t, e in (*own, (table, node.own_event)) if e and (node.kind == "time" or e not in _declared(t))
        ]
    return [(table, expression) for expression in _declared(table)]


def _declared(table: TimedSource) -> list[Expression]:
    named = map(table.parse, (*table.spec.columns, *table.spec.with_row))
    clocks = (table.event, table.arrival, table.valid_to, table.deleted, table.tie, *table.record)
    return list(filter(None, (*clocks, *table.clock_times(table.timings), *named)))


def unsafe_expression(resolved: Resolved) -> Found:
    for node in resolved.nodes:
        for expression in [node.value] if node.kind == "Derived" else [e for _, e in expressions(node)]:
            if expression and expression.unsafe:
                help = "an expression sees one row at a time; use a Window to aggregate and a Latest to look up"
                yield node, Fault(Code.UNSAFE_EXPRESSION, f"has an expression with {expression.unsafe}", help)


def unknown_column(resolved: Resolved) -> Found:
    for node in resolved.nodes:
        for table, expression in expressions(node):
            for name in expression.columns:
                if table.schema is not None and name not in table.schema:
                    place = "the schedule" if table.relation == SCHEDULE else f"`{table.name}`"
                    options = [*table.schema, *(resolved.by_name if node.keys and table is node.row else ())]
                    yield node, _unknown(name, expression, f"a column of {place}", _advice(name, expression, options))
        for name in node.needs:
            if name not in resolved.by_name and node.value:
                help = nearest(name, [*(other for other in resolved.by_name if other != node.name), DECISION_TIME])
                yield node, _unknown(name, node.value, "a feature", f"{help} (a Derived reads only other features)")


def _advice(name: str, expression: Expression, options: list[str]) -> str:
    """The nearest name, unless the fault is more likely in the quotes."""
    bare = [option for option in options if " " in option and option.lower() in name.lower()]
    if bare and name == expression.text:
        return f"within an expression, a name with a space takes double quotes: {identifier(max(bare, key=len))}"
    if identifier(name) in expression.text and not expression.column:
        return f"double quotes mean a column, and text takes single quotes; {nearest(name, options)}"
    return nearest(name, options)


def _unknown(name: str, expression: Expression, what: str, help: str) -> Fault:
    nor = f", nor an expression ({expression.unparsed})" if expression.unparsed else ""
    return Fault(Code.UNKNOWN_COLUMN, f"reads `{name:.200}`, which is not {what}{nor}", help)


def duplicate_name(resolved: Resolved) -> Found:
    taken = {DECISION_TIME: "the decision time", LABEL_KNOWN_AT: "the time when the label is known"}
    for node in resolved.nodes:
        if node.feature or node.is_label or node.kind == "keep":
            if other := taken.get(node.name.lower()):
                help = "rename one of them; letter case does not tell names apart"
                yield node, Fault(Code.DUPLICATE_NAME, f"makes a column `{node.name}`, and so does {other}", help)
            taken.setdefault(node.name.lower(), node.title + (f" on line {node.place.line}" if node.place.line else ""))
    tables: dict[str, object] = {}
    for node in resolved.declarations:
        if tables.setdefault(node.name.lower(), node.table.spec.identity) != node.table.spec.identity:
            help = "give each table its own name, so that `allowed_sources` can tell them apart"
            yield node, Fault(Code.DUPLICATE_NAME, "has the name of another source, over other data", help)


def cycle(resolved: Resolved) -> Found:
    ordered = {node for layer in resolved.layers for node in layer}
    for node in (node for node in resolved.nodes if node not in ordered):
        path: dict[Node, None] = {}
        step = node
        while step not in path and len(path) < 20:
            path[step] = None
            step = next(below for below in resolved.under(step) if below not in ordered)
        names = tuple(below.name for below in (*path, step))
        says = "is built on itself" if step is node else "builds on features that are built on each other"
        yield node, Fault(Code.CYCLE, says, "break the loop: one of these must not read the next", names[1:])


def source_not_allowed(resolved: Resolved) -> Found:
    allowed = {name.lower() for name in resolved.spec.allowed_sources}
    for node, tables in resolved.tables_under.items():
        if node.feature is None:
            continue
        own = node.feature.allowed_sources
        for table in tables:
            off_own = own is not None and table.name.lower() not in map(str.lower, own)
            if off_own or (tables[table] is node and table.name.lower() not in allowed):
                whose = "its own" if off_own else "the set's"
                says = f"reads `{table.name}`, which is not in {whose} `allowed_sources`"
                help = f"remove the feature, or list `{table.name}` if this decision may use it"
                yield node, Fault(Code.SOURCE_NOT_ALLOWED, says, help, _way_to(table, node, resolved))


def _way_to(table: TimedSource, node: Node, resolved: Resolved) -> tuple[str, ...]:
    path = []
    while (step := resolved.tables_under[node][table]) is not node:
        path.append((node := step).name)
    return (*path, table.name)


def incomplete_history(resolved: Resolved) -> Found:
    for node in resolved.declarations:
        table = node.table
        if table.record and not table.arrival:
            help = "set `arrival_time` to the column that says when each version was written"
            yield node, Fault(Code.MISSING_LAG, "has versions, but does not say when each arrived", help)
        if table.arrival and not table.end_is_dated:
            help = (
                f"add columns={{{table.spec.valid_to!r}: pj.Written(at=...)}}, with when the end was recorded; "
                "pj.Written() says that it arrives with the row"
            )
            yield node, Fault(Code.MISSING_LAG, "has rows that arrive late, so their `valid_to` may too", help)
        for name in columns_of(*table.record, table.tie) if table.record else ():
            if table.timing(name).after_row:
                help = "tell versions apart by columns that are known with the row"
                yield node, Fault(Code.NEVER_KNOWN, f"orders its versions by `{name}`, which is written later", help)
