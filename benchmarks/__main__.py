"""Prints the speed table: python -m benchmarks CORPUS [ROW ...]"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import encoding
from benchmarks.plain_loop import train_alone
from benchmarks.side_by_side import Row, pruned_search, same_trials, warm_plan
from fusion_models.matmul import product
from fusion_models.training.feed import PreparedFeatures
from fusion_models.training.member import Member
from fusion_models.training.pack import Pack
from fusion_models.training.recipe import Run
from search.space.document import read_document

_LR = {"low": 1e-4, "high": 1e-2, "log": True}
_WIDE = {"feature_dim": [16, 32, 64, 128], "lr": _LR, "grl_lambda": {"low": 0, "high": 2}}
_WHOLE = {"epochs": 20, "patience": None}
_VARIANTS = {
    "MFNN": {"attention_fusion": False},
    "no adversary": {"event_classifier": False},
    "MFNN, no adversary": {"attention_fusion": False, "event_classifier": False},
    "no image": {"use_image": False},
    "MFNN, no image": {"use_image": False, "attention_fusion": False},
    "no emotion": {"use_emotion": False},
    "no text": {"use_text": False},
}


def _packed_epoch(data: str, width: int, members: int = 6) -> tuple[float, float]:
    """Seconds and matrix-product FLOPs of one BPMF member's epoch in a pack, on one core."""
    torch.set_num_threads(1)
    plan = warm_plan({"model": "bpmf", "data": data})
    config, prepared = (
        plan.full.variant.params.architecture.config_class,
        PreparedFeatures(plan.dataset, torch.device("cpu")),
    )

    def run(lr: float, epochs: int) -> Run:
        return Run(plan.full.of(config.model_validate({"feature_dim": width, "lr": lr, "epochs": epochs})), 0)

    with FlopCounterMode(display=False) as counter:
        train_alone(run(1e-3, 1), prepared)
    pack = Pack([Member(run(1e-3 / (1 + member), 5)) for member in range(members)], prepared)
    started = time.perf_counter()
    pack.train()
    return (time.perf_counter() - started) / (5 * members), counter.get_total_flops()


def _one_epoch(data: str) -> Row:
    ours, _ = _packed_epoch(data, 64)
    posts = warm_plan({"model": "bpmf", "data": data}).corpus.posts.query("split != 'test'")
    theirs = encoding.seconds_per_post_uncached(posts) * len(posts)
    return f"{ours:.3f} s", f"{theirs:,.0f} s", f"{theirs / ours:,.0f}×", "one core; theirs from 3 batches of 32"


def _flops(data: str) -> Row:
    seconds, flops = _packed_epoch(data, 128)
    left, right, times = torch.randn(512, 512), torch.randn(512, 512), []
    for _ in range(100):
        started = time.perf_counter()
        product(left, right)
        times.append(time.perf_counter() - started)
    ours, peak = flops / seconds / 1e9, 2 * 512**3 / min(times) / 1e9
    return f"{ours:.0f} GFLOP/s", f"{peak:.0f} GFLOP/s", f"{ours / peak:.0%}", "BPMF at width 128, one core"


def _rows(data: str) -> dict[str, tuple[str, Callable[[Path], Row]]]:
    def trials(model: str, count: int, params: dict[str, Any], is_cached: bool = True) -> Callable[[Path], Row]:
        search = {"trials": count, "sampler": "random", "pruner": "none", "confirm_seeds": 0}
        space = {"model": model, "data": data, "params": params, "search": search}
        return lambda folder: same_trials(space, folder, is_cached)

    def posts() -> pd.DataFrame:
        return warm_plan(pruned).corpus.posts

    ablation = {"model": "att_mfnn", "data": data, "params": _WHOLE, "ablation": {"variants": _VARIANTS, "seeds": 5}}
    pruned = read_document("bpmf_dim", None, []).values | {"data": data}
    short = {"lr": _LR, "patience": None}
    return {
        "bpmf": ("64 BPMF trials", trials("bpmf", 64, _WIDE | _WHOLE)),
        "att_mfnn": ("64 att-MFNN trials", trials("att_mfnn", 64, _WIDE | _WHOLE | {"feature_dim": [16, 32, 64]})),
        "ablation": ("att-MFNN, 8 variants × 5 seeds", lambda folder: same_trials(ablation, folder)),
        "trimoon": ("8 TRIMOON trials", trials("trimoon", 8, short | {"lstm_hidden": [32, 64], "epochs": 2})),
        "pmfd": ("8 PMFD trials", trials("pmfd", 8, short | {"lstm_hidden": [128, 256], "epochs": 1})),
        "tuning": (
            "4 trials with two tuned layers, cache empty",
            trials("textual", 4, short | {"tune_layers": 2, "batch_size": 32, "epochs": 2}, is_cached=False),
        ),
        "pruned": ("epochs of the default pruned search", lambda folder: pruned_search(pruned, folder)),
        "texts": (
            "first text extraction",
            lambda folder: encoding.extraction("text", posts().drop_duplicates("text")[::7], folder),
        ),
        "images": (
            "first image extraction",
            lambda folder: encoding.extraction("image", posts().drop_duplicates("image_hash"), folder),
        ),
        "epoch": ("one epoch, encoders in the loop", lambda folder: _one_epoch(data)),
        "flops": ("matrix products against the peak", lambda folder: _flops(data)),
    }


def main(data: str, *chosen: str) -> None:
    rows = _rows(str(Path(data).resolve()))
    print("| work | fusion-search | yardstick | ratio | |\n| --- | --- | --- | --- | --- |")
    for name in chosen or rows:
        title, work = rows[name]
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {' | '.join([title, *work(Path(folder))])} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(f"{__doc__}\nThe rows: {' '.join(_rows(''))}")
    main(*sys.argv[1:])
