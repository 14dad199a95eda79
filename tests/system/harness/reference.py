"""What the values must be, computed without the product's code."""

import numpy as np

CHUNK = 65536  # elements, by default
INITIAL_VALUES_STEP = 999


def scramble(bits):
    bits = bits * np.uint32(0x9E3779B1)
    return (bits ^ bits >> 15) * np.uint32(0x2C1B3C6D)


def pattern(name, count, rank=0, step=INITIAL_VALUES_STEP, seed=0, first=0):
    """
    The scripted trainer's `grad=NAME` or, by default, rank 0's `values=NAME`. "vary" gives eighths
    from -4 to 4, which every type holds and whose sums are exact in any order. "noise" gives
    numbers from -1 to 1 with 23 bits.
    """
    start = scramble(np.array([(1 + rank + step * 1000 + seed * 100000007) % 2**32], np.uint32))
    bits = scramble(start + np.arange(first, first + count, dtype=np.uint32))
    if name == "vary":
        return (bits >> 26).astype(np.float32) / 8 - 4
    assert name == "noise"
    return (bits >> 8).astype(np.float32) * np.float32(2**-23) - 1


def mean(count, step, ranks=range(3), weights=None, seed=0, name="vary"):
    """One step's weighted mean in fp32, summed in the order of `ranks`."""
    weights = np.array(weights or [1] * len(ranks), np.float32)
    total = np.zeros(count, np.float32)
    for rank, weight in zip(ranks, weights, strict=True):
        total += weight * pattern(name, count, rank, step, seed)
    return total / weights.sum()


def descend(count, steps, ranks=range(3), start=0, **options):
    """The bits that `rule=sgd lr=1` and `grad=vary` give after a number, or a range, of steps."""
    values = np.zeros(count, np.float32) + start
    for step in range(steps) if isinstance(steps, int) else steps:
        values -= mean(count, step, ranks, **options)
    return values


def rounded(values, dtype):
    """fp32 values, rounded to the nearest of "fp32", "fp16" or "bf16"."""
    values = np.asarray(values, np.float32)
    if dtype == "bf16":
        bits = values.view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
    return values.astype({"fp32": np.float32, "fp16": np.float16}[dtype]).astype(np.float32)


def digest(values, first=0):
    """A dump's digest. Those of the pieces of a tensor add up, modulo 2**64."""
    odd = 2 * np.arange(first, first + len(values), dtype=np.uint64) + 1
    return int((values.view(np.uint32) * odd).sum())


def assert_same(actual, expected):
    """Exactly equal to an array, or everywhere to a number."""
    __tracebackhide__ = True
    assert np.isscalar(expected) or actual.shape == expected.shape
    assert actual.size or not np.isscalar(expected)
    expected = np.broadcast_to(expected, actual.shape)
    wrong = np.flatnonzero(actual != expected)
    assert not wrong.size, (
        f"{wrong.size} of {actual.size} values are wrong, from index {wrong[0]} to {wrong[-1]}: "
        f"{actual[wrong[:4]]}, not {expected[wrong[:4]]}"
    )
