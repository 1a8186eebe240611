"""Fingerprints that survive re-encoding, resizing, flips and quarter turns, and show neither a picture nor an id."""

from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np

from lesion.imaging.geometry import resize

FINGERPRINT_BYTES = 32
# In HAM10000, poor copies of an image differ in at most 28 bits, and different lesions in at least 37.
# The search below needs this to be under 32.
_MOST_BITS = 31
_LEAST_CORRELATION = 0.85
_MOST_MATCHES = 8


def _thumbnail(image: np.ndarray) -> np.ndarray:
    return resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32), 56)


def fingerprint(image: np.ndarray) -> np.ndarray:
    """The signs of the 16 × 16 lowest frequencies of the grey image. A blank image's is zero, and matches nothing."""
    return np.packbits(cv2.dct(_thumbnail(image))[1:17, 1:17] > 1e-2)


def _turns(square: np.ndarray) -> list[np.ndarray]:
    """A square as it is, and its seven flips and quarter turns."""
    return [side[::down, ::across] for side in (square, square.T) for down in (1, -1) for across in (1, -1)]


def same_pixels(one: np.ndarray, other: np.ndarray, *, turned: bool = False) -> bool:
    """Whether two RGB images of any sizes share their fine detail. Most lesions share their coarse shape."""
    first, second = (gray - cv2.GaussianBlur(gray, (0, 0), 2) for gray in map(_thumbnail, (one, other)))
    best = max((first * turn).sum() for turn in (_turns(second) if turned else [second]))
    return bool(best > _LEAST_CORRELATION * np.linalg.norm(first) * np.linalg.norm(second))


def _turned(fingerprints: np.ndarray) -> Iterator[np.ndarray]:
    """The fingerprints, then those of their images' seven flips and quarter turns.

    A flip changes the sign of every odd frequency along it, and swapping the axes swaps the frequencies.
    """
    bits = np.unpackbits(fingerprints, axis=1).reshape(-1, 16, 16)
    # So few set bits are not a picture's, whose signs fall evenly.
    pictures = bits.sum(axis=(1, 2), keepdims=True) > _MOST_BITS
    odd = np.arange(1, 17, dtype=np.uint8) % 2
    for side, down, across in product((bits, bits.swapaxes(1, 2)), (0, 1), (0, 1)):
        yield np.packbits(((side ^ (odd[:, None] * down) ^ (odd * across)) * pictures).reshape(-1, 256), axis=1)


def _matches(queries: np.ndarray, known: np.ndarray, before: np.ndarray, most: int) -> np.ndarray:
    """(queries, most): positions in `known` of close fingerprints, below each query's `before`; -1 where none is left.

    Two fingerprints within 31 bits differ in at most one bit in one of their 16 pieces, so only those are compared.
    """
    from lesion.imaging.bit_search import add_matches

    queries, known = np.ascontiguousarray(queries), np.ascontiguousarray(known)
    found = np.full((len(queries), most), -1, np.int32)
    pictures = np.flatnonzero(queries.any(axis=1))
    for query_piece, known_piece in zip(queries.view(np.uint16).T, known.view(np.uint16).T, strict=True):
        order = np.argsort(known_piece, kind="stable")
        starts = np.r_[0, np.bincount(known_piece, minlength=1 << 16).cumsum()]
        rows = pictures[np.argsort(query_piece[pictures], kind="stable")]  # Neighbours then read the same buckets.
        asked = rows, query_piece[rows], queries.view(np.uint64)[rows], before[rows]
        add_matches(*asked, order, starts, known.view(np.uint64)[order], _MOST_BITS, found)
    return found


def seen_before(fingerprints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each fingerprint, whether it is of an image among `known`."""
    everything = np.full(len(fingerprints), len(known))
    return np.any([_matches(turn, known, everything, 1)[:, 0] >= 0 for turn in _turned(fingerprints)], axis=0)


def close_pairs(fingerprints: np.ndarray) -> np.ndarray:
    """(2, n) positions of images that may be one. Many copies of an image form a chain, and not every pair."""
    earlier = np.arange(len(fingerprints))
    found = np.hstack([_matches(turn, fingerprints, earlier, _MOST_MATCHES) for turn in _turned(fingerprints)])
    return np.stack([np.nonzero(found >= 0)[0], found[found >= 0]])
