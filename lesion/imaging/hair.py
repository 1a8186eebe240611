"""Finding hairs and painting them out."""

import cv2
import numpy as np
from numba import njit

_LINE_LENGTH = 13


def _line(angle: float) -> np.ndarray:
    reach = _LINE_LENGTH // 2
    x, y = round(reach * np.cos(angle)), round(reach * np.sin(angle))
    kernel = np.zeros((_LINE_LENGTH, _LINE_LENGTH), np.uint8)
    return cv2.line(kernel, (reach - x, reach - y), (reach + x, reach + y), (1,))


_LINES = [_line(angle) for angle in np.linspace(0, np.pi, 16, endpoint=False)]


def hair_mask(image: np.ndarray, threshold: int = 10, thin_only: bool = False) -> np.ndarray:
    """DullRazor's mask: 1 where the 5 × 5 black-hat of the grey image exceeds `threshold`.

    That also marks a lesion's own dots and network. `thin_only` keeps just the marks that a straight run of 13
    pixels fits into, widened by one pixel.
    """
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    marked = (cv2.morphologyEx(gray, cv2.MORPH_BLACKHAT, np.ones((5, 5), np.uint8)) > threshold).view(np.uint8)
    if not thin_only:
        return marked
    runs = np.zeros_like(marked)
    for line in _LINES:
        opened = cv2.morphologyEx(marked, cv2.MORPH_OPEN, line, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
        cv2.bitwise_or(runs, opened, runs)
    return cv2.dilate(runs, np.ones((3, 3), np.uint8))


@njit(cache=True, nogil=True)
def inpaint(image: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Fill each marked pixel with the mean of the known ones in its 3 × 3 window, from the rim inwards."""
    height, width = marked.shape
    result, unknown = image.copy(), marked.copy()
    ys, xs = np.nonzero(marked)
    while len(ys):
        filled = np.zeros(len(ys), np.bool_)
        for index in range(len(ys)):
            y, x = ys[index], xs[index]
            red = green = blue = known = 0
            for v in range(max(y - 1, 0), min(y + 2, height)):
                for u in range(max(x - 1, 0), min(x + 2, width)):
                    if not unknown[v, u]:
                        red, green, blue = red + result[v, u, 0], green + result[v, u, 1], blue + result[v, u, 2]
                        known += 1
            if known:
                share = 1.0 / known
                result[y, x, 0] = int(red * share + 0.5)
                result[y, x, 1] = int(green * share + 0.5)
                result[y, x, 2] = int(blue * share + 0.5)
                filled[index] = True
        if not filled.any():
            break
        for done in np.flatnonzero(filled):
            unknown[ys[done], xs[done]] = 0
        ys, xs = ys[~filled], xs[~filled]
    return result
