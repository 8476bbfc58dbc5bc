"""Looking up the keys of facts, and dealing facts into buckets."""

from pitjoin.engines.sweep.kernels.compiling import Ints, Longs, helper, kernel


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
def find(words: Longs, multiplier: int, bits: int, table: Ints, facts: int, wanted: Longs, codes: Ints) -> None:
    """The place in `words` of each of `wanted`, or -1. The first loop has no branch, so its cache misses overlap.

    An even multiplier picks out low bits that no two words share, so there the first slot is the only one to try.
    """
    for fact in range(facts):
        codes[fact] = table[_slot(wanted[fact], multiplier, bits)]
    for fact in range(facts):
        slot = _slot(wanted[fact], multiplier, bits)
        while codes[fact] >= 0 and words[codes[fact]] != wanted[fact]:
            slot = (slot + 1) & ((1 << bits) - 1)
            codes[fact] = table[slot] if multiplier & 1 else -1


@kernel
def deal(facts: int, codes: Ints, bucket_of: Ints, buckets: int, starts: Longs, order: Ints) -> None:
    """A counting sort by bucket that leaves out the code -1. `starts` comes as zeros, with two to spare."""
    for fact in range(facts):
        if codes[fact] >= 0:
            starts[bucket_of[codes[fact]] + 2] += 1
    for bucket in range(2, buckets + 2):
        starts[bucket] += starts[bucket - 1]
    for fact in range(facts):
        if codes[fact] >= 0:
            bucket = bucket_of[codes[fact]] + 1
            order[starts[bucket]] = fact
            starts[bucket] += 1
