"""How much of the machine a build may use."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pitjoin.findings import unusable

LEAST_MEMORY = 64 * 10**6
MOST_THREADS = 1024
_CONTROL_GROUPS = Path("/sys/fs/cgroup")


def memory_bytes(limit: int | str | None) -> int:
    """By default, half of what the machine or its container allows.

    >>> memory_bytes("2GB"), memory_bytes("0.5 GiB")
    (2000000000, 536870912)
    """
    if limit is None:
        return max(_machine_memory() // 2, LEAST_MEMORY)
    size = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(?:([kmgt])(i?))?b?", str(limit).strip().lower())
    if not size:
        raise unusable(f"{limit!r:.60} is not a memory limit", 'write one like "2GB" or "512MiB"')
    unit: int = (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " ")
    if (count := int(float(size[1]) * unit)) < LEAST_MEMORY:
        raise unusable(f"a memory limit of {limit} is too little to work in", "allow at least 64MB")
    return min(count, 2**60)


def thread_count(threads: int | None) -> int:
    """By default, one for each core that this process may use."""
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        quota = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us") + _numbers("cpu/cpu.cfs_period_us")
        return min(cores, -(-quota[0] // quota[1])) if len(quota) == 2 else cores
    if type(threads) is not int or not 1 <= threads <= MOST_THREADS:
        raise unusable(f"{threads!r:.60} is not a number of threads", f"give a whole number from 1 to {MOST_THREADS}")
    return threads


def _machine_memory() -> int:
    limits = _numbers("memory.max") + _numbers("memory/memory.limit_in_bytes")
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return min(limits, default=8 * 10**9)


def _numbers(setting: str) -> list[int]:
    """A container's limit. One that is not set reads `max` or -1."""
    with suppress(OSError):
        return [int(word) for word in (_CONTROL_GROUPS / setting).read_text().split() if word.isdigit()]
    return []
