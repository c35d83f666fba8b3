"""Opening images as they come."""

import io
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fusion_models.errors import InputError

MAX_PIXELS = 64_000_000
# Raster formats only: Pillow hands some of the others to outside programs.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")

# MAX_PIXELS is stricter than the size at which Pillow starts to warn.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BrokenImage(InputError):
    """The bytes are not an image that can be read."""


class OversizedImage(BrokenImage):
    """The image has more than MAX_PIXELS."""


def decoding_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(8, os.cpu_count() or 1))


def open_image(source: Path | bytes) -> Image.Image:
    """The picture as a viewer shows it: upright, RGB, transparency on white, an animation's first frame."""
    name = "The image" if isinstance(source, bytes) else str(source)
    Image.init()
    try:
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        with Image.open(file, formats=[kind for kind in _FORMATS if kind in Image.OPEN]) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):
            image = _eight_bit(np.asarray(image))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except Image.DecompressionBombError:
        raise OversizedImage(f"{name} has over {MAX_PIXELS:,} pixels. Scale it down.") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise BrokenImage(f"{name} is damaged or not one of {', '.join(_FORMATS)}. Replace it.") from error


def _eight_bit(pixels: np.ndarray) -> Image.Image:
    """Deep grey, which convert() would clip. White is the top of the smallest usual range that holds every value."""
    values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
    if pixels.dtype.kind == "i" and values.min() < -(2**24):  # Pillow takes unsigned 32 bits as signed
        values %= 2**32
    values -= min(values.min(), 0)
    if pixels.dtype.kind == "f" and values.max() < 4:
        return Image.fromarray((values * 255 / max(values.max(), 1)).round().astype(np.uint8))
    white = next((2**bits for bits in (8, 16, 24, 31, 32) if values.max() < 2**bits), values.max() * 1.001)
    return Image.fromarray((values * 256 / white).astype(np.uint8))
