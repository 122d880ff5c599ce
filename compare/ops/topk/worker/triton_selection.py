"""Selects the best of the values that a program holds in its registers. Worker side.

It searches for the threshold that exactly k of them reach. Values are compared as keys: int32s that grow with how
much a value is wanted.
"""

import triton
import triton.language as tl

_NAN_KEY = tl.constexpr(0x7F800001)  # just above infinity, where torch puts every NaN
NO_KEY = tl.constexpr(-(2**31))  # below the key of any value
TOP_KEY = tl.constexpr(2**31 - 1)
_INTERPOLATED_STEPS = tl.constexpr(16)  # then bisection, which ends in about 32 more on any data


@triton.jit
def ordered(bits: tl.tensor) -> tl.tensor:
    """Between a float's bits and an integer in the same order, in either direction."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def widened(values: tl.tensor) -> tl.tensor:
    if values.dtype == tl.bfloat16:  # by its bits, as the interpreter's conversion loses subnormals
        values = (values.to(tl.int16, bitcast=True).to(tl.int32) << 16).to(tl.float32, bitcast=True)
    return values.to(tl.float32)


@triton.jit
def to_key(values: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    wide = widened(values)
    keys = tl.where(wide != wide, _NAN_KEY, ordered(wide.to(tl.int32, bitcast=True)))
    return keys if LARGEST else ~keys


@triton.jit
def to_float(keys: tl.tensor) -> tl.tensor:
    return ordered(keys).to(tl.float32, bitcast=True)


@triton.jit
def load_keys(pointers: tl.tensor, mask: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    return tl.where(mask, to_key(tl.load(pointers, mask), LARGEST), NO_KEY)


@triton.jit
def threshold(keys: tl.tensor, k: tl.tensor, most: tl.tensor, low: tl.tensor, reaching: tl.tensor) -> tuple:
    """A key that from k to `most` keys reach, or more if they tie with it; how many do; and then how many exceed it.

    `reaching` keys, k or more, are at least `low`.
    """
    high = tl.max(keys)
    above = 0  # how many exceed `high`: always fewer than k
    low_weight, high_weight, step = 1.0, 1.0, 0
    while (reaching > most) & (low < high):
        # False position. An end that stays put loses weight, or curved distributions would be crept along.
        surplus, lack = (reaching - k) * low_weight, (k - above) * high_weight
        share = surplus / (surplus + lack)
        guess = to_float(low) * (1 - share) + to_float(high) * share
        is_usable = (tl.abs(guess) < float("inf")) & (step < _INTERPOLATED_STEPS)
        middle = (low >> 1) + (high >> 1) + 1
        trial = tl.where(is_usable, ordered(guess.to(tl.int32, bitcast=True)), middle)
        trial = tl.minimum(tl.maximum(trial, low + 1), high)
        count = tl.sum((keys >= trial).to(tl.int32))
        # A count that did not move means a gap in the data, as between ties: jump to its far side.
        # Unsigned distances from the trial wrap around, so the least is just above it and the most just below.
        if count >= k:
            low = trial
            if count == reaching:
                low = trial + tl.min((keys - trial).to(tl.uint32)).to(tl.int32)
            reaching, low_weight, high_weight = count, 1.0, tl.where(low_weight == 1, high_weight / 2, 1.0)
        else:
            high = trial - 1
            if count == above:
                high = trial + tl.max((keys - trial).to(tl.uint32)).to(tl.int32)
            above, high_weight, low_weight = count, 1.0, tl.where(high_weight == 1, low_weight / 2, 1.0)
        step += 1
    return low, reaching, above


@triton.jit
def keep_best(keys: tl.tensor, k: tl.tensor, low: tl.tensor, reaching: tl.tensor) -> tuple:
    """A mask of the k highest keys, where the first win a tie, and a key that they all reach."""
    low, reaching, above = threshold(keys, k, k, low, reaching)
    if reaching > k:
        tied = keys == low
        keys = tl.where(tied & (tl.cumsum(tied.to(tl.int32)) > k - above), NO_KEY, keys)
    return keys >= low, low


@triton.jit
def count_bits(words: tl.tensor) -> tl.tensor:
    """In the form that compilers turn into one instruction."""
    words -= (words >> 1) & 0x55555555
    words = (words & 0x33333333) + ((words >> 2) & 0x33333333)
    return ((((words + (words >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def store_slots(slots: tl.tensor, kept: tl.tensor) -> None:
    """Lists where `kept` holds, for all the program's threads to read.

    Packed into words first: a running sum over every flag takes far more instructions.
    """
    WORDS: tl.constexpr = kept.shape[0] // 32
    bits = (1 << tl.arange(0, 32).to(tl.uint32))[None, :]
    words = tl.sum(tl.where(tl.reshape(kept, [WORDS, 32]), bits, 0), axis=1)
    counts = count_bits(words)
    # Gathered, so that the compiler moves the words between threads, and not an address for each flag.
    places = tl.arange(0, kept.shape[0])
    word, before = tl.gather(words, places // 32, 0), tl.gather(tl.cumsum(counts) - counts, places // 32, 0)
    bit = 1 << (places % 32).to(tl.uint32)
    tl.store(slots + (before + count_bits(word & (bit - 1))), places, word & bit != 0)
    tl.debug_barrier()


@triton.jit
def store_result(
    row: tl.tensor, values: tl.tensor, indices: tl.tensor, places: tl.tensor, k: tl.tensor,
) -> None:  # fmt: skip
    ranks = tl.arange(0, places.shape[0])
    tl.store(indices + ranks, places, ranks < k)
    tl.store(values + ranks, tl.load(row + places, ranks < k), ranks < k)
