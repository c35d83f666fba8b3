"""Features from an image model."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from fusion_models.data.images import decoding_threads, open_image
from fusion_models.errors import InputError
from fusion_models.features.extractor import default_device, to_half
from fusion_models.features.image_encoders import Encoded, image_encoder
from fusion_models.features.precision import computing_in
from fusion_models.features.spec import FeatureSpec

_BATCH_PIXELS = {"cpu": 8 * 224**2, "cuda": 64 * 224**2}
_DECODED_AT_ONCE = 32
_PIXELS_PER_REGION = 32
_TAGS = 5


def _read(spec: FeatureSpec, encoded: Encoded) -> np.ndarray:
    if spec.name == "image":
        return encoded.vector[:, None].float().cpu().numpy()
    if spec.name == "regions":
        pooled = torch.nn.functional.adaptive_avg_pool2d(encoded.maps.float(), spec.grid)
        return to_half(pooled.flatten(2).transpose(1, 2))
    assert encoded.logits is not None
    return encoded.logits.topk(min(_TAGS, encoded.logits.shape[1])).indices.cpu().numpy()


class ImageExtractor:
    def __init__(self, specs: Sequence[FeatureSpec]) -> None:
        self.specs = specs
        self.encoder = image_encoder(specs[0].sources[0])

    def _side(self, spec: FeatureSpec) -> int:
        resizes = spec.name == "regions" and self.encoder.is_resizable
        return spec.grid * _PIXELS_PER_REGION if resizes else self.encoder.side

    def sizes(self, items: Sequence[Path | bytes]) -> np.ndarray:
        if not self.encoder.has_classes and any(spec.name == "tags" for spec in self.specs):
            raise InputError(
                f"{self.specs[0].sources[0].name} has no classifier's head, and so no classes to use as tags. "
                "Name an image classifier, or set use_tags: false."
            )
        return np.full(len(items), sum(_read(spec, self.encoder.example)[0].nbytes for spec in self.specs))

    def _batches(self, items: Sequence[Path | bytes], side: int) -> Iterator[torch.Tensor]:
        step = max(1, _BATCH_PIXELS[default_device().type] // side**2)
        ahead = max(step, _DECODED_AT_ONCE // step * step)
        for start in range(0, len(items), ahead):
            # Not while the encoder runs, whose threads would wait for each other.
            with decoding_threads() as threads:
                chosen = items[start : start + ahead]
                decoded = list(threads.map(lambda item: self.encoder.pixels([open_image(item)], side), chosen))
            yield from torch.cat(decoded).split(step)

    @torch.no_grad()
    def __call__(self, items: Sequence[Path | bytes]) -> list[list[np.ndarray]]:
        batches: dict[FeatureSpec, list[np.ndarray]] = {spec: [] for spec in self.specs}
        for side in {self._side(spec) for spec in self.specs}:
            for pixels in self._batches(items, side):
                with computing_in(self.specs[0].precision):
                    encoded = self.encoder.encode(pixels)
                for spec in self.specs:
                    if self._side(spec) == side:
                        batches[spec].append(_read(spec, encoded))
        return [list(chain.from_iterable(batches[spec])) for spec in self.specs]
