"""The loops of the entropy coder: asymmetric numeral systems (Duda 2013) with adaptive tables.

One walk serves both directions, so that they cannot disagree. No index depends on the stream
without being limited first.
"""

from __future__ import annotations

import numpy as np

from streampca.kernels.buffers import Array
from streampca.kernels.jit import compiled_exactly

ENCODE, DECODE, SURVEY = 0, 1, 2
LEAST_STATE = 2**31
_TOKENS, _DIRECT, _CONTEXTS = 32, 24, 160
"""A token is a small number itself, or says how many bits of a larger one follow."""
_SHARES, _LOOKUP_BITS = 2**16, 9
"""Tokens share so many slots. A table gives the first token of each run of 2⁹ slots."""
_SEEN, _MEMORY = 64, 2**20
"""What one token adds to its count, and the total at which the counts are halved."""
_LARGEST = 2**22
_LISTED = 2**14
"""The contexts of smaller scales are looked up."""


def _context(scale: int) -> int:
    """Four to each doubling."""
    dropped = max(scale, 4).bit_length() - 3
    return 4 * dropped + (scale >> dropped & 3)


def _prior(context: int) -> list[int]:
    """The counts that a context starts with: a geometric law around its own scale."""
    mean = (9 + 2 * (context % 4)) << min(context // 4, 9)
    counts = [16 * _SEEN * 1024 // (1024 + mean)]
    while len(counts) < _TOKENS:
        counts.append(counts[-1] * mean // (1024 + mean))
    return counts


_CONTEXT_OF = np.array([_context(scale) for scale in range(_LISTED)], np.uint8)
_PRIORS = np.array([_prior(context) for context in range(_CONTEXTS)], np.int32)


@compiled_exactly
def _rebuild(counts: Array, slots: Array, lookup: Array, context: int) -> int:
    """Deal out the slots by the counts. Gives how many tokens the new table is to serve."""
    total = 0
    for token in range(_TOKENS):
        total += counts[context, token]
    rate, end = ((_SHARES - _TOKENS) << 24) // total, _SHARES
    for token in range(_TOKENS - 1, -1, -1):
        start = end - 1 - (counts[context, token] * rate >> 24) if token else 0
        slots[context, token] = start << 16 | (end - start)
        for run in range(-(-start >> _LOOKUP_BITS), -(-end >> _LOOKUP_BITS)):
            lookup[context, run] = token
        end = start
        if total > _MEMORY:
            counts[context, token] >>= 1
    return min(total // (8 * _SEEN), 512) + 1


@compiled_exactly
def _expect(expected: Array, rows: Array, slices: Array, i: int, mix: Array) -> None:
    """What earlier rows and slices say of the sizes in row i. Index 0 fades fast, and 1 slowly."""
    above, column = rows[0], rows[1]
    before, below, place = slices[0, i], slices[0, i + 1], slices[1, i]
    base, w_above, w_column, w_before, w_place = mix[0], mix[3], mix[4], mix[5], mix[6]
    for j in range(len(expected)):
        up = above[j] + 2 * above[j + 1] + above[j + 2] >> 2
        back = before[j] + before[j + 1] + before[j + 2] + below[j + 1] >> 2
        steady = w_column * column[j + 1] + w_place * place[j + 1]
        expected[j] = base + w_above * up + w_before * back + steady


@compiled_exactly
def _remember(sizes: Array, fast: Array, slow: Array, slowness: int) -> None:
    count = len(sizes)
    for j in range(count):
        fast[j + 1] = fast[j + 1] + sizes[j] >> 1
    for j in range(count):
        slow[j + 1] += sizes[j] - slow[j + 1] >> slowness
    fast[0], fast[count + 1] = fast[1], fast[count]


@compiled_exactly
def walk(
    mode: int, values: Array, skipped: Array, mix: Array, usual: int, stream: Array, states: Array
) -> int:
    """Go through a volume, and give how much of `stream` was used.

    ENCODE lists each symbol's slots in `stream`, for `pack`. DECODE fills `values` from the words
    in `stream`. SURVEY lists the scale that is expected of each value.
    """
    depth, height, width = values.shape
    counts, due = _PRIORS.copy(), np.zeros(_CONTEXTS, np.int64)
    slots = np.zeros((_CONTEXTS, _TOKENS), np.uint32)
    lookup = np.zeros((_CONTEXTS, _SHARES >> _LOOKUP_BITS), np.uint8)
    rows = np.full((2, width + 2), usual, np.int32)
    slices = np.full((2, height + 1, width + 2), usual, np.int32)
    expected, sizes = np.empty(width, np.int64), np.empty(width, np.int32)
    state, other, used, slow = states[0], states[1], 0, usual
    w_fast, w_slow, masked, words = mix[1], mix[2], skipped.size > 0, len(stream)
    for s in range(depth):
        for i in range(height):
            _expect(expected, rows, slices, i, mix)
            fast, row = np.int64(rows[0, 1]), values[s, i]
            for j in range(width):
                if masked and skipped[s, i, j]:
                    sizes[j] = fast
                    continue
                scale = (expected[j] + w_slow * slow + w_fast * fast >> 4) + 4
                context = 0
                while scale >= _LISTED:
                    scale, context = scale >> 8, context + 32
                context += _CONTEXT_OF[np.uint64(scale)]
                shift, table = min(max(context // 4 - 9, 0), 26), np.uint64(context)
                if due[table] == 0:
                    due[table] = _rebuild(counts, slots, lookup, context)

                if mode == DECODE:
                    slot = state & 0xFFFF
                    token = np.int64(lookup[table, np.uint64(slot >> _LOOKUP_BITS)])
                    entry = np.int64(slots[table, np.uint64(token)])
                    while slot >= (entry >> 16) + (entry & 0xFFFF):
                        token += 1
                        entry = np.int64(slots[table, np.uint64(token)])
                    state = (entry & 0xFFFF) * (state >> 16) + slot - (entry >> 16)
                    if state < LEAST_STATE:
                        state = state << 32 | (stream[used] if used < words else 0)
                        used += 1
                    state, other, folded = other, state, 0
                else:
                    value = np.int64(row[j])
                    folded = value << 1 ^ value >> 63
                    token = folded >> shift
                    if token >= _DIRECT:
                        beyond, token = token - _DIRECT + 1, _DIRECT
                        while beyond > 1 and token < _TOKENS - 1:
                            beyond, token = beyond >> 1, token + 1
                    stream[used] = slots[table, np.uint64(token)] if mode == ENCODE else (
                        expected[j] + w_slow * slow + w_fast * fast >> 6
                    )  # fmt: skip
                    used += 1
                counts[table, np.uint64(token)] += _SEEN
                due[table] -= 1

                least, bits = token << shift, shift
                if token == _TOKENS - 1:
                    least, bits = 0, 32
                elif token >= _DIRECT:
                    least = _DIRECT - 1 + (1 << token - _DIRECT) << shift
                    bits += token - _DIRECT
                rest, done = folded - least if mode == ENCODE else 0, 0
                while done < bits and mode != SURVEY:
                    count = min(bits - done, 8)
                    spare = 16 - count
                    if mode == DECODE:
                        rest |= (state & 0xFFFF) >> spare << done
                        state = state >> 16 << spare | state & (1 << spare) - 1
                        if state < LEAST_STATE:
                            state = state << 32 | (stream[used] if used < words else 0)
                            used += 1
                        state, other = other, state
                    else:
                        stream[used] = (rest >> done & (1 << count) - 1) << spare + 16 | 1 << spare
                        used += 1
                    done += count
                if mode == DECODE:
                    folded = least + rest
                    row[j] = folded >> 1 ^ -(folded & 1)

                size = min(folded + 1 >> 1, _LARGEST) << 8
                sizes[j], fast, slow = size, fast + size >> 1, slow + (size - slow >> 5)
            _remember(sizes, rows[0], rows[1], 5)
            _remember(sizes, slices[0, i], slices[1, i], 3)
    states[0], states[1] = state, other
    return used


@compiled_exactly
def pack(stream: Array, count: int, states: Array) -> int:
    """Code the listed symbols, last first, into words in the same array. Gives where they begin."""
    state, other, first = np.uint64(LEAST_STATE), np.uint64(LEAST_STATE), count
    for at in range(count - 1, -1, -1):
        state, other = other, state
        entry = np.uint64(stream[np.uint64(at)])
        share = entry & np.uint64(0xFFFF)
        if state >> np.uint64(47) >= share:
            first -= 1
            stream[first] = state & np.uint64(0xFFFFFFFF)
            state >>= np.uint64(32)
        whole = state // share
        state = (whole << np.uint64(16)) + (state - whole * share) + (entry >> np.uint64(16))
    states[0], states[1] = state, other
    return first
