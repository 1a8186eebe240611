"""Lossless compression of 8-bit images. It is smaller than PNG, and quicker, above all to read."""

import cv2
import numpy as np
import pyarrow as pa

_CODEC = "zstd"


def _differences(values: np.ndarray, axis: int) -> np.ndarray:
    """Modulo 256."""
    return np.diff(values, axis=axis, prepend=np.uint8(0))


def pack(image: np.ndarray) -> bytes:
    """(height, width) or (height, width, channels). Differences between channels, rows and columns are mostly small."""
    planes = _differences(np.ascontiguousarray(np.moveaxis(np.atleast_3d(image), 2, 0)), 0).reshape(-1, image.shape[1])
    return pa.compress(_differences(_differences(planes, 0), 1).ravel(), _CODEC, asbytes=True)


def unpack(packed: bytes | np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    differences = np.frombuffer(pa.decompress(packed, np.prod(shape), _CODEC), np.uint8).reshape(-1, shape[1])
    planes = list(cv2.integral(differences)[1:, 1:].astype(np.uint8).reshape(-1, *shape[:2]))
    for channel in range(1, len(planes)):
        planes[channel] += planes[channel - 1]
    return cv2.merge(planes).reshape(shape)
