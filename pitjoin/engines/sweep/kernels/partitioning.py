"""Looking up the keys of facts, and moving rows."""

from pitjoin.engines.sweep.kernels.compiling import Bytes, Ints, Longs, helper, kernel

PERIODS = 64
"""The decisions' time span is cut into as many periods as a word has bits."""


@helper
def _slot(word: int, multiplier: int, bits: int) -> int:
    return ((word * multiplier) >> (64 - bits)) & ((1 << bits) - 1)


@kernel
def index(words: Longs, multiplier: int, bits: int, table: Ints, rows: int, given: Longs, codes: Ints) -> None:
    """Lists the distinct `given` in `words`, and their places there in `codes` and in `table`, which starts as -1."""
    count = 0
    for row in range(rows):
        slot = _slot(given[row], multiplier, bits)
        while table[slot] >= 0 and words[table[slot]] != given[row]:
            slot = (slot + 1) & ((1 << bits) - 1)
        if table[slot] < 0:
            table[slot], words[count] = count, given[row]
            count += 1
        codes[row] = table[slot]


@kernel
def find(
    words: Longs, multiplier: int, bits: int, table: Ints, facts: int, wanted: Longs, codes: Ints, missed: Ints
) -> None:
    """The place in `words` of each of `wanted`, or -1. `missed` is space for those that are not in their first slot.

    The first two loops have no branch, so their cache misses overlap. An even multiplier picks out low bits that no two
    words share, so there the first slot is the only one to try.
    """
    for fact in range(facts):
        codes[fact] = table[_slot(wanted[fact], multiplier, bits)]
    misses = 0
    for fact in range(facts):
        missed[misses] = fact
        misses += (codes[fact] >= 0) & (words[max(codes[fact], 0)] != wanted[fact])
    for miss in range(misses):
        fact = missed[miss]
        slot = _slot(wanted[fact], multiplier, bits)
        while codes[fact] >= 0 and words[codes[fact]] != wanted[fact]:
            slot = (slot + 1) & ((1 << bits) - 1)
            codes[fact] = table[slot] if multiplier & 1 else -1


@helper
def _period(tick: int, origin: float, scale: float) -> int:
    """Rounding never puts a later tick in an earlier period, and nothing else is asked of it."""
    return int(min(max((tick - origin) * scale, 0.0), PERIODS - 1.0))


@kernel
def mark_periods(keys: int, starts: Ints, t: Longs, origin: float, scale: float, periods: Longs) -> None:
    """For each key, sets a bit for each period in which it has a decision."""
    for code in range(keys):
        for decision in range(starts[code], starts[code + 1]):
            periods[code] |= 1 << _period(t[decision], origin, scale)


@kernel
def drop_unseen(
    facts: int, codes: Ints, earliest: Longs, latest: Longs, origin: float, scale: float, periods: Longs
) -> None:
    """Sets to -1 the code of each fact whose key has no decision in the periods from `earliest` to `latest`."""
    for fact in range(facts):
        during = (-1 << _period(earliest[fact], origin, scale)) & ~(-2 << _period(latest[fact], origin, scale))
        codes[fact] |= -((periods[max(codes[fact], 0)] & during) == 0)


@kernel
def counting_sort(rows: int, group_of: Ints, groups: int, starts: Longs, order: Longs) -> None:
    """Puts the rows in order of their groups. `starts` comes as zeros, with two to spare."""
    for row in range(rows):
        starts[group_of[row] + 2] += 1
    for group in range(2, groups + 2):
        starts[group] += starts[group - 1]
    for row in range(rows):
        group = group_of[row] + 1
        order[starts[group]] = row
        starts[group] += 1


@kernel
def look_up(rows: int, codes: Ints, table: Ints, found: Ints) -> None:
    """`table[codes + 1]`, which NumPy would first widen to 64 bits."""
    for row in range(rows):
        found[row] = table[codes[row] + 1]


@kernel
def arrange(rows: int, order: Longs, keys: Ints, ticks: Longs, new_keys: Ints, new_ticks: Longs) -> int:
    """Puts keys and ticks in `order`, and counts the rows that are no later than the row before, with the same key."""
    for row in range(rows):
        new_keys[row], new_ticks[row] = keys[order[row]], ticks[order[row]]
    unsorted = 0
    for row in range(1, rows):
        unsorted += (new_keys[row] == new_keys[row - 1]) & (new_ticks[row] <= new_ticks[row - 1])
    return unsorted


@kernel
def gather_bits(count: int, rows: Longs, bits: Bytes, offset: int, found: Bytes) -> None:
    """The bits at `rows` of one of Arrow's bitmaps, as bytes."""
    for place in range(count):
        row = offset + rows[place]
        found[place] = (bits[row >> 3] & 255) >> (row & 7) & 1
