"""Masks are (height, width) arrays of uint8: 255 times the probability of lesion."""

import cv2
import numpy as np


def inside(mask: np.ndarray) -> np.ndarray:
    return mask > 127


def as_mask(probability: np.ndarray) -> np.ndarray:
    return np.rint(probability * 255).astype(np.uint8)


def classical_mask(image: np.ndarray) -> np.ndarray:
    """The largest region that is darker than Otsu's threshold, filled."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    _, dark = cv2.threshold(gray, 0, 255, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)
    contours, _ = cv2.findContours(dark, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    mask = np.zeros_like(gray)
    if contours:
        cv2.drawContours(mask, [max(contours, key=cv2.contourArea)], -1, (255,), cv2.FILLED)
    return mask
