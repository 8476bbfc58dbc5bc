"""The only ways in which a user's names and values enter SQL."""


def identifier(name: str) -> str:
    """
    >>> print(identifier('a "b"'))
    "a ""b\"\"\"
    """
    return '"' + name.replace('"', '""') + '"'


def literal(value: bool | int | float | str) -> str:
    """
    >>> print(literal("it's"), literal(0.5), literal(True))
    'it''s' '0.5'::DOUBLE true
    """
    if isinstance(value, str):
        return "'" + value.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
    return f"'{value!r}'::DOUBLE" if isinstance(value, float) else str(value).lower()
