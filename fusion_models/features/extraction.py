"""Fills the store with whatever a set of posts still lacks."""

import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd

from fusion_models.allocator import keep_freed_memory
from fusion_models.errors import InputError
from fusion_models.features.extractor import Extractor
from fusion_models.features.missing_images import NO_IMAGE, NO_IMAGE_KEY
from fusion_models.features.spec import FeatureSpec
from fusion_models.features.store import (
    FeatureTable,
    open_table,
    store_folder,
    stored_places,
    text_key,
    write_shard,
)

_ITEMS_PER_SHARD = {"text": 512, "image": 64}
_ITEMS_TIMED = {"text": 24, "image": 4}


def _pass_of(spec: FeatureSpec) -> tuple[object, ...]:
    """Specs that agree on this are computed together."""
    method = spec.kind.method
    return method, spec.sources, spec.precision, *(getattr(spec, field) for field in method.same_in_pass)


def extractor_for(specs: Sequence[FeatureSpec]) -> Extractor:
    keep_freed_memory()
    return resolve_name(specs[0].kind.method.extractor)(specs)


def passes(specs: Iterable[FeatureSpec]) -> list[list[FeatureSpec]]:
    grouped = defaultdict(list)
    for spec in dict.fromkeys(specs):
        grouped[_pass_of(spec)].append(spec)
    return list(grouped.values())


@dataclass(frozen=True)
class Extraction:
    """One shard's worth of work. It can run on another machine; `save` runs where the store is."""

    specs: list[FeatureSpec]
    keys: list[str]
    items: list[Any]
    size: int

    @property
    def title(self) -> str:
        method = self.specs[0].kind.method
        return (
            f"{method.items} with {Path(self.specs[0].sources[0].name).name}" if method.runs_encoder else method.items
        )

    def can_travel(self, to_other_machines: bool) -> bool:
        """Worth sending to a worker, and in need of no file that it lacks."""
        spec = self.specs[0]
        return spec.kind.method.runs_encoder and not (to_other_machines and spec.sources[0].is_local)

    def for_travel(self) -> "Extraction":
        return replace(self, items=[item.read_bytes() if isinstance(item, Path) else item for item in self.items])

    def __call__(self) -> list[list[np.ndarray]]:
        return extractor_for(self.specs)(self.items)

    def save(self, results: list[list[np.ndarray]]) -> None:
        for spec, rows in zip(self.specs, results, strict=True):
            write_shard(spec, self.keys, rows)


class PostFeatures:
    """The stored features of a table of posts with `text`, `image` and `image_hash` columns."""

    def __init__(self, posts: pd.DataFrame) -> None:
        texts, images = posts["text"].tolist(), posts["image"].tolist()
        image_keys = [
            key if image else NO_IMAGE_KEY for key, image in zip(posts["image_hash"].tolist(), images, strict=True)
        ]
        self.keys = {"text": list(map(text_key, texts)), "image": image_keys}
        self.items = {"text": texts, "image": images}

    def missing(self, specs: Iterable[FeatureSpec]) -> list[Extraction]:
        """The work left. Loads each encoder that has any, so one that cannot load is found here."""
        return [job for together in passes(specs) for job in self._missing_in_pass(together)]

    def _missing_in_pass(self, specs: list[FeatureSpec]) -> Iterator[Extraction]:
        stored = {spec: stored_places(spec) for spec in specs}
        part = specs[0].kind.part
        lacking: dict[tuple[FeatureSpec, ...], dict[str, Any]] = defaultdict(dict)
        places = list(stored.items())
        for key, item in dict(zip(self.keys[part], self.items[part], strict=True)).items():
            if wanted := tuple(spec for spec, held in places if key not in held):
                lacking[wanted][key] = (Path(item) if item else NO_IMAGE) if part == "image" else item
        step = _ITEMS_PER_SHARD[part]
        for wanted, content in lacking.items():
            keys, items = list(content), list(content.values())
            sizes = extractor_for(wanted).sizes(items)
            order = np.argsort(-sizes, kind="stable")
            for chosen in np.split(order, range(step, len(order), step)):
                yield Extraction(
                    list(wanted),
                    [keys[i] for i in chosen],
                    [items[i] for i in chosen],
                    int(sizes[chosen].sum()),
                )

    def table(self, spec: FeatureSpec) -> FeatureTable:
        return open_table(spec, self.keys[spec.kind.part])


def estimated_seconds(jobs: Sequence[Extraction]) -> float:
    """For the jobs of one pass, from a few items of average length."""
    largest = max(jobs, key=lambda job: len(job.keys))
    items = [item for job in jobs for item in job.items]
    lengths = np.array([len(item) if isinstance(item, str) else 0 for item in items])
    average = np.abs(lengths - lengths.mean()).argsort()[: _ITEMS_TIMED[largest.specs[0].kind.part]]
    extractor = extractor_for(largest.specs)
    started = time.perf_counter()
    extractor([items[position] for position in average])
    return (time.perf_counter() - started) * len(items) / len(average)


def check_disk(jobs: Sequence[Extraction], say: Callable[[str], None]) -> None:
    folder = store_folder()
    folder.mkdir(parents=True, exist_ok=True)
    needed, free = sum(job.size for job in jobs), shutil.disk_usage(folder).free
    amounts = f"New features need {needed / 1e6:,.1f} MB in {folder}, where {free / 1e6:,.1f} MB are free"
    if needed > free:
        raise InputError(f"{amounts}. Free some, or point FUSION_SEARCH_CACHE at a larger disk.")
    say(f"{amounts}.")
