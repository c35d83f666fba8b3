"""Runs one study with fusion-search and the same work with the stock stack."""

import json
import os
import pickle
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from optuna.distributions import CategoricalDistribution

from benchmarks.measure import Cost, measure
from fusion_models.features.kinds import kind_of
from fusion_models.training.feed import Feed, PreparedFeatures
from fusion_models.training.recipe import Run
from search.console.terminal import Terminal
from search.records.folder import StudyFolder
from search.records.ledger import FITS, SEARCH
from search.space.document import read_document
from search.study.features import StudyFeatures
from search.study.plan import Plan, make_plan
from search.study.sampling import distribution

Row = tuple[str, str, str, str]  # ours, theirs, the ratio, a remark


def warm_plan(space: dict[str, Any]) -> Plan:
    plan = make_plan(read_document(space, None, []))
    features = StudyFeatures(plan, Terminal(quiet=True))
    features.extract(features.missing(plan.specs))
    features.attach(plan.specs)
    return plan


def _save_for_stock(plan: Plan, path: Path) -> None:
    """The same features in the form that suits a DataLoader best; not timed."""
    run = Run(plan.full.of(plan.full.variant.params.examples[0].model_copy(update={"standardize": False})), 0)
    feed = Feed(PreparedFeatures(plan.dataset, torch.device("cpu")), run)
    data: dict[str, Any] = {"widths": feed.shapes.widths, "event_count": feed.shapes.events, "rows": {}}
    data["texts"] = plan.corpus.posts["text"].tolist()
    for split, posts in (("train", feed.training), ("val", feed.validation)):
        data[split] = {"labels": torch.tensor(plan.dataset.labels[posts]), "events": torch.tensor(feed.events[posts])}
        data[split]["posts"] = torch.tensor(posts)
        for name, source in feed.sources.items():
            if not kind_of(name).is_sequence:
                data[split][name] = feed.batch(posts)[name]
                continue
            table, items = source.table, source.table.item_of_post[posts]
            rows = table.read(np.arange(len(table.length)))
            data["rows"][name] = rows if rows.is_floating_point() else source.preprocessing(rows)
            starts = source.starts[items]
            data[split][name] = torch.tensor(np.stack([starts, starts + table.length[items]], axis=1))
    torch.save(data, path)


def launch(space: dict[str, Any], folder: Path) -> Cost:
    folder.mkdir(exist_ok=True)
    (folder / "space.yaml").write_text(json.dumps(space))
    return measure(["search.launch", "space.yaml", "--out", "study"], folder)


def _stock(plan: Plan, folder: Path, **work: Any) -> tuple[Cost, dict[str, Any]]:
    folder.mkdir(exist_ok=True)
    _save_for_stock(plan, folder / "features.pt")
    params = plan.full.variant.params
    defaults = {
        "features": str(folder / "features.pt"),
        "model": params.architecture.name,
        "fixed": {name: value for name, value in plan.space.params.items() if name not in params.searched},
        "space": {name: distribution(domain) for name, domain in params.searched.items()},
        "encoders": plan.full.encoders,
        "variants": {},
        "points": None,
        "seed": 0,
        "asha": False,
        "cores": os.cpu_count(),
    }
    (folder / "work.pickle").write_bytes(pickle.dumps(defaults | work))
    cost = measure(["benchmarks.stock", "work.pickle"], folder)
    return cost, json.loads((folder / "stock.json").read_text())


def same_trials(space: dict[str, Any], folder: Path, is_cached: bool = True) -> Row:
    plan = warm_plan(space)
    with patch.dict(os.environ, {} if is_cached else {"FUSION_SEARCH_CACHE": str(folder / "cache")}):
        ours = launch(space, folder)
    runs = StudyFolder.open(folder / "study").finished_trials(FITS if plan.space.ablation else SEARCH)
    work: dict[str, Any] = {"points": [run.point for run in runs]}
    if ablation := plan.space.ablation:
        axes: dict[str, Any] = {"variant": ["full", *ablation.variants], "seed": range(1, ablation.seeds + 1)}
        work = {
            "variants": ablation.variants,
            "space": {name: CategoricalDistribution(tuple(values)) for name, values in axes.items()},
            "points": [{"variant": variant, "seed": seed} for variant in axes["variant"] for seed in axes["seed"]],
        }
    theirs, outcome = _stock(plan, folder, trials=len(runs), **work)
    epochs = sum(run.outcome["epochs_run"] for run in runs)
    assert epochs == outcome["epochs"], f"the two sides ran {epochs} and {outcome['epochs']} epochs"
    f1 = fmean(run.metrics["val_f1_macro"] for run in runs)
    remark = f"{epochs:,} epochs each; mean validation F1 {f1:.3f} and {outcome['mean']:.3f}"
    return str(ours), str(theirs), f"{theirs.seconds / ours.seconds:.1f}×", remark


def stock_search(plan: Plan, folder: Path) -> tuple[Cost, dict[str, Any]]:
    """TPE with ASHA. Like ours, it begins with the paper's settings if they lie in the space."""
    paper = plan.full.variant.params.paper_point()
    search: dict[str, Any] = {"trials": plan.trial_count, "seed": plan.space.search.seed, "asha": True}
    return _stock(plan, folder, points=[paper] if paper else None, **search)


def pruned_search(space: dict[str, Any], folder: Path, seeds: int = 2) -> Row:
    """Each side searches in its own way, so they are compared by epochs a second."""
    seconds, epochs = np.zeros(2), np.zeros(2)
    for seed in range(seeds):
        seeded, place = space | {"search": space["search"] | {"seed": seed}}, folder / str(seed)
        plan = warm_plan(seeded)
        ours, (theirs, outcome) = launch(seeded, place), stock_search(plan, place)
        study = StudyFolder.open(place / "study")
        runs = study.finished_trials() + study.finished_trials(FITS)
        seconds += ours.seconds, theirs.seconds
        epochs += sum(run.outcome["epochs_run"] for run in runs), outcome["epochs"]
    rates = epochs / seconds
    remark = " and ".join(
        f"{count / seeds:.0f} epochs in {time / seeds:.0f} s" for count, time in zip(epochs, seconds, strict=True)
    )
    return f"{rates[0]:.1f} a second", f"{rates[1]:.1f} a second", f"{rates[0] / rates[1]:.1f}×", remark
