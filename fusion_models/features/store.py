"""The feature cache: per spec, a folder of shards that are written once and memory-mapped."""

import ctypes
import hashlib
import mmap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor

from fusion_models.features.spec import FeatureSpec
from fusion_models.files import cache_folder, replacing

_LIBC: Any = ctypes.CDLL(None) if hasattr(mmap, "MADV_WILLNEED") else None


def store_folder() -> Path:
    return cache_folder() / "features"


def text_key(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


@dataclass(frozen=True)
class FeatureTable:
    """Where each post's rows lie. An item is one distinct text or image."""

    spec: FeatureSpec
    shards: dict[str, int]  # path within the store -> size in bytes
    item_of_post: np.ndarray
    shard: np.ndarray  # per item, like the next two
    start: np.ndarray
    length: np.ndarray

    def open(self) -> list[Tensor]:
        """Each shard's rows, mapped and not read."""
        return [safe_open(store_folder() / name, "pt").get_tensor("rows") for name in self.shards]

    def slices(self, shards: Sequence[Tensor], items: np.ndarray) -> list[Tensor]:
        places = (array[items].tolist() for array in (self.shard, self.start, self.length))
        return [shards[shard][start : start + length] for shard, start, length in zip(*places, strict=True)]

    def read(self, items: np.ndarray) -> Tensor:
        return torch.cat(self.slices(self.open(), items))


def request_pages(slices: Sequence[Tensor]) -> None:
    """Asks for these mapped rows all at once. Unasked, the system reads them in turn, each with far more around it."""
    for rows in slices if _LIBC else ():
        page, into_page = divmod(rows.data_ptr(), mmap.PAGESIZE)
        start, size = ctypes.c_void_p(page * mmap.PAGESIZE), ctypes.c_size_t(into_page + rows.nbytes)
        _LIBC.madvise(start, size, mmap.MADV_WILLNEED)


def write_shard(spec: FeatureSpec, keys: Sequence[str], items: Sequence[np.ndarray]) -> None:
    joined = "".join(keys)
    tensors = {
        "keys": np.frombuffer(bytes.fromhex(joined), dtype=np.uint8),
        "lengths": np.array([len(item) for item in items]),
        "rows": np.ascontiguousarray(np.concatenate(items)),
    }
    with replacing(store_folder() / spec.key / f"{text_key(joined)}.safetensors") as scratch:
        scratch.write_bytes(save(tensors))


def stored_places(spec: FeatureSpec) -> dict[str, tuple[str, int, int]]:
    """Item key -> shard, first row and length. A damaged shard is deleted, so its items count as new."""
    places: dict[str, tuple[str, int, int]] = {}
    for path in sorted((store_folder() / spec.key).glob("*.safetensors")):
        try:
            with safe_open(path, "np") as shard:
                joined, lengths = (
                    shard.get_tensor("keys").tobytes().hex(),
                    shard.get_tensor("lengths").tolist(),
                )
        except SafetensorError:
            path.unlink(missing_ok=True)
            continue
        name, start = f"{spec.key}/{path.name}", 0
        for position, length in enumerate(lengths):
            places.setdefault(joined[32 * position : 32 * position + 32], (name, start, length))
            start += length
    return places


def open_table(spec: FeatureSpec, keys: Sequence[str]) -> FeatureTable:
    places = stored_places(spec)
    items = {key: item for item, key in enumerate(dict.fromkeys(keys))}
    names, starts, lengths = zip(*(places[key] for key in items), strict=True)
    shards = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return FeatureTable(
        spec,
        {name: (store_folder() / name).stat().st_size for name in shards},
        np.array([items[key] for key in keys]),
        np.array([shards[name] for name in names]),
        np.array(starts),
        np.array(lengths),
    )
