"""Results that are worked out once."""

from collections.abc import Callable, Hashable
from typing import Any


class Memo:
    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}
        self._latest: dict[Hashable, Any] = {}

    def latest[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Like `once`, for results so large that only the last is kept."""
        if key not in self._latest:
            self._latest = {key: compute()}
        return self._latest[key]  # type: ignore[no-any-return]

    def known(self, key: Hashable) -> bool:
        return key in self._results

    def once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]  # type: ignore[no-any-return]
