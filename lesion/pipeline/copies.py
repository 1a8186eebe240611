"""Copies of training images, which show how features move when the diagnosis does not."""

import cv2
import numpy as np

from lesion.decoding.images import decode_image
from lesion.decoding.pixels import prepare_image, read_file
from lesion.imaging.cameras import other_camera
from lesion.imaging.geometry import resize
from lesion.recipes.schema import Copy, Image
from lesion.system.arrays import Batch


def copy_file(content: bytes, kind: Copy, random: np.random.Generator, size: int) -> bytes:
    """A JPEG of quality 60 to 95, whose shorter side is 1.15 to 2.6 times the prepared `size`."""
    side = size * random.uniform(1.15, 2.6)
    pixels = decode_image(content, round(side)).pixels
    height, width = (np.array(pixels.shape[:2]) * min(side / min(pixels.shape[:2]), 2)).round().astype(int)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(60, 96))]
    pixels = resize(pixels, int(width), int(height))
    if kind == "recoloured":
        pixels, _ = other_camera(pixels, random, dark_corners=0.3)
    return cv2.imencode(".jpg", pixels[..., ::-1], quality)[1].tobytes()


def copied_pixels(kind: Copy, settings: Image, batch: Batch) -> Batch:
    pairs = zip(batch["path"], batch["fingerprint"], strict=True)
    copies = (copy_file(read_file(path), kind, np.random.default_rng(seed), settings.size) for path, seed in pairs)
    images = [prepare_image(copy, settings) for copy in copies]
    return {name: np.stack([getattr(image, name) for image in images]) for name in settings.columns}
