"""Colour constancy and contrast enhancement."""

import cv2
import numpy as np


def shades_of_gray(image: np.ndarray, power: int = 6) -> np.ndarray:
    """Remove the light's tint: scale each channel so that their Minkowski norms of order `power` agree."""
    light = np.mean((image[::4, ::4] / 255.0) ** power, axis=(0, 1)) ** (1 / power) + 1e-6
    return cv2.transform(image, np.diag(np.sqrt(np.mean(light**2)) / light))


def enhance(image: np.ndarray) -> np.ndarray:
    """A global and a local contrast stretch about the mean brightness, which they keep, then denoising.

    With luma Y, its mean m and its local mean L: Y' = m + g (L − m) + 1.5 g (Y − L). The gain g, from 1 to 2, brings
    the standard deviation of Y towards 50.
    """
    channels = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)
    luma = channels[..., 0].astype(np.float32)
    mean, gain = luma.mean(), np.clip(50 / (luma.std() + 1e-6), 1, 2)
    local = cv2.blur(luma, (max(len(luma) // 8, 1),) * 2)
    stretched = np.clip(mean + gain * (local - mean + 1.5 * (luma - local)), 0, 255)
    channels[..., 0] = np.clip(stretched + mean - stretched.mean(), 0, 255).round()
    return cv2.bilateralFilter(cv2.cvtColor(channels, cv2.COLOR_YCrCb2RGB), 3, 25, 3)
