"""Fingerprints that survive re-encoding and resizing, and show neither a picture nor an id."""

import cv2
import numpy as np

from lesion.imaging.geometry import resize

FINGERPRINT_BYTES = 32


def fingerprint(image: np.ndarray) -> np.ndarray:
    """The signs of the 16 × 16 lowest frequencies of the grey image."""
    gray = resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32), 56)
    return np.packbits(cv2.dct(gray)[1:17, 1:17] > 0)


def seen_before(fingerprints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each fingerprint, whether it is of an image among `known`."""
    words = np.ascontiguousarray(known).view(np.uint64)
    return np.array([(np.bitwise_count(words ^ one.view(np.uint64)).sum(axis=1) <= 24).any() for one in fingerprints])
