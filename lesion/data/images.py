"""Decoding image and mask files."""

import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageOps

from lesion.data.patient import Patient
from lesion.errors import ImageError, ImageTooLargeError

MAX_PIXELS = 100_000_000


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray  # (height, width, 3) RGB, upright, perhaps reduced
    size: tuple[int, int]  # the upright (width, height) at full size
    patient: Patient = field(default_factory=Patient)  # what the file itself says


def decode_image(content: bytes, at_least: int) -> Decoded:
    """Decode a file, at a reduced size where that leaves `at_least` pixels on each side."""
    try:
        image = Image.open(io.BytesIO(content))
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise ImageTooLargeError(f"{width} × {height} is over the limit of 100 megapixels. Scale the image down.")
        if image.getexif().get(0x0112, 1) > 4:
            width, height = height, width
        image.draft("RGB", (at_least, at_least))
        return Decoded(np.asarray(ImageOps.exif_transpose(image).convert("RGB")), (width, height))
    except (OSError, ValueError) as error:
        raise ImageError(f"not a readable image ({error}).") from error


def decode_mask(content: bytes, size: tuple[int, int]) -> np.ndarray:
    """The mask, 0 or 255, of an image whose upright (width, height) is `size`. It may be of another scale."""
    try:
        values = np.asarray(Image.open(io.BytesIO(content)).convert("L"))
    except (OSError, ValueError) as error:
        raise ImageError(f"not a readable mask ({error}).") from error
    return (values > values.max() // 2).astype(np.uint8) * np.uint8(255)
