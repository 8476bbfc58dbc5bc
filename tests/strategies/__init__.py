"""Random cases with few keys and few times, so that ties, NULLs and boundaries are common.

Set PITJOIN_EXAMPLES to multiply the number of cases that each property draws.
"""

import copy
import os
from contextlib import suppress

from cases import Table
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from .draws import Draw


def examples(count):
    """Settings for a property: the same cases each time. Shrinking is left to `smallest`, which needs fewer builds."""
    return settings(
        max_examples=round(count * float(os.environ.get("PITJOIN_EXAMPLES", 1))),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def cases(made=None):
    return st.randoms(use_true_random=True).map(lambda random: Draw(random, made).case)


def _removals(part, path=()):
    """(path, key or slice) for each thing that could be left out, the larger ones first."""
    if isinstance(part, Table):
        for size in (20, 6, 2, 1):
            yield from ((path, slice(row, row + size)) for row in reversed(range(0, len(part.rows), size)))
    elif isinstance(part, dict | list):
        for key in reversed(part if isinstance(part, dict) else range(len(part))):
            yield path, key
            if key not in ("with_row", "holidays"):
                yield from _removals(part[key], (*path, key))


def smallest(case, fails):
    """The case less every feature, option and row that `fails` does not need."""
    for _ in range(2):
        for path, last in list(_removals(case)):
            smaller = part = copy.deepcopy(case)
            with suppress(Exception):  # What is left is often no case at all.
                for key in path:
                    part = part[key]
                del (part.rows if isinstance(part, Table) else part)[last]
                case = smaller if smaller != case and fails(smaller) else case
    return case
