"""The inner loop of the search for close fingerprints. It is apart so that only a search imports Numba."""

from typing import Any

import numpy as np
from numba import njit
from numba.extending import intrinsic


def _population_count(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


_set_bits: Any = intrinsic(_population_count)


@njit(cache=True, nogil=True)
def add_matches(
    rows: np.ndarray,
    pieces: np.ndarray,
    queries: np.ndarray,
    before: np.ndarray,
    positions: np.ndarray,
    starts: np.ndarray,
    known: np.ndarray,
    most_bits: int,
    found: np.ndarray,
) -> None:
    """Puts the `positions` of close `known` words into the free places of each query's row of `found`.

    `known` is sorted into a bucket for each value of a piece, and `starts` says where each begins. A query meets the
    buckets within one bit of its own piece.
    """
    for query in range(len(rows)):
        own, (a, b, c, d) = found[rows[query]], queries[query]
        for bit in range(17):
            bucket = pieces[query] ^ (1 << bit >> 1)
            for place in range(starts[bucket], starts[bucket + 1]):
                if positions[place] >= before[query] or own[-1] >= 0:
                    break
                differing = _set_bits(a ^ known[place, 0]) + _set_bits(b ^ known[place, 1])
                differing += _set_bits(c ^ known[place, 2]) + _set_bits(d ^ known[place, 3])
                if differing <= most_bits and positions[place] not in own:
                    own[own.argmin()] = positions[place]
