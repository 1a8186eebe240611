"""What drove an answer: paint skin over one part of the lesion at a time, and see how the vote moves.

It needs only predictions, so it works for every model. The caller runs them, at the pace that suits it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lesion.decoding.pixels import Frame
from lesion.imaging.geometry import Box, lesion_box, resize
from lesion.imaging.masks import inside

CELLS = 6  # a side of the map
PARTS = 4  # a side of what is covered, so a heat map costs 16 predictions
_MARGIN = 0.1


@dataclass(frozen=True)
class HeatMap:
    """`values` is a grid over `box`: how far the log odds of `diagnosis` fall when the part at each cell is covered.

    A cell above zero speaks for the diagnosis, and one below zero against it.
    """

    diagnosis: str
    values: np.ndarray
    box: Box  # in the upright input image
    size: tuple[int, int]  # that image's (width, height)

    def image(self) -> np.ndarray:
        """(height, width) floats that line up with the input image, and are 0 outside the box."""
        whole = np.zeros(self.size[::-1], np.float32)
        region = self.box.crop(whole)
        region[:] = resize(self.values, region.shape[1], region.shape[0])
        return whole


def log_odds(votes: np.ndarray) -> np.ndarray:
    return np.log(votes + 1e-6) - np.log(np.maximum(1 - votes, 0) + 1e-6)


class Occlusion:
    """Iterating gives the prepared image with each part covered, row by row. The parts leave no gap."""

    def __init__(self, pixels: np.ndarray, mask: np.ndarray, parts: int = PARTS) -> None:
        self._pixels, self._box, self._parts = pixels, lesion_box(mask, _MARGIN), parts
        around = pixels[~inside(mask)]
        self._skin = np.median(around if len(around) else pixels.reshape(-1, 3), axis=0).astype(np.float32)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.covered([part]) for part in range(self._parts**2))

    def covered(self, parts: Iterable[int]) -> np.ndarray:
        """The prepared image with skin over these parts, which are numbered row by row."""
        left, top, right, bottom = self._box
        down, across = (_covers(*span, len(self._pixels), self._parts) for span in ((top, bottom), (left, right)))
        cover = np.max([np.outer(down[part // self._parts], across[part % self._parts]) for part in parts], axis=0)
        return np.rint(self._pixels + cover[..., None] * (self._skin - self._pixels)).astype(np.uint8)

    def heat_map(self, diagnosis: str, whole: float, covered: Sequence[float], frame: Frame) -> HeatMap:
        """`whole` is the vote for `diagnosis` on the image as it is, and `covered` on each image that this gave."""
        odds = log_odds(np.array([whole, *covered]))
        falls = (odds[0] - odds[1:]).reshape(self._parts, -1).astype(np.float32)
        values = resize(falls.repeat(CELLS, axis=0).repeat(CELLS, axis=1), CELLS)  # the mean of a cell's parts
        left, top, right, bottom = frame.box
        box = self._box.scaled((len(self._pixels),) * 2, (right - left, bottom - top))
        placed = Box(left + box.left, top + box.top, left + box.right, top + box.bottom)
        return HeatMap(diagnosis, values, placed, frame.size)


def _covers(start: int, stop: int, length: int, parts: int) -> np.ndarray:
    """(parts, length): 1 on each part, fading out over half a cell, because a hard edge would itself move the vote."""
    position = (np.arange(length) + 0.5 - start) / (stop - start)
    beyond = np.abs(position - (np.arange(parts)[:, None] + 0.5) / parts) - 0.5 / parts
    return np.clip(1 - 2 * CELLS * beyond, 0, 1).astype(np.float32)
