"""Resizing, cropping and mapping masks back."""

from typing import NamedTuple

import cv2
import numpy as np

from lesion.imaging.masks import inside


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def around(cls, image: np.ndarray) -> "Box":
        return cls(0, 0, image.shape[1], image.shape[0])

    def crop(self, image: np.ndarray) -> np.ndarray:
        return image[self.top : self.bottom, self.left : self.right]

    def scaled(self, old: tuple[int, int], new: tuple[int, int]) -> "Box":
        """The same region after the image goes from one (width, height) to another. It keeps at least one pixel."""
        x, y = new[0] / old[0], new[1] / old[1]
        left, top = min(round(self.left * x), new[0] - 1), min(round(self.top * y), new[1] - 1)
        return Box(left, top, max(round(self.right * x), left + 1), max(round(self.bottom * y), top + 1))

    def paste(self, mask: np.ndarray, width: int, height: int) -> np.ndarray:
        """Map the mask of this region back into the whole image."""
        whole = np.zeros((height, width), np.uint8)
        self.crop(whole)[:] = resize(mask, self.right - self.left, self.bottom - self.top)
        return whole


def resize(image: np.ndarray, width: int, height: int | None = None) -> np.ndarray:
    """Average when shrinking and interpolate when growing. Without `height` the result is square."""
    height = height or width
    if image.shape[:2] == (height, width):
        return image
    shrinking = image.shape[0] > height or image.shape[1] > width
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def lesion_box(mask: np.ndarray, margin: float) -> Box:
    """The lesion's bounds, padded by `margin` of its longer side and a little more. With no lesion, everything."""
    x, y, width, height = cv2.boundingRect(inside(mask).view(np.uint8))
    if not width:
        return Box.around(mask)
    pad = int(margin * max(width, height)) + len(mask) // 36
    return Box(
        max(x - pad, 0), max(y - pad, 0), min(x + width + pad, mask.shape[1]), min(y + height + pad, mask.shape[0])
    )


def field_of_view(image: np.ndarray) -> Box:
    """The bounds of what a dermoscope's black vignette leaves visible. With no vignette, everything."""
    step = max(min(image.shape[:2]) // 100, 1)
    lit = image[::step, ::step].max(axis=2) > 40
    if lit[[0, 0, -1, -1], [0, -1, 0, -1]].any() or lit.mean() < 0.05:
        return Box.around(image)
    rows, columns = np.flatnonzero(lit.mean(axis=1) > 0.05), np.flatnonzero(lit.mean(axis=0) > 0.05)
    if not len(rows) or not len(columns):
        return Box.around(image)
    bounds = Box(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)
    return bounds.scaled((lit.shape[1], lit.shape[0]), (image.shape[1], image.shape[0]))
