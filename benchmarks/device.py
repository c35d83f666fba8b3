"""Packed against plain training on one device, with a parity check. Needs no Ray, Optuna, MLflow or download.

python -m benchmarks.device [cpu|cuda] [MEMBERS]
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.plain_loop import train_alone
from fusion_models.features.encoders import Pinned
from fusion_models.features.extractor import default_device
from fusion_models.features.store import open_table, text_key, write_shard
from fusion_models.models.registry import Architecture
from fusion_models.training.dataset import Dataset
from fusion_models.training.feed import Pantry
from fusion_models.training.member import Member
from fusion_models.training.pack import Pack
from fusion_models.training.recipe import Recipe, Run

_POSTS, _IMAGES, _EPOCHS = 13_761, 379, 2
_ENCODERS = {"text": Pinned("random", "0"), "image": Pinned("random", "0")}
_TOLERANCE = 1e-3


def _runs(members: int, **params: object) -> list[Run]:
    architecture = Architecture("bpmf")
    settings = [params | {"lr": lr, "epochs": _EPOCHS, "patience": None} for lr in np.geomspace(1e-5, 1e-4, members)]
    return [
        Run(Recipe.of(architecture, architecture.config_class(**own), _ENCODERS, "val_loss"), 0) for own in settings
    ]


def _random_dataset(recipe: Recipe) -> Dataset:
    """Twitter's sizes, with random features."""
    random = np.random.default_rng(0)
    items = {"text": np.arange(_POSTS), "image": random.zipf(1.3, _POSTS) % _IMAGES}
    image, folds = items["image"], np.where(np.arange(_POSTS) % 7, -1, 0)
    dataset = Dataset(image % 2, folds, image, image, image % 17, np.zeros(_POSTS, dtype=bool))
    for name, width in (("text", 768), ("image", 2048)):
        keys = [text_key(str(item)) for item in range(items[name].max() + 1)]
        write_shard(recipe.specs[name], keys, list(random.standard_normal((len(keys), 1, width), dtype=np.float32)))
        dataset.tables[recipe.specs[name]] = open_table(recipe.specs[name], [keys[item] for item in items[name]])
    return dataset


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()  # both loops end by reading their results, which waits for a GPU
    return time.perf_counter() - started


def main(device: torch.device, members: int) -> None:
    # Dropout is off for the parity check: on a GPU, torch's fused dropout draws other masks.
    runs = _runs(4, dropout=0.0)
    pantry = Pantry(_random_dataset(runs[0].recipe), device)
    pack = [Member(run, keep_best=True) for run in runs]
    Pack(pack, pantry).train()
    gap = max(np.abs(m.val_probs - train_alone(m.run, pantry)[m.best_epoch - 1]).max() for m in pack)
    print(f"{device}: packed and plain probabilities differ by {gap:.1e} at most (tolerance {_TOLERANCE:g})")
    for width in (16, 64, 128):
        runs = _runs(members, feature_dim=width)
        packed = _seconds(Pack([Member(run) for run in runs], pantry).train) / members
        plain = _seconds(lambda runs=runs: train_alone(runs[0], pantry))  # type: ignore[misc]
        print(f"width {width}: {packed:.3f} s in a pack of {members}, {plain:.3f} s alone, {plain / packed:.1f}×")
    sys.exit(int(gap > _TOLERANCE))


if __name__ == "__main__":
    chosen = torch.device(sys.argv[1]) if sys.argv[1:] else default_device()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUSION_SEARCH_CACHE"] = cache
        main(chosen, int(sys.argv[2]) if sys.argv[2:] else 64 if chosen.type == "cuda" else 8)
