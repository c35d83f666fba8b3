"""The yardstick: Ray Tune, OptunaSearch and MLflowLoggerCallback as their manuals wire them.

One trial per core, reused actors, fused Adam, a DataLoader over features that are already cached, and the same
model classes. It is spared reading the corpus, scoring the test split and writing a report.
"""

import json
import pickle
import sys
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.plain_loop import probabilities, train_step
from benchmarks.whole_encoder import WholeEncoder
from fusion_models.batch import Batch, Feature, Shapes
from fusion_models.features.kinds import has_sequences
from fusion_models.features.preprocessing import scales_of
from fusion_models.metrics import score
from fusion_models.models.registry import Architecture
from fusion_models.training.recipe import Recipe, Run
from search.execution.ray.session import ray_session


class SequencePosts(torch.utils.data.Dataset[tuple[Tensor, ...]]):
    def __init__(self, split: dict[str, Any], rows: dict[str, Tensor], names: Sequence[str]) -> None:
        self.columns = [(rows[name], split[name].tolist()) for name in names]
        self.labels, self.events = split["labels"], split["events"]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, post: int) -> tuple[Tensor, ...]:
        parts = (rows[spans[post][0] : spans[post][1]] for rows, spans in self.columns)
        return *parts, self.labels[post], self.events[post]


def pad_to_longest(posts: list[tuple[Tensor, ...]]) -> list[Any]:
    *features, labels, events = zip(*posts, strict=True)
    padded = []
    for sequences in features:
        values, lengths = pad_sequence(list(sequences), batch_first=True), torch.tensor([len(s) for s in sequences])
        mask = torch.arange(values.shape[1]) < lengths[:, None]
        padded.append(Feature(values.float() if values.is_floating_point() else values, mask=mask))
    return [*padded, torch.stack(labels), torch.stack(events)]


@cache
def cached_features(path: str, standardize: bool) -> dict[str, Any]:
    data = dict(torch.load(path, mmap=True))
    for name in data["widths"] if standardize else ():
        scale = scales_of(data["train"][name].clone())
        for split in ("train", "val"):
            data[split][name] = scale(data[split][name].clone())
    return data


def loader(data: dict[str, Any], split: str, names: Sequence[str], batch_size: int) -> DataLoader[Any]:
    posts, shuffle = data[split], split == "train"
    if not has_sequences(names):
        tensors = TensorDataset(*(posts[name] for name in names), posts["labels"], posts["events"])
        return DataLoader(tensors, batch_size, shuffle)
    return DataLoader(SequencePosts(posts, data["rows"], names), batch_size, shuffle, collate_fn=pad_to_longest)


def as_batch(names: Sequence[str], values: Sequence[Any]) -> Any:
    if list(names) == ["posts"]:  # for an encoder in the loop, which looks up their texts
        return values[0].numpy()
    features = (value if isinstance(value, Feature) else Feature(value) for value in values)
    return Batch(dict(zip(names, features, strict=False)))


def train(sampled: dict[str, Any], work: dict[str, Any]) -> None:
    from ray import tune

    torch.set_num_threads(1)
    architecture = Architecture(work["model"])
    params = work["fixed"] | sampled | work["variants"].get(sampled.get("variant"), {})
    seed, _ = params.pop("seed", 0), params.pop("variant", None)
    config = architecture.config_class(**params)
    data = cached_features(work["features"], config.standardize)
    model: torch.nn.Module
    if config.tune_layers:
        whole = WholeEncoder(
            Run(Recipe.of(architecture, config, work["encoders"], "val_f1_macro"), seed), data["texts"]
        )
        model, groups, names = whole, whole.groups, ["posts"]
    else:
        model = architecture.build(config, Shapes(data["widths"], data["event_count"]), seed)
        groups, names = [{"params": model.parameters()}], config.reads()
    adam = torch.optim.Adam(groups, config.lr, weight_decay=config.weight_decay, fused=True)
    training = loader(data, "train", names, config.batch_size)
    validation = loader(data, "val", names, 64 if has_sequences(config.reads()) or config.tune_layers else 256)
    torch.manual_seed(seed)
    best, stale = -1.0, 0
    for _ in range(config.epochs):
        model.train()
        losses = [train_step(model, adam, as_batch(names, parts), *parts[-2:]) for parts in training]
        probs = probabilities(model, (as_batch(names, parts) for parts in validation))
        scores = score(data["val"]["labels"].numpy(), probs)
        metrics = {f"val_{name}": float(scores[name]) for name in ("loss", "accuracy", "f1_macro")}
        best, stale = (metrics["val_f1_macro"], 0) if metrics["val_f1_macro"] > best else (best, stale + 1)
        tune.report(metrics | {"train_loss": float(torch.stack(losses).mean()), "best_f1": best})
        if stale == config.patience:
            break


def main(work_file: str) -> None:
    work = pickle.loads(Path(work_file).read_bytes())
    with ray_session(None) as session, session.joined():
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        class Leaders(tune.Callback):
            def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any) -> None:
                if not leaders or result["best_f1"] > leaders[-1][0]:
                    leaders.append((result["best_f1"], time.time(), trial.config))

        leaders: list[tuple[float, float, dict[str, Any]]] = []
        goal: dict[str, Any] = {"metric": "best_f1", "mode": "max"}
        results = tune.Tuner(
            tune.with_resources(tune.with_parameters(train, work=work), {"cpu": 1}),
            tune_config=tune.TuneConfig(
                search_alg=OptunaSearch(work["space"], points_to_evaluate=work["points"], seed=work["seed"], **goal),
                scheduler=ASHAScheduler(max_t=work["fixed"]["epochs"], grace_period=2, reduction_factor=3, **goal)
                if work["asha"]
                else None,
                num_samples=work["trials"],
                max_concurrent_trials=work["cores"],
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=session.scratch,
                verbose=0,
                callbacks=[
                    MLflowLoggerCallback(f"sqlite:///{Path('stock.db').absolute()}", experiment_name="stock"),
                    Leaders(),
                ],
            ),
        ).fit()
        if results.num_errors:
            raise results.errors[0]
        ends = [results[trial].metrics or {} for trial in range(len(results))]
    outcome = {
        "mean": float(np.mean([end["best_f1"] for end in ends])),
        "epochs": sum(end["training_iteration"] for end in ends),
        "leaders": [leader[1:] for leader in leaders],
    }
    Path("stock.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    from benchmarks.stock import main as importable_main  # so that workers keep the features between trials

    importable_main(sys.argv[1])
