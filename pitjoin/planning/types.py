"""SQL with its DuckDB type."""

import re
from dataclasses import dataclass
from functools import cache

from pitjoin.specs.features import Scalar
from pitjoin.specs.quoting import literal

_FAMILIES = {
    "integer": r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER",
    "float": r"FLOAT|DOUBLE",
    "decimal": r"DECIMAL\(\d+,\d+\)",
    "text": r"VARCHAR",
    "boolean": r"BOOLEAN",
    "date": r"DATE",
    "naive": r"TIMESTAMP(_S|_MS|_NS)?",
    "zoned": r"TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ(_NS)?",
}
_ROOMY = {**dict.fromkeys(("TINYINT", "SMALLINT", "UTINYINT", "USMALLINT"), "INTEGER"), "UINTEGER": "BIGINT"}
# Types that do not come back from Arrow as they went in.
_PORTABLE = {
    '"NULL"': "INTEGER",
    "UUID": "VARCHAR",
    "JSON": "VARCHAR",
    "HUGEINT": "DECIMAL(38,0)",
    "UHUGEINT": "DECIMAL(38,0)",
}


@cache
def _family(type: str) -> str:
    return next((name for name, pattern in _FAMILIES.items() if re.fullmatch(pattern, type)), type)


@dataclass(frozen=True)
class Typed:
    sql: str
    type: str

    @property
    def family(self) -> str:
        return _family(self.type)

    @property
    def is_number(self) -> bool:
        return self.family in ("integer", "float", "decimal")

    @property
    def is_time(self) -> bool:
        return self.family in ("date", "naive", "zoned")

    @property
    def is_scalar(self) -> bool:
        return self.family in _FAMILIES

    @property
    def in_nanoseconds(self) -> bool:
        return self.type.endswith("_NS")

    @property
    def scale(self) -> int:
        return int(self.type[:-1].split(",")[1]) if self.family == "decimal" else 0

    def cast(self, type: str) -> Typed:
        return self if type == self.type else Typed(f"CAST({self.sql} AS {type})", type)

    def portable(self) -> Typed:
        return self.cast("VARCHAR" if self.type.startswith("ENUM(") else _PORTABLE.get(self.type, self.type))

    def roomy(self) -> Typed:
        """An integer that was stored narrow or unsigned to save space, in a type that arithmetic will not overflow."""
        return self.cast(_ROOMY.get(self.type, self.type))

    def without_nan(self) -> Typed:
        return Typed(f"not_nan({self.sql})", self.type) if self.family == "float" else self

    def in_seconds(self) -> Typed:
        """Parquet has no type that holds an INTERVAL."""
        return Typed(f"epoch({self.sql})", "DOUBLE") if self.type == "INTERVAL" else self

    def in_zone(self, zone: str | None) -> Typed:
        if zone is None or self.family != "naive":
            return self
        if self.in_nanoseconds:
            return Typed(f"timezone({literal(zone)}, {self.sql})", "TIMESTAMPTZ_NS")
        return Typed(f"timezone({literal(zone)}, {self.cast('TIMESTAMP').sql})", "TIMESTAMP WITH TIME ZONE")

    def as_number(self) -> Typed:
        """In a type whose sum is exact, or at least a DOUBLE."""
        wider = {"BOOLEAN": "INTEGER", "FLOAT": "DOUBLE", "UBIGINT": "DECIMAL(38,0)"}
        return self.cast(wider.get(self.type, self.type)).in_seconds()

    def as_key(self, type: str) -> str:
        if self.family == "float" and type not in ("DOUBLE", "VARCHAR"):
            return f"CASE WHEN {self.is_exact_integer()} THEN TRY_CAST({self.sql} AS {type}) END"
        return self.cast(type).sql

    def unfit_as_key(self, type: str) -> str | None:
        """The value, on the rows where it cannot stand for an integer; None if there can be no such row."""
        if self.family != "float" or type in ("DOUBLE", "VARCHAR"):
            return None
        return f"CASE WHEN NOT {self.is_exact_integer()} THEN {self.sql} END"

    def is_exact_integer(self) -> str:
        """A condition: this float is whole, and too small to have been rounded from another integer."""
        return f"({self.sql} = trunc({self.sql}) AND abs({self.sql}) < {2**24 if self.type == 'FLOAT' else 2**53})"

    def constant(self, value: Scalar) -> str | None:
        """A user's value, to set beside this one; None if it is of another kind."""
        if isinstance(value, str):
            return (
                Typed(literal(value), "VARCHAR").cast(self.type).sql if self.family == "text" or self.is_time else None
            )
        if self.family == "boolean":
            return literal(bool(value)) if value in (0, 1) else None
        if not self.is_number or isinstance(value, bool):
            return None
        exact = self.family == "decimal" and abs(value) < float("inf")
        return (
            f"({value:f})"
            if exact and isinstance(value, float) and float(f"{value:f}") == value
            else f"({literal(value)})"
        )


def key_type(left: Typed, right: Typed) -> str | None:
    """The type in which two keys compare exactly; None if there is none."""
    families = {left.family, right.family}
    if left.type == right.type:
        return "DOUBLE" if left.family == "float" else left.type
    if families == {"float"}:
        return "DOUBLE"
    if families <= {"integer", "float"} and "UBIGINT" not in (left.type, right.type):
        return "BIGINT"
    if left.is_number and right.is_number and not ("float" in families and max(left.scale, right.scale)):
        return f"DECIMAL(38,{max(left.scale, right.scale)})"
    if families in ({"naive"}, {"zoned"}):
        return next((side.type for side in (left, right) if side.in_nanoseconds), "TIMESTAMP")
    return None
