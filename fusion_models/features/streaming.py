"""Features for posts that are seen once, a batch at a time. Nothing is written to the store."""

from collections import Counter
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from safetensors import safe_open

from fusion_models.features.extraction import extractor_for
from fusion_models.features.spec import FeatureSpec
from fusion_models.features.store import store_folder, stored_places


class FeatureStream:
    """One encoder pass. An item that a later batch needs again waits in `spill`, so it is encoded once."""

    def __init__(
        self, specs: list[FeatureSpec], keys: Sequence[str], items: Sequence[Any], spill: IO[bytes], read_store: bool
    ) -> None:
        self.specs, self.keys, self.spill = specs, keys, spill
        self.items = dict(zip(keys, items, strict=True))
        self.uses_left = Counter(keys)
        self.spilled: dict[str, int] = {}
        self.stored = [stored_places(spec) if read_store else {} for spec in specs]

    def _known(self, key: str) -> Sequence[np.ndarray] | None:
        if key in self.spilled:
            self.spill.seek(self.spilled[key])
            return [np.load(self.spill) for _ in self.specs]
        if all(key in places for places in self.stored):
            return [
                safe_open(store_folder() / shard, "np").get_slice("rows")[start : start + length]
                for shard, start, length in (places[key] for places in self.stored)
            ]
        return None

    def take(self, posts: Sequence[int]) -> tuple[dict[str, list[np.ndarray]], np.ndarray]:
        """Per feature the rows of each distinct item, and which item each post has."""
        keys = [self.keys[post] for post in posts]
        distinct = {key: item for item, key in enumerate(dict.fromkeys(keys))}
        rows = {key: known for key in distinct if (known := self._known(key))}
        self.uses_left.subtract(keys)
        if new := [key for key in distinct if key not in rows]:
            encoded = extractor_for(self.specs)([self.items[key] for key in new])
            rows.update(zip(new, zip(*encoded, strict=True), strict=True))
        for key in new:
            if self.uses_left[key]:
                self.spilled[key] = self.spill.seek(0, 2)
                for array in rows[key]:
                    np.save(self.spill, array)
        by_feature = {spec.name: [rows[key][part] for key in distinct] for part, spec in enumerate(self.specs)}
        return by_feature, np.array([distinct[key] for key in keys])
