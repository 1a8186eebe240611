"""The ways in which a network can look at a prepared image."""

from typing import Literal

import numpy as np

from lesion.imaging.colour import enhance
from lesion.imaging.geometry import Box, lesion_box, resize
from lesion.imaging.masks import inside

View = Literal["full", "masked", "crop", "enhanced"]

# A network that draws its own mask needs room to disagree with the one that placed its crop.
_MARGINS = {"crop": 0.12, "enhanced": 0.3}


def view_box(mask: np.ndarray, view: View) -> Box:
    return lesion_box(mask, _MARGINS[view]) if view in _MARGINS else Box.around(mask)


def view_pixels(pixels: np.ndarray, mask: np.ndarray, view: View, size: int) -> np.ndarray:
    """(size, size, 3): the whole image, with or without its skin, or the lesion's crop, plain or enhanced."""
    if view == "masked":
        pixels = pixels * inside(mask)[..., None]
    seen = resize(view_box(mask, view).crop(pixels), size)
    return enhance(seen) if view == "enhanced" else seen
