"""Features from a timm image model."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor

from fusion_models.data.images import open_image
from fusion_models.errors import InputError
from fusion_models.features.encoders import Pinned, loading
from fusion_models.features.extractor import default_device, to_half
from fusion_models.features.spec import FeatureSpec

_PIXELS_PER_BATCH = {"cpu": 4 * 224**2, "cuda": 64 * 224**2}
_PIXELS_PER_REGION = 32
_TAGS = 5


@lru_cache(maxsize=1)
def image_model(source: Pinned) -> Any:
    with loading(source.name):
        name = f"local-dir:{source.name}" if source.is_local else f"hf-hub:{source}"
        model: Any = timm.create_model(name, pretrained=True)
    return model.requires_grad_(False).eval().to(default_device(), memory_format=torch.channels_last)


class ImageExtractor:
    def __init__(self, specs: Sequence[FeatureSpec]) -> None:
        self.specs = specs
        self.model = image_model(specs[0].sources[0])
        if not self.model.num_classes and any(spec.name == "tags" for spec in specs):
            raise InputError(f"{specs[0].sources[0].name} has no classes to use as tags; set use_tags: false.")

    def _side(self, spec: FeatureSpec) -> int:
        config = self.model.pretrained_cfg
        resizable = spec.name == "regions" and not config.get("fixed_input_size")
        return spec.grid * _PIXELS_PER_REGION if resizable else config["input_size"][-1]

    def sizes(self, items: Sequence[Path | bytes]) -> np.ndarray:
        regions = sum(2 * spec.grid**2 * self.model.num_features for spec in self.specs)
        return np.full(len(items), regions + 4 * self.model.head_hidden_size * len(self.specs))

    @torch.no_grad()
    def __call__(self, items: Sequence[Path | bytes]) -> list[list[np.ndarray]]:
        device = default_device()
        batches: dict[FeatureSpec, list[np.ndarray]] = {spec: [] for spec in self.specs}
        for side in {self._side(spec) for spec in self.specs}:
            preprocessing = timm.data.resolve_model_data_config(self.model) | {"input_size": (3, side, side)}
            transform = timm.data.create_transform(**preprocessing)
            step = max(1, _PIXELS_PER_BATCH[device.type] // side**2)
            for start in range(0, len(items), step):
                pixels = torch.stack([transform(open_image(item)) for item in items[start : start + step]])
                maps = self.model.forward_features(pixels.to(device, memory_format=torch.channels_last))
                for spec in self.specs:
                    if self._side(spec) == side:
                        batches[spec].append(self._read(spec, maps))
        return [list(chain.from_iterable(batches[spec])) for spec in self.specs]

    def _read(self, spec: FeatureSpec, maps: Tensor) -> np.ndarray:
        if spec.name == "image":
            return self.model.forward_head(maps, pre_logits=True)[:, None].cpu().numpy()
        if spec.name == "tags":
            return self.model.forward_head(maps).topk(_TAGS).indices.cpu().numpy()
        if maps.ndim == 3:  # a transformer's patches, after its class tokens
            patches = maps[:, getattr(self.model, "num_prefix_tokens", 0) :]
            maps = patches.transpose(1, 2).unflatten(2, (math.isqrt(patches.shape[1]), -1))
        elif maps.shape[1] != self.model.num_features:
            maps = maps.permute(0, 3, 1, 2)
        return to_half(torch.nn.functional.adaptive_avg_pool2d(maps, spec.grid).flatten(2).transpose(1, 2))
