"""Opening images as they come, and finding the file that a table's cell means."""

import filecmp
import io
import os
import re
import unicodedata
import warnings
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from PIL import Image, ImageOps

from fusion_models.data.columns import BLANKS
from fusion_models.errors import InputError

MAX_PIXELS = 64_000_000
# Raster formats only: Pillow hands some of the others to outside programs.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")
_SUFFIXES = {"", ".jpg", ".jpeg", ".jfif", ".png", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".avif"}
_SEARCH_DEPTH = 6

# MAX_PIXELS is stricter than the size at which Pillow starts to warn.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BrokenImage(InputError):
    """The bytes are not an image that can be read."""


class OversizedImage(BrokenImage):
    """The image has more than MAX_PIXELS."""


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
        if image.mode.startswith("I;16"):  # convert() would clip 16-bit grey to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except Image.DecompressionBombError:
        raise OversizedImage(f"{name} has over {MAX_PIXELS:,} pixels. Scale it down.") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise BrokenImage(f"{name} is damaged or not one of {', '.join(_FORMATS)}. Replace it.") from error


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class ImageFinder:
    """Finds images under one folder, whatever the case, extension or machine of the path that names them."""

    def __init__(self, root: Path) -> None:
        self.root = os.path.abspath(root)

    def find_all(self, cell: str) -> list[tuple[str, str]]:
        """(name, path) for each image that a cell lists; the path is '' where no single file fits."""
        if cell.casefold() in BLANKS:
            return []
        names = [name.strip().strip("'\"") for name in re.split(r"[\t\n|;,，；]", cell.strip("[]"))]
        if names != [cell] and os.path.isfile(os.path.join(self.root, cell.replace("\\", "/"))):
            names = [cell]  # the comma or bracket is part of the file's name
        return [(name, self._find(name)) for name in names if name.casefold() not in BLANKS]

    def _find(self, name: str) -> str:
        name = unquote(re.split(r"[?#]", name)[0]) if "://" in name else name.replace("\\", "/")
        if os.path.isfile(path := os.path.join(self.root, name)):
            return os.path.normpath(path)
        *parents, file = _fold(name).split("/")
        files, folders = self._index
        stem, suffix = os.path.splitext(file)
        found = files.get(file) or (files.get(stem, []) if suffix in _SUFFIXES else [])
        for depth, parent in enumerate(reversed(parents), start=1):
            if parent not in folders:
                break
            # A missing fake/1.jpg must not become real/1.jpg.
            found = [path for path in found if _fold(path).split(os.sep)[-depth - 1 :][0] == parent]
            if len(found) < 2:
                break
        elsewhere = (path for path in found if os.path.dirname(path) != os.path.dirname(found[0]))
        if not all(filecmp.cmp(found[0], path, shallow=False) for path in elsewhere):
            return ""
        return found[0] if found else ""

    @cached_property
    def _index(self) -> tuple[dict[str, list[str]], set[str]]:
        """Image files by name and by stem, and the names of the folders."""
        files = defaultdict(list)
        folders: set[str] = set()
        for folder, children, names in os.walk(self.root, followlinks=True):
            inside = folder[len(self.root) :].split(os.sep)[1:]
            children[:] = sorted(c for c in children if c[0] not in "._" and len(inside) < _SEARCH_DEPTH)
            folders.update(map(_fold, inside))
            for name in sorted(names):
                stem, suffix = os.path.splitext(_fold(name))
                if suffix in _SUFFIXES and os.path.isfile(path := os.path.join(folder, name)):
                    for key in {stem, stem + suffix}:
                        files[key].append(path)
        return files, folders
