"""Start-up, many trials, many posts and every command's time: python -m benchmarks.scale [PART ...]

The posts are generated and read by the `textual` model through a small untrained encoder, so that what is
timed is this product and not BERT.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import Cost, measure
from benchmarks.side_by_side import launch, warm_plan
from search.records.folder import StudyFolder

_WORDS = [f"w{number}" for number in range(5000)]


def _write_encoder(folder: Path) -> str:
    import transformers

    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS])}
    sizes: Any = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    transformers.logging.disable_progress_bar()
    transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **sizes)).save_pretrained(folder)
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return str(folder)


def _write_posts(path: Path, count: int) -> str:
    random = np.random.default_rng(count)
    fake, words = random.integers(0, 2, count), np.array(_WORDS)
    texts = [" ".join([*words[random.integers(2, len(words), 15)], words[label]]) for label in fake]
    pd.DataFrame({"text": texts, "label": np.where(fake, "fake", "real")}).to_csv(path, index_label="id")
    return str(path)


def _space(folder: Path, posts: int, trials: int, epochs: int) -> dict[str, Any]:
    space = {
        "model": "textual",
        "data": _write_posts(folder / f"{posts}.csv", posts),
        "encoders": {"text": str(folder.parent / "encoder")},
        "params": {"lr": {"low": 1e-4, "high": 1e-1, "log": True}, "epochs": epochs, "patience": None},
        "search": {"trials": trials, "pruner": "none"},
    }
    warm_plan(space)
    return space


def _commands(folder: Path, **commands: list[object]) -> None:
    for title, arguments in commands.items():
        print(f"  {title.replace('_', ' ')}: {measure(arguments, folder).seconds:.1f} s", flush=True)


def _finishes(folder: Path) -> list[float]:
    return sorted(trial.finished or 0 for trial in StudyFolder.open(folder / "study").finished_trials())


def start_and_end(folder: Path) -> None:
    space = {"model": "bpmf", "params": {"epochs": 1}, "search": {"confirm_seeds": 0}}
    warm_plan(space)
    for store in ("a new", "an existing"):
        cost = launch(space, folder)
        (trial,) = StudyFolder.open(folder / "study").finished_trials()
        first, last = (trial.finished or 0) - trial.outcome["seconds"], cost.started + cost.seconds
        print(f"With {store} MLflow store, the first trial starts after {first - cost.started:.1f} s;")
        print(f"  the command ends {last - (trial.finished or 0):.1f} s after the last.", flush=True)
        (folder / "study").rename(folder / store)


def many_trials(folder: Path, trials: int = 5000) -> None:
    cost = launch(_space(folder, 300, trials, epochs=2), folder)
    times, part = _finishes(folder), trials // 5
    early, late = (times[part] - times[0]) / part, (times[-1] - times[-1 - part]) / part
    print(f"{trials:,} trials: {cost}; the driver holds {cost.driver_gb:.1f} GB")
    print(f"  per trial: {early * 1000:.0f} ms in the first fifth, {late * 1000:.0f} ms in the last")
    print(f"  the command ends {cost.started + cost.seconds - times[-1]:.0f} s after the last trial")
    _commands(folder, status=["search.status", "study"], report=["search.report", "study"])


def many_posts(folder: Path) -> None:
    costs: list[Cost] = []
    for posts in (15_000, 150_000):
        space = _space(folder, posts, trials=16, epochs=5)
        costs.append(launch(space, folder / str(posts)))
        print(f"{posts:,} posts, 16 trials: {costs[-1]}", flush=True)
        _commands(
            folder / str(posts),
            data=["search.data", space["data"]],
            status=["search.status", "study"],
            report=["search.report", "study"],
            export=["search.export", "study"],
        )
    print(f"Ten times the posts take {costs[1].seconds / costs[0].seconds:.1f} times as long.")
    one, many = (_write_posts(folder / f"new{count}.csv", count) for count in (1, 10_000))
    _commands(
        folder / "15000",
        predict_1_post=["search.predict", "study/model", one],
        predict_10000_posts=["search.predict", "study/model", many],
    )


def cross_validation(folder: Path) -> None:
    """A search and 4 variants on 5 seeds, in 5 folds, then the commands that read such a study."""
    variants = {"wide": {"feature_dim": 128}, "no dropout": {"dropout": 0}, "deep": {"depth": 2}}
    for posts in (1_500, 50_000):
        space, place = _space(folder, posts, trials=8, epochs=3), folder / str(posts)
        space |= {"data": {"path": space["data"], "cross_validate": 5}, "ablation": {"variants": variants, "seeds": 5}}
        print(f"{posts:,} posts, cross-validated: {launch(space, place)}", flush=True)
        (place / "study").rename(place / "other")
        launch(space | {"params": {"epochs": 1}, "search": {"trials": 1}, "ablation": None}, place)
        _commands(
            place,
            report=["search.report", "other"],
            export=["search.export", "other"],
            compare=["search.compare", "study", "other"],
            evaluate=["search.evaluate", "other/model", _write_posts(folder / f"new{posts}.csv", posts + 1)],
        )


PARTS = {"start": start_and_end, "trials": many_trials, "posts": many_posts, "folds": cross_validation}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _write_encoder(Path(scratch) / "encoder")
        for name in sys.argv[1:] or PARTS:
            if name != "start":  # the demo's features are worth keeping; these are not
                os.environ["FUSION_SEARCH_CACHE"] = str(Path(scratch) / "cache")
            (Path(scratch) / name).mkdir()
            PARTS[name](Path(scratch) / name)  # type: ignore[operator]
