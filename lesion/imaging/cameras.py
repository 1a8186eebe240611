"""A picture as another clinic's dermoscope might have taken it."""

import cv2
import numpy as np

from lesion.imaging.geometry import lesion_box, resize

_MOST_ZOOM = 2.5


def _other_colours(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """With another saturation, contrast, exposure and white balance, as floats."""
    values = image.astype(np.float32)
    gray = values.mean(axis=2, keepdims=True)
    values = gray + (values - gray) * float(np.exp(random.uniform(-0.4, 0.4)))
    mean = values.mean(axis=(0, 1))
    values = mean + (values - mean) * float(np.exp(random.uniform(-0.3, 0.3)))
    return values * np.exp(random.uniform(-0.13, 0.13, 3) + random.uniform(-0.2, 0.1)).astype(np.float32)


def other_camera(image: np.ndarray, random: np.random.Generator, dark_corners: float) -> tuple[np.ndarray, np.ndarray]:
    """With other colours, sharpness and shading; and where it still shows the skin.

    `dark_corners` is the chance that the dermoscope's tube hides the corners.
    """
    height, width = image.shape[:2]
    values = _other_colours(image, random)
    values += (values - cv2.GaussianBlur(values, (0, 0), width / 300)) * random.uniform(-1, 1)
    down, across = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]  # type: ignore[misc]
    reach = np.hypot(down, across) / np.sqrt(2)  # 1 in the corners
    rim = random.uniform(0.68, 1) if random.random() < dark_corners else np.inf
    light = 1 - random.uniform(0, 0.35) * reach**2
    light *= np.clip((rim - reach) / random.uniform(0.02, 0.15) + 0.5, 0.03, 1)
    return (values * light[..., None]).clip(0, 255).round().astype(np.uint8), reach < rim


def other_outline(image: np.ndarray, mask: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A square image and its mask from another camera, which half of the time is so near that the lesion fills it."""
    if random.random() < 0.5:
        box = lesion_box(mask, random.uniform(-0.12, 0.15))
        if min(box.right - box.left, box.bottom - box.top) * _MOST_ZOOM >= len(mask):
            image, mask = resize(box.crop(image), len(mask)), resize(box.crop(mask), len(mask))
    image, shown = other_camera(image, random, dark_corners=0.7)
    return image, mask * shown
