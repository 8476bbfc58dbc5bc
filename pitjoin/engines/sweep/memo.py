"""Results that are worked out once."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached(Generic[T]):
    """Like `functools.cached_property`, which before Python 3.12 makes every thread wait for every other."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


class Memo:
    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}
        self._latest: dict[Hashable, Any] = {}

    def latest(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Like `once`, for results so large that only the last is kept."""
        if key not in self._latest:
            self._latest = {key: compute()}
        return self._latest[key]  # type: ignore[no-any-return]

    def known(self, key: Hashable) -> bool:
        return key in self._results

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]  # type: ignore[no-any-return]
