"""Expressions that differ only in their columns and constants have one *shape*, which DuckDB parses just once."""

import os
import re
from functools import cache

from pitjoin.specs.expressions.model import Expression, placeholder
from pitjoin.specs.expressions.syntax import ask

_NONCE = os.urandom(8).hex()
_HARD_TO_TOKENIZE = re.compile(r"--|/\*|[$\\]|'\s+'|[^ -~]|\b(lambda|for)\b", re.IGNORECASE)
"""Comments, escapes, continued strings and lambdas, in which a word may not be what it seems."""
_STRING, _NUMBER, _NAME = "'(?:[^']|'')*'", r"(?:0|[1-9][0-9]*)(?:\.[0-9]+)?", r"[A-Za-z_]\w*"
_TOKEN = re.compile(rf"""{_STRING}|"(?:[^"]|"")*"|[\w.]+|::|\S""")
_CONSTANT, _COLUMN = re.compile(f"{_STRING}|{_NUMBER}"), re.compile(_NAME)
_BEFORE_OPERAND = {"", *"(,=<>+*/%|", "and", "or", "not", "between", "like", "ilike", "when", "then", "else"}


@cache
def _keywords() -> frozenset[str]:
    return frozenset(word for (word,) in ask("SELECT keyword_name FROM duckdb_keywords()"))


def shape_of(text: str) -> tuple[str, dict[str, str]]:
    """The text with a made-up column in place of each plain operand, and the SQL that each of those stands for."""
    if _HARD_TO_TOKENIZE.search(text):
        return text, {}
    tokens = list(_TOKEN.finditer(text))
    words = ["", *(token[0].lower() for token in tokens), ""]
    slots: dict[str, str] = {}
    parts, end = [], 0
    for before, token, after in zip(words, tokens, words[2:], strict=False):
        if (operand := _operand(before, token[0])) and not after.startswith(("(", "[", ".", "'")):
            parts += [text[end : token.start()], slots.setdefault(operand, f"slot_{len(slots)}_{_NONCE}")]
            end = token.end()
    return " ".join([*parts, text[end:]]), {slot: operand for operand, slot in slots.items()}


def _operand(before: str, token: str) -> str | None:
    if before in _BEFORE_OPERAND and _CONSTANT.fullmatch(token):
        return token
    is_name = _COLUMN.fullmatch(token) and token.lower() not in _keywords()
    return placeholder(token) if is_name and (before in _BEFORE_OPERAND or before == "-") else None


def is_fillable(shape: Expression) -> bool:
    """Whether DuckDB accepted a shape, and read each made-up column as a column rather than, say, as a unit."""
    return not (shape.unsafe or shape.unparsed or shape.advice or _NONCE in "".join(shape.pieces).lower())
