"""Decoding image and mask files. Prediction imports this, so it stays free of pandas."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import simplejpeg
from PIL import Image, ImageOps, UnidentifiedImageError

from lesion.data.isolation import run_isolated
from lesion.data.patient import Patient
from lesion.errors import ImageError, ImageTooLargeError

MAX_PIXELS = 100_000_000
_TOO_LARGE = "over the limit of 100 megapixels. Scale the image down."
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF")
# How an EXIF orientation is undone: swap the axes, then step through rows and columns.
_UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}
_JPEG_DAMAGE = re.compile(
    r"premature end|bad \w+ code|instead of RST|\d{3} extraneous bytes before marker 0xd[0-79]", re.I
)

# Pillow's warning starts below our limit, which applies instead.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray  # (height, width, 3) RGB, upright, perhaps reduced
    size: tuple[int, int]  # the upright (width, height) at full size
    patient: Patient = field(default_factory=Patient)  # what the file itself says


@contextmanager
def _failing_as(kind: str) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(f"its size is {_TOO_LARGE}") from error
    except UnidentifiedImageError as error:
        raise ImageError(f"not a readable {kind}. Use JPEG, PNG, BMP, TIFF, WebP, HEIC or DICOM.") from error
    except Exception as error:  # A damaged file can make a decoder raise anything.
        raise ImageError(f"not a readable {kind} ({error or type(error).__name__}).") from error


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ImageTooLargeError(f"{width} × {height} is {_TOO_LARGE}")


def _open(content: bytes, formats: tuple[str, ...] = _FORMATS) -> Image.Image:
    if not content:
        raise ImageError("the file is empty.")
    image = Image.open(io.BytesIO(content), formats=formats)
    check_size(*image.size)
    if image.format == "PNG":  # Loading checks no checksum.
        image.verify()
        image = Image.open(io.BytesIO(content), formats=formats)
    return image


def decode_image(content: bytes, at_least: int) -> Decoded:
    """Decode a file, at a reduced size where that leaves `at_least` pixels on each side."""
    return run_isolated(_decode, content, at_least) if _is_risky(content) else _decode(content, at_least)


def _is_risky(content: bytes) -> bool:
    """DICOM, HEIC, TIFF and WebP hold many codecs, some of which can crash on a damaged file."""
    return content[128:132] == b"DICM" or content[4:8] == b"ftyp" or content.startswith((b"II", b"MM", b"RIFF"))


def _decode(content: bytes, at_least: int) -> Decoded:
    with _failing_as("image"):
        if content[128:132] == b"DICM":
            from lesion.data.dicom import decode_dicom

            return decode_dicom(content, at_least)
        if content[4:8] == b"ftyp":
            from pillow_heif import register_heif_opener

            register_heif_opener(thumbnails=False)
            return from_pillow(_open(content, ("HEIF",)), at_least)
        image = _open(content)
        if image.format in ("JPEG", "MPO"):
            return _decode_jpeg(content, image, at_least)
        return from_pillow(image, at_least)


def _decode_jpeg(content: bytes, image: Image.Image, at_least: int) -> Decoded:
    """Pillow paints over damage in the middle of a file without a word. libjpeg-turbo's own interface reports it."""
    (width, height), orientation = image.size, image.getexif().get(0x0112, 1)
    image.draft("RGB", (at_least, at_least))
    try:
        pixels = simplejpeg.decode_jpeg(content, min_width=image.width, min_height=image.height)
    except ValueError as error:
        padded = "extraneous" in str(error) and bytes(64) + b"\xff\xd9" in content
        if _JPEG_DAMAGE.search(str(error)) and not padded:
            raise
        pixels = np.asarray(image.convert("RGB"))  # Many cameras' files have harmless quirks.
    if orientation in _UPRIGHT:
        swap, down, across = _UPRIGHT[orientation]
        pixels = np.ascontiguousarray(pixels.swapaxes(0, swap)[::down, ::across])
        width, height = (height, width) if swap else (width, height)
    return Decoded(pixels, (width, height))


def to_eight_bits(values: np.ndarray) -> np.ndarray:
    """A 16-bit file often holds 12-bit or 8-bit values, and a float file values from 0 to 1."""
    values = np.nan_to_num(values.astype(np.float32))
    white = next((top for top in (1, 255, 1023, 4095) if values.max() <= top), 65535)
    return np.rint(np.clip(values, 0, white) * (255 / white)).astype(np.uint8)


def _as_rgb(image: Image.Image) -> Image.Image:
    """What is transparent becomes black, like the rim of a dermoscope."""
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(to_eight_bits(np.asarray(image))).convert("RGB")
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA")).convert("RGB")
    return image if image.mode == "RGB" else image.convert("RGB")


def from_pillow(image: Image.Image, at_least: int) -> Decoded:
    ImageOps.exif_transpose(image, in_place=True)
    image, factor = _as_rgb(image), min(image.size) // (2 * at_least)
    return Decoded(np.asarray(image.reduce(factor) if factor > 1 else image), image.size)


def decode_mask(content: bytes, size: tuple[int, int]) -> np.ndarray:
    """The mask, 0 or 255, of an image whose upright (width, height) is `size`. It may be of another scale."""
    values = run_isolated(_mask_values, content) if _is_risky(content) else _mask_values(content)
    height, width = values.shape
    # A square mask is one that a network gave at its own size.
    if abs(width * size[1] / size[0] - height) > 1 + 0.02 * height and width != height:
        raise ImageError(f"{width} × {height} does not have the shape of the upright image, {size[0]} × {size[1]}.")
    top = int(values.max())
    # Small values are labels. Large ones are grey levels, which a JPEG or resizing may have blurred.
    return (values > (0 if top < 16 else top // 2)).astype(np.uint8) * np.uint8(255)


def _mask_values(content: bytes) -> np.ndarray:
    with _failing_as("mask"):
        image = _open(content)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "L":
            return np.asarray(image)
        if image.mode == "P" and not image.has_transparency_data:
            indices = np.asarray(image)
            shades = np.reshape(image.getpalette() or [0, 0, 0], (-1, 3)).max(axis=1).astype(np.uint8)
            values = shades.take(indices, mode="clip")
            return values if values.min() < values.max() or indices.min() == indices.max() else indices
        values = np.asarray(_as_rgb(image)).max(axis=2)
        if image.has_transparency_data and not values.any():  # Black paint on a clear layer.
            alpha = np.asarray(image.convert("RGBA"))[..., 3]
            return alpha if alpha.min() == 0 else values
        return values
