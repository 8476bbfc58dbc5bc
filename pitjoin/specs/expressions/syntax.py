"""DuckDB's parser and its inverse: from SQL to a tree of JSON nodes, and back."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from threading import Lock
from typing import Any

lazy import duckdb

from pitjoin.specs.expressions.model import placeholder
from pitjoin.specs.quoting import literal

Node = dict[str, Any]

MOST_TERMS = 2_500
"""In one sum. DuckDB's parser nests each term a level deeper than the next."""
NO_THREADS = {"threads": 1, "async_threads": 0}
"""For a connection that stays open. A forked process would abort as it exits, on ending threads that it lacks."""
_SEPARATOR = f"next_{os.urandom(8).hex()}"
_VERBATIM = re.compile(f"{_SEPARATOR}_([0-9a-f]+)")
_LEVELS_AT_ONCE = 40
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[][{}]|[^][{}:,"]+')


class _Parser:
    """A connection that holds no data and can open no file."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._connections: dict[int, Any] = {}

    def unlock(self) -> None:
        """After a fork, the thread that held the lock is gone."""
        self._lock = Lock()

    def ask(self, query: str) -> list[Any]:
        with self._lock:
            # An inherited connection may be in the middle of a query, so a child neither uses it nor closes it.
            if os.getpid() not in self._connections:
                config = {"enable_external_access": False, "autoload_known_extensions": False, **NO_THREADS}
                self._connections[os.getpid()] = connection = duckdb.connect(config={**config})
                connection.execute(f"SET max_expression_depth = {MOST_TERMS + 100}").fetchall()
            try:
                return list(self._connections[os.getpid()].execute(query).fetchall())
            except duckdb.SerializationException as error:
                raise RecursionError("the tree is too deep for DuckDB to write out") from error


_PARSER = _Parser()
ask = _PARSER.ask
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_PARSER.unlock)


def parse_select(text: str) -> Node:
    """DuckDB's reading of `SELECT text`: its `statements`, or an `error_message`."""
    query = literal(f"SELECT {text}\n")
    ((serialized,),) = ask(f"SELECT json_serialize_sql({query}, skip_empty := false)")
    try:
        return dict(json.loads(serialized))
    except RecursionError:
        return dict(_load_deep_json(serialized))


def _load_deep_json(text: str) -> Any:
    """`json.loads` without recursion. Each term of a sum is nested inside the next."""
    unfinished: list[list[Any]] = [[]]
    for token in _JSON_TOKEN.findall(text):
        if token in ("[", "{"):
            unfinished.append([])
        elif token in ("]", "}"):
            items = unfinished.pop()
            unfinished[-1].append(items if token == "]" else dict(zip(items[::2], items[1::2], strict=True)))
        else:
            unfinished[-1].append(json.loads(token))
    return unfinished[0][0]


def parse_node(sql: str) -> Node:
    """The tree of one expression that is known to be well formed."""
    return dict(parse_select(sql)["statements"][0]["node"]["select_list"][0])


@cache
def plain_select() -> Node:
    """A SELECT with no items and no clauses."""
    return {**parse_select("1")["statements"][0]["node"], "select_list": []}


def to_sql(nodes: Sequence[Node]) -> list[str]:
    """The SQL of each node, in one call to DuckDB unless a tree is deep."""
    try:
        return _write(nodes)
    except RecursionError:
        for node in nodes:
            _write_deep_parts(node, 0)
        return _write(nodes)


def _write(nodes: Sequence[Node]) -> list[str]:
    items = [item for node in nodes for item in (column_node(_SEPARATOR), {**node, "alias": ""})]
    tree = {"error": False, "statements": [{"node": {**plain_select(), "select_list": items[1:]}}]}
    ((select,),) = ask(f"SELECT json_deserialize_sql({literal(json.dumps(tree))})")
    select = _VERBATIM.sub(lambda match: f"({bytes.fromhex(match[1]).decode()})", select)
    return list(select.removeprefix("SELECT ").split(f", {_SEPARATOR}, "))


def _write_deep_parts(node: Node, depth: int) -> None:
    """DuckDB writes out only so many levels at once."""
    for child in children(node):
        if depth >= _LEVELS_AT_ONCE and child["class"] in ("FUNCTION", "OPERATOR", "CASE", "CAST", "COMPARISON"):
            overwrite(child, verbatim_node(to_sql([child])[0]))
        else:
            _write_deep_parts(child, depth + 1)


def verbatim_node(sql: str) -> Node:
    """A leaf that `to_sql` writes as this SQL, which must be checked already."""
    return column_node(f"{_SEPARATOR}_{sql.encode().hex()}")


def column_node(name: str) -> Node:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": [name]}


def gap_node(name: str) -> Node:
    return column_node(placeholder(name))


def overwrite(node: Node, replacement: Node) -> None:
    """Changes a node where it stands in its tree. A named argument keeps its name."""
    replacement = {**replacement, "alias": node.get("alias", "")}
    node.clear()
    node.update(replacement)


def children(node: Node | list[Any]) -> Iterator[Node]:
    """The expressions directly under a node, wherever in it they are kept."""
    for child in node.values() if isinstance(node, dict) else node:
        if isinstance(child, dict) and "class" in child:
            yield child
        elif child and isinstance(child, dict | list):
            yield from children(child)


def descendants(node: Node) -> Iterator[Node]:
    """A node and all the expressions under it."""
    pending = [node]
    while pending:
        yield (each := pending.pop())
        pending.extend(children(each))


def function_name(node: Node) -> str:
    """In lower case; empty for a node that is not a call."""
    return str(node.get("function_name", "")).lower()


def arguments(node: Node) -> list[Node]:
    return [argument["expression"] for argument in node.get("arguments", ())]


def string_constant(node: Node) -> str | None:
    written = node.get("literal", {})
    return str(written["text"]) if written.get("kind") == "STRING" else None


def lambda_parameters(node: Node) -> list[str]:
    """The names that a node binds, in lower case. `a -> b` parses as a lambda too, but is a JSON operator."""
    if node.get("syntax_type") != "LAMBDA_KEYWORD":
        return []
    parameters = arguments(node["lhs"]) or [node["lhs"]]
    return [parameter["column_names"][0].lower() for parameter in parameters]
