"""The errors that an expression's types can show."""

from pitjoin.findings import Code
from pitjoin.rules.faults import Fault

CONVERT = "convert one of them in the expression, as in CAST(x AS DOUBLE)"


class TypeCheckError(Exception):
    """Types or zones that do not go together."""

    def __init__(self, says: str, help: str, code: Code = Code.INVALID_EXPRESSION) -> None:
        self.fault = Fault(code, says, help)


def mixed_zones(text: str) -> TypeCheckError:
    help = "say whose clock the naive time x is on: timezone('Europe/Paris', x) makes it a zoned time"
    return TypeCheckError(f"mixes a zoned time with a naive one, in `{text}`", help, Code.MIXED_TIME_ZONES)
