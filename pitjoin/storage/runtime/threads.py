"""Work side by side. Kernels, NumPy and Arrow all let go of the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Self


def each[T, R](work: Callable[[T], R], items: Iterable[T], threads: int, ahead: int | None = None) -> Iterator[R]:
    """Like `map`, on several threads. With `ahead`, at most that many items are in progress or waiting."""
    if threads <= 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(pool.submit(copy_context().run, work, item))
            if len(running) == ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class BackgroundTask:
    """Runs one task at a time on another thread, while the caller prepares the next. With one thread, it just runs it.

    Leaving the `with` block waits for the last.
    """

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(1) if threads > 1 else None
        self._running: list[Future[object]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._pool:
            self._pool.shutdown()
        if error is None:
            self.wait()

    def start(self, task: Callable[[], object]) -> None:
        self.wait()
        if self._pool:
            self._running.append(self._pool.submit(copy_context().run, task))
        else:
            task()

    def wait(self) -> None:
        """Waits for the last task, and raises its error if it had one."""
        if self._running:
            self._running.pop().result()
