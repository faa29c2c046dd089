"""The loops of the entropy coder: asymmetric numeral systems (Duda 2013) with adaptive tables.

One walk serves both directions, so that they cannot disagree. No index depends on the stream
without being limited first. Indexes are unsigned, which spares numba's test for negative ones.
"""

# numba gives scalars their types by rules of its own.
# mypy: disable-error-code="arg-type, assignment, operator, return-value"
from __future__ import annotations

import numpy as np
from numpy import float32, int64, uint64

from streampca.kernels.buffers import Array
from streampca.kernels.jit import compiled_exactly

LEAST_STATE = 2**31
_TOKENS, _DIRECT, _CONTEXTS = 32, 24, 160
"""A token is a small number itself, or says how many plain bits of a larger one there are."""
_SHARES, _RUN_BITS = 2**16, 8
"""Tokens share so many slots. A table gives the first token of each run of 2⁸ slots."""
_SEEN, _MEMORY = 64, 2**20
"""What one token adds to its count, and the total at which the counts are halved."""
_QUIET, _QUIETEST = float32(2**-8), 4 * (127 - 8)
"""This is added to every size. The leading bits of that float are those of context 0."""
_SPAN, _FIRST_SPAN = 64, 8
"""So many values of a row get their contexts together."""


def _prior(context: int) -> list[int]:
    """The counts that a context starts with: a geometric law around its own scale."""
    mean = (9 + 2 * (context % 4)) << min(context // 4, 9)
    counts = [16 * _SEEN * 1024 // (1024 + mean)]
    while len(counts) < _TOKENS:
        counts.append(counts[-1] * mean // (1024 + mean))
    return counts


_PRIORS = np.array([_prior(context) for context in range(_CONTEXTS)], np.int32)


@compiled_exactly
def _rebuild(counts: Array, dealt: Array, slots: Array, lookup: Array) -> None:
    """Deal out the slots anew in each context whose counts have grown by a sixteenth."""
    for context in range(_CONTEXTS):
        total = 0
        for token in range(_TOKENS):
            total += counts[context, token]
        if 16 * total <= 17 * dealt[context]:
            continue
        rate, end, fading = ((_SHARES - _TOKENS) << 24) // total, _SHARES, int(total > _MEMORY)
        dealt[context] = total >> fading
        for token in range(_TOKENS - 1, -1, -1):
            start = end - 1 - (counts[context, token] * rate >> 24) if token else 0
            slots[context, token] = start << 16 | (end - start)
            for run in range(-(-start >> _RUN_BITS), -(-end >> _RUN_BITS)):
                lookup[context, uint64(run)] = token
            counts[context, token] >>= fading
            end = start


@compiled_exactly
def _plain_part(token: int, shift: int) -> tuple[int, int]:
    """The least number that has this token, and how many plain bits add to it."""
    if token < _DIRECT:
        return token << shift, shift
    if token == _TOKENS - 1:
        return 0, 32
    return _DIRECT - 1 + (1 << token - _DIRECT) << shift, shift + token - _DIRECT


@compiled_exactly
def walk(
    decoding: bool, values: Array, skipped: Array, shape: Array, mixes: Array, words: Array,
    bits: Array, states: Array,
) -> tuple[int, int]:  # fmt: skip
    """Go through a flat volume. Gives how many `words`, and how many of the `bits`, were used.

    In encoding, `words` gets each token's slots, for `pack`. Both end in spare zeros.
    """
    depth, height, width = shape[0], shape[1], shape[2]
    counts, dealt = _PRIORS.copy(), np.zeros(_CONTEXTS, int64)
    slots = np.zeros((_CONTEXTS, _TOKENS), np.uint32)
    lookup = np.zeros((_CONTEXTS, _SHARES >> _RUN_BITS), np.uint8)
    # Fading means of the sizes: a fast and a slow one down the rows, and through the slices.
    stride = width + 2
    above, column = np.zeros(stride, float32), np.zeros(stride, float32)
    before, place = np.zeros((height + 1) * stride, float32), np.zeros(height * stride, float32)
    scales, recent = np.empty(width, float32), float32(1)
    leading = scales.view(np.uint32)
    state, other, used, spent, seen, due = states[0], states[1], 0, 0, 0, 0
    masked, last_word, last_bits = len(skipped) > 0, len(words) - 1, len(bits) - 2
    one, two = uint64(1), uint64(2)
    for s in range(depth):
        for i in range(height):
            kind, row, at = (
                2 if s else min(i, 1),
                uint64((s * height + i) * width),
                uint64(i * stride),
            )
            w_above, w_column, w_before = mixes[kind, 0], mixes[kind, 1], mixes[kind, 2]
            w_place, below = mixes[kind, 3], at + uint64(stride + 1)
            for j in range(uint64(width)):
                up = above[j] + above[j + two] + (above[j + one] + above[j + one])
                back = (
                    before[at + j]
                    + before[at + j + two]
                    + (before[at + j + one] + before[below + j])
                )
                steady = w_column * column[j + one] + w_place * place[at + j + one]
                scales[j] = w_above * up + w_before * back + steady

            span = _SPAN if kind else _FIRST_SPAN
            for begin in range(0, width, span):
                end, part, total, count = min(begin + span, width), mixes[kind, 4] * recent, 0, 0
                if seen >= due:
                    _rebuild(counts, dealt, slots, lookup)
                    due = seen + min(seen >> 2, 2**13)
                for j in range(uint64(begin), uint64(end)):
                    scales[j] += part + _QUIET
                for j in range(uint64(begin), uint64(end)):
                    if masked and skipped[row + j]:
                        continue
                    context = min(
                        uint64(leading[j] >> 21) - uint64(_QUIETEST), uint64(_CONTEXTS - 1)
                    )
                    shift = min(max(int64(context >> two) - 9, 0), 26)
                    if decoding:
                        slot = state & 0xFFFF
                        token = int64(lookup[context, uint64(slot >> _RUN_BITS)])
                        entry = int64(slots[context, uint64(token)])
                        while slot - (entry >> 16) >= entry & 0xFFFF:
                            token += 1
                            entry = int64(slots[context, uint64(token)])
                        state = (entry & 0xFFFF) * (state >> 16) + slot - (entry >> 16)
                        low = int64(state < LEAST_STATE)
                        word = int64(words[uint64(min(used, last_word))])
                        state, other, used = other, state << 32 * low | word & -low, used + low
                        folded = token
                        if shift or token >= _DIRECT:
                            folded, length = _plain_part(token, shift)
                            k = uint64(min(spent >> 5, last_bits))
                            both = int64(bits[k]) | int64(bits[k + one]) << 32
                            folded += both >> (spent & 31) & (1 << length) - 1
                            spent += length
                        values[row + j] = folded >> 1 ^ -(folded & 1)
                    else:
                        value = int64(values[row + j])
                        folded = value << 1 ^ value >> 63
                        token = folded >> shift
                        if shift or token >= _DIRECT:
                            beyond, token = token - _DIRECT + 1, min(token, _DIRECT)
                            while beyond > 1 and token < _TOKENS - 1:
                                beyond, token = beyond >> 1, token + 1
                            least, length = _plain_part(token, shift)
                            k, both = uint64(spent >> 5), folded - least << (spent & 31)
                            bits[k] |= both & 0xFFFFFFFF
                            bits[k + one] = both >> 32
                            spent += length
                        words[uint64(used)] = slots[context, uint64(token)]
                        used += 1
                    counts[context, uint64(token)] += _SEEN
                    total, count = total + folded, count + 1
                seen += count
                if count:
                    recent = (recent + float32(total / (2 * count)) + _QUIET * _QUIET) * float32(
                        0.5
                    )

            # A value that was skipped counts as what was expected of it.
            for j in range(uint64(width)):
                size = abs(float32(values[row + j])) + _QUIET * _QUIET
                scales[j] = scales[j] if masked and skipped[row + j] else size
            rows_seen = s * height + i + 1
            _fade(
                above,
                one,
                scales,
                float32(1 / min(rows_seen, 2)),
                column,
                float32(1 / min(rows_seen, 32)),
            )
            _fade(
                before,
                at + one,
                scales,
                float32(1 / min(s + 1, 2)),
                place,
                float32(1 / min(s + 1, 8)),
            )
    states[0], states[1] = state, other
    return used, spent


@compiled_exactly
def _fade(fast: Array, at: int, sizes: Array, quickly: float, slow: Array, slowly: float) -> None:
    count, one = uint64(len(sizes)), uint64(1)
    for j in range(count):
        fast[at + j] += (sizes[j] - fast[at + j]) * quickly
        slow[at + j] += (sizes[j] - slow[at + j]) * slowly
    fast[at - one], fast[at + count] = fast[at], fast[at + count - one]


@compiled_exactly
def pack(words: Array, count: int, states: Array) -> int:
    """Code the listed tokens, last first, into words in the same array. Gives where those begin."""
    state, other, first = uint64(LEAST_STATE), uint64(LEAST_STATE), uint64(count)
    for at in range(count - 1, -1, -1):
        state, other, entry = other, state, uint64(words[uint64(at)])
        share = entry & uint64(0xFFFF)
        full = uint64(state >> uint64(47) >= share)
        words[first - uint64(1)] = state & uint64(0xFFFFFFFF)
        first, state = first - full, state >> uint64(32) * full
        whole = state // share
        state = (whole << uint64(16)) + (state - whole * share) + (entry >> uint64(16))
    states[0], states[1] = state, other
    return first
