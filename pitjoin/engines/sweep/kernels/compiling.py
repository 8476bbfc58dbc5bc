"""How kernels are compiled and cached."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compiled at its first call, and kept beside the package or, if that is read-only, in the user's cache."""
    try:
        return cast(F, numba.njit(nogil=True, error_model="numpy", cache=True)(function))
    except RuntimeError:  # there is no folder that it can write to
        return cast(F, numba.njit(nogil=True, error_model="numpy")(function))


def helper(function: F) -> F:
    """A function that only kernels call."""
    return cast(F, numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True)(function))
