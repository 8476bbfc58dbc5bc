"""Writing Python. Every name or value from a user's data goes through `literal`."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from textwrap import indent

from pitjoin.specs.data import Data

WIDTH = 110
RESERVED = frozenset(("os", "partial", "pj", "recent", "spec"))
"""The variables that a written file may have besides its tables."""
TODO = "TODO:"
"""Starts a comment that asks for something that only the user knows."""


class PythonCode(str):
    """Text that is Python already."""


def literal(value: object) -> str:
    """On one line, so that it is as safe in a comment as in code."""
    if isinstance(value, PythonCode):
        return value
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in value else text


def argument(name: str, value: object, note: str = "") -> str:
    return f"{name}={literal(value)},  # {note}" if note else f"{name}={literal(value)},"


def blank(name: str, question: str) -> str:
    """An argument that is left for the user to give."""
    return f"# {name}=...,  # {TODO} {question}"


def call(function: str, **fields: object) -> PythonCode:
    """A call without the fields that are None, on as few lines as fit."""
    arguments = [argument(name, value) for name, value in fields.items() if value is not None]
    line = " ".join(arguments).removesuffix(",")
    if "\n" in line or len(line) > WIDTH - 4:
        return block(f"{function}(", arguments)
    return PythonCode(f"{function}({line})") if len(function + line) <= WIDTH - 2 else block(f"{function}(", [line])


def block(opening: str, lines: Iterable[str], closing: str = ")") -> PythonCode:
    return PythonCode("\n".join([opening, *(indent(line, "    ") for line in lines), closing]))


def listing(items: Iterable[str]) -> PythonCode:
    """A list with an item on each line."""
    lines = [f"{item}," for item in items]
    return block("[", lines, "]") if lines else PythonCode("[]")


def keys(mapping: dict[str, str]) -> object:
    """The shortest form of a `by`."""
    if any(ours != theirs for ours, theirs in mapping.items()):
        return mapping
    return next(iter(mapping)) if len(mapping) == 1 else list(mapping)


def has_secrets(data: Data) -> bool:
    return data.is_url and data.shown != data.data


def source_place(name: str, data: Data, folder: Path) -> Iterator[str]:
    """The first arguments of a `Source`, for a spec file in `folder`."""
    yield argument("name", name)
    if has_secrets(data):
        variable = PythonCode(f"os.environ[{literal(f'{name.upper()}_URL')}]")
        yield argument("data", variable, "set this: a URL may hold a password, so it is not kept here")
    elif data.is_url:
        yield argument("data", data.data)
    else:
        path = Path(data.data).expanduser().absolute()
        ways = [str(path), *([os.path.relpath(path, folder.resolve())] if path.anchor == folder.anchor else [])]
        yield argument("data", Path(min(ways, key=len)).as_posix())
    options = data.model_dump(include=set(Data.model_fields) - {"data"}, exclude_defaults=True)
    yield from (argument(option, value) for option, value in options.items())


def module(docstring: str, statements: Iterable[str], imports: Iterable[str]) -> str:
    """`imports` are the lines that import from the standard library."""
    parts = [f'"""{docstring}"""', "\n".join(imports), "import pitjoin as pj", *statements]
    return "\n\n".join(filter(None, parts)) + "\n"
