"""Feature pipelines that leak and that do not, for `probe` to tell apart.

Each module named `cases_*.py` has a list `CASES`, and `test_catalogue.py` probes every case with the defaults.
`store.py` has the simulated tables and their spec; a case may bring its own instead.
"""

from collections.abc import Callable
from dataclasses import dataclass

from catalogue import store


@dataclass(frozen=True)
class Case:
    name: str
    code: Callable | str
    """A pandas or Polars function whose parameters are named for the sources, or a query over them."""
    leaks: tuple[str, ...] = ()
    """Exactly the result's columns that read the future."""
    error: str | None = None
    """The finding that is due: `row-needs-future` for survivorship, `input-ignored` for data read from elsewhere."""
    through: str | None = None
    """The `source.column`, or only the `source`, that the first leaking column must be traced to."""
    setup: Callable = store.setup
    """Gives the spec, and the sources to pass as `sources=`. With no `leaks` and no `error`, the case is honest."""
