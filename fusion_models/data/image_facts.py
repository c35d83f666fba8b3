"""What the audit needs to know about each image file, decoded once and remembered."""

import os
import sqlite3
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from rich.console import Console
from rich.progress import track

from fusion_models.data.images import BrokenImage, OversizedImage, decoding_threads, open_image
from fusion_models.files import cache_folder, file_digest

THUMBNAIL_SIDE = 16
_BATCH = 256


class ImageFacts(NamedTuple):
    problem: str  # the reason for a drop; '' for a usable image
    digest: str = ""
    thumbnail: bytes = b""  # grey pixels, then the mean red, green and blue


def _examine(path: str) -> ImageFacts:
    try:
        image = open_image(Path(path))
    except BrokenImage as error:
        return ImageFacts("image too large" if isinstance(error, OversizedImage) else "broken image")
    small = image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR)
    colour = np.asarray(small).mean(axis=(0, 1)).astype(np.uint8)
    return ImageFacts("", file_digest(Path(path)), small.convert("L").tobytes() + colour.tobytes())


def _stamp(path: str) -> str:
    # ctime catches a file replaced by a tool that restores the modification time.
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def image_facts(paths: Iterable[str]) -> dict[str, ImageFacts]:
    stamps = {path: _stamp(path) for path in paths}
    facts: dict[str, ImageFacts] = {}
    if not stamps:
        return facts
    cache_folder().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(cache_folder() / "image-facts-2.db", timeout=120)) as store:
        store.execute("CREATE TABLE IF NOT EXISTS facts (path PRIMARY KEY, stamp, problem, digest, thumbnail)")
        query = "SELECT problem, digest, thumbnail FROM facts WHERE path = ? AND stamp = ?"
        for path, stamp in stamps.items():
            if row := store.execute(query, (os.fsencode(path), stamp)).fetchone():
                facts[path] = ImageFacts(*row)
        new = [path for path in stamps if path not in facts]
        quiet = len(new) <= _BATCH or not sys.stderr.isatty()
        starts = range(0, len(new), _BATCH)
        with decoding_threads() as pool:
            console = Console(stderr=True)
            for start in track(starts, "Checking images", console=console, transient=True, disable=quiet):
                batch = new[start : start + _BATCH]
                facts.update(zip(batch, pool.map(_examine, batch), strict=True))
                rows = [(os.fsencode(path), stamps[path], *facts[path]) for path in batch]
                with store:
                    store.executemany("REPLACE INTO facts VALUES (?, ?, ?, ?, ?)", rows)
    return facts
