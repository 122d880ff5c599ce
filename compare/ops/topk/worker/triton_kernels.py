"""The Triton kernels of our top-k. Worker side.

Cut a row into groups: its k best values lie in the k groups with the best maxima, whatever the data. So one pass
finds the maxima, and two small selections follow, among the maxima and then among the chosen groups' values.
A selection holds its candidates in registers and searches for the threshold that exactly k of them reach.

Values are compared as keys: int32s that grow with how much a value is wanted.
"""

import triton
import triton.language as tl

_NAN_KEY = tl.constexpr(0x7F800001)  # just above infinity, where torch puts every NaN
_NO_KEY = tl.constexpr(-(2**31))  # below the key of any value
_TOP_KEY = tl.constexpr(2**31 - 1)
_INTERPOLATED_STEPS = tl.constexpr(16)  # then bisection, which ends in about 32 more on any data


@triton.jit
def _ordered(bits: tl.tensor) -> tl.tensor:
    """Between a float's bits and an integer in the same order, in either direction."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def _widened(values: tl.tensor) -> tl.tensor:
    if values.dtype == tl.bfloat16:  # by its bits, as the interpreter's conversion loses subnormals
        values = (values.to(tl.int16, bitcast=True).to(tl.int32) << 16).to(tl.float32, bitcast=True)
    return values.to(tl.float32)


@triton.jit
def _to_key(values: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    wide = _widened(values)
    keys = tl.where(wide != wide, _NAN_KEY, _ordered(wide.to(tl.int32, bitcast=True)))
    return keys if LARGEST else ~keys


@triton.jit
def _to_float(keys: tl.tensor) -> tl.tensor:
    return _ordered(keys).to(tl.float32, bitcast=True)


@triton.jit
def _load_keys(pointers: tl.tensor, mask: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    return tl.where(mask, _to_key(tl.load(pointers, mask), LARGEST), _NO_KEY)


@triton.jit
def _larger_of_pairs(values: tl.tensor) -> tl.tensor:
    """NaN wins, which `tl.max` cannot be asked for."""
    left, right = tl.split(tl.reshape(values, [values.shape[0], values.shape[1] // 2, 2]))
    return tl.maximum(left, right, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _store_maxima(
    row: tl.tensor, maxima: tl.tensor, start: tl.tensor, cols: tl.tensor, LARGEST: tl.constexpr,
    GROUP: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The best value of each group in row[start : start + BLOCK], in fp32."""
    groups = start // GROUP + tl.arange(0, BLOCK // GROUP)
    places = groups[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    values = _widened(tl.load(row + places, places < cols, other=float("-inf") if LARGEST else float("nan")))
    if LARGEST:
        # A key costs four instructions, so a thread first reduces the four values that it loaded together.
        best = _to_float(tl.max(_to_key(_larger_of_pairs(_larger_of_pairs(values)), True), axis=1))
    else:
        best = _to_float(~tl.max(_to_key(values, False), axis=1))
    tl.store(maxima + groups, best, groups * GROUP < cols)


@triton.jit
def _keep_best(keys: tl.tensor, k: tl.tensor, low: tl.tensor, reaching: tl.tensor) -> tl.tensor:
    """A mask of the k highest keys; the first win a tie. `reaching` keys, k or more, are at least `low`."""
    high = tl.max(keys)
    above = 0  # how many exceed `high`: always fewer than k
    low_weight, high_weight, step = 1.0, 1.0, 0
    while (reaching > k) & (low < high):
        # False position. An end that stays put loses weight, or curved distributions would be crept along.
        surplus, lack = (reaching - k) * low_weight, (k - above) * high_weight
        share = surplus / (surplus + lack)
        guess = _to_float(low) * (1 - share) + _to_float(high) * share
        is_usable = (tl.abs(guess) < float("inf")) & (step < _INTERPOLATED_STEPS)
        middle = (low >> 1) + (high >> 1) + 1
        trial = tl.where(is_usable, _ordered(guess.to(tl.int32, bitcast=True)), middle)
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
    if reaching > k:
        tied = keys == low
        keys = tl.where(tied & (tl.cumsum(tied.to(tl.int32)) > k - above), _NO_KEY, keys)
    return keys >= low


@triton.jit
def _count_bits(words: tl.tensor) -> tl.tensor:
    """In the form that compilers turn into one instruction."""
    words -= (words >> 1) & 0x55555555
    words = (words & 0x33333333) + ((words >> 2) & 0x33333333)
    return ((((words + (words >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def _store_slots(slots: tl.tensor, kept: tl.tensor) -> None:
    """Lists where `kept` holds, for all the program's threads to read.

    Packed into words first: a running sum over every flag takes far more instructions.
    """
    WORDS: tl.constexpr = kept.shape[0] // 32
    bits = (1 << tl.arange(0, 32).to(tl.uint32))[None, :]
    words = tl.sum(tl.where(tl.reshape(kept, [WORDS, 32]), bits, 0), axis=1)
    counts = _count_bits(words)
    # Gathered, so that the compiler moves the words between threads, and not an address for each flag.
    places = tl.arange(0, kept.shape[0])
    word, before = tl.gather(words, places // 32, 0), tl.gather(tl.cumsum(counts) - counts, places // 32, 0)
    bit = 1 << (places % 32).to(tl.uint32)
    tl.store(slots + (before + _count_bits(word & (bit - 1))), places, word & bit != 0)
    tl.debug_barrier()


@triton.jit
def _select_in_row(
    row: tl.tensor, slots: tl.tensor, cols: tl.tensor, k: tl.tensor, LARGEST: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:  # fmt: skip
    places = tl.arange(0, SIZE)
    keys = _load_keys(row + places, places < cols, LARGEST)
    low = tl.min(tl.where(places < cols, keys, _TOP_KEY))
    _store_slots(slots, _keep_best(keys, k, low, tl.full((), 0, tl.int32) + cols))


@triton.jit
def _select_in_groups(
    row: tl.tensor, maxima: tl.tensor, chosen: tl.tensor, slots: tl.tensor, cols: tl.tensor, k: tl.tensor,
    LARGEST: tl.constexpr, GROUP: tl.constexpr, K: tl.constexpr, INDEX: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Returns places in the row."""
    ranks = tl.arange(0, K)
    wanted = ranks < k
    groups = tl.load(chosen + ranks, wanted, other=0).to(INDEX)
    # Each chosen group has a value that reaches the least of their maxima, and seldom a second.
    low = tl.min(tl.where(wanted, _to_key(tl.load(maxima + groups), LARGEST), _TOP_KEY))
    places = groups[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    keys = tl.reshape(_load_keys(row + places, wanted[:, None] & (places < cols), LARGEST), [K * GROUP])
    _store_slots(slots, _keep_best(keys, k, low, tl.sum((keys >= low).to(tl.int32))))
    found = tl.load(slots + ranks, wanted, other=0)
    return tl.load(chosen + found // GROUP).to(INDEX) * GROUP + found % GROUP


@triton.jit
def _store_result(
    row: tl.tensor, values: tl.tensor, indices: tl.tensor, places: tl.tensor, k: tl.tensor,
) -> None:  # fmt: skip
    ranks = tl.arange(0, places.shape[0])
    tl.store(indices + ranks, places, ranks < k)
    tl.store(values + ranks, tl.load(row + places, ranks < k), ranks < k)


@triton.jit(do_not_specialize=["k"])
def triton_topk_short(
    x: tl.tensor, values: tl.tensor, indices: tl.tensor, slots: tl.tensor, stride: tl.tensor, cols: tl.tensor,
    k: tl.tensor, LARGEST: tl.constexpr, SIZE: tl.constexpr, K: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each row, which fits in its registers."""
    number = tl.program_id(0).to(tl.int64)
    row, slots = x + number * stride, slots + number * k
    _select_in_row(row, slots, cols, k, LARGEST, SIZE)
    ranks = tl.arange(0, K)
    _store_result(row, values + number * k, indices + number * k, tl.load(slots + ranks, ranks < k), k)


@triton.jit(do_not_specialize=["k"])
def triton_topk_grouped(
    x: tl.tensor, values: tl.tensor, indices: tl.tensor, maxima: tl.tensor, slots: tl.tensor,
    stride: tl.tensor, cols: tl.tensor, groups: tl.tensor, k: tl.tensor, LARGEST: tl.constexpr,
    GROUP: tl.constexpr, SIZE: tl.constexpr, K: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each row does all three steps, so that some rows are read while others are selected."""
    number = tl.program_id(0).to(tl.int64)
    row, maxima, chosen = x + number * stride, maxima + number * groups, slots + number * 2 * k
    start = 0
    while start < cols:
        _store_maxima(row, maxima, tl.multiple_of(start, BLOCK), cols, LARGEST, GROUP, BLOCK)
        start += BLOCK
    tl.debug_barrier()
    _select_in_row(maxima, chosen, groups, k, LARGEST, SIZE)
    places = _select_in_groups(row, maxima, chosen, chosen + k, cols, k, LARGEST, GROUP, K, tl.int32)
    _store_result(row, values + number * k, indices + number * k, places, k)


@triton.jit
def triton_topk_maxima(
    x: tl.tensor, maxima: tl.tensor, stride: tl.tensor, cols: tl.tensor, groups: tl.tensor,
    LARGEST: tl.constexpr, GROUP: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each block of each row, so that a single row can fill the GPU."""
    program, blocks = tl.program_id(0), tl.cdiv(cols, BLOCK)
    number, start = (program // blocks).to(tl.int64), (program % blocks).to(INDEX) * BLOCK
    _store_maxima(x + number * stride, maxima + number * groups, start, cols, LARGEST, GROUP, BLOCK)


@triton.jit(do_not_specialize=["k"])
def triton_topk_refine(
    x: tl.tensor, values: tl.tensor, indices: tl.tensor, maxima: tl.tensor, chosen: tl.tensor,
    slots: tl.tensor, stride: tl.tensor, cols: tl.tensor, groups: tl.tensor, k: tl.tensor,
    LARGEST: tl.constexpr, GROUP: tl.constexpr, K: tl.constexpr, INDEX: tl.constexpr,
) -> None:  # fmt: skip
    """From the k best groups of each row to its k best values."""
    number = tl.program_id(0).to(tl.int64)
    row, maxima, chosen = x + number * stride, maxima + number * groups, chosen + number * k
    places = _select_in_groups(row, maxima, chosen, slots + number * k, cols, k, LARGEST, GROUP, K, INDEX)
    _store_result(row, values + number * k, indices + number * k, places, k)


@triton.jit(do_not_specialize=["k"])
def triton_topk_sort(
    values: tl.tensor, indices: tl.tensor, k: tl.tensor, LARGEST: tl.constexpr, K: tl.constexpr,
) -> None:  # fmt: skip
    """Puts each row's results in order, in place. Equal values keep theirs."""
    offset = tl.program_id(0).to(tl.int64) * k
    ranks = tl.arange(0, K)
    wanted = ranks < k
    keys = _load_keys(values + offset + ranks, wanted, LARGEST)
    order = offset + (tl.sort((~keys).to(tl.int64) << 32 | ranks) & (K - 1))
    sorted_values, sorted_indices = tl.load(values + order, wanted), tl.load(indices + order, wanted)
    tl.debug_barrier()
    tl.store(values + offset + ranks, sorted_values, wanted)
    tl.store(indices + offset + ranks, sorted_indices, wanted)
