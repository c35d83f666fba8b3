"""Names the winner on validation data, and only then scores it on the test split."""

from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import numpy as np
import pandas as pd

from fusion_models.training.recipe import Recipe
from search.command import StudyFailure
from search.records.ledger import Entry
from search.records.ranking import pareto_front, rank_key
from search.statistics import intervals
from search.study.context import Context
from search.study.fits import majority_label, score_on_test, test_metrics, test_posts, train_fits

WINNER = "winner"


@dataclass(frozen=True)
class Finalist:
    recipe: Recipe
    fits: list[Entry]
    trial: Entry | None = None

    @property
    def error(self) -> str | None:
        return next((fit.outcome["error"] for fit in self.fits if fit.state == "FAIL"), None)

    @property
    def metrics(self) -> dict[str, float]:
        return {name: fmean(fit.metrics[name] for fit in self.fits) for name in self.fits[0].metrics}


def confirm(context: Context, trials: list[Entry]) -> list[Finalist]:
    """Retrains the best trials on fresh seeds, since the best of many scores is partly luck. Best first."""
    search = context.plan.space.search
    if len(search.objective) > 1:
        trials = pareto_front(trials, search.objective) or trials
    trials = [trial for trial in trials if trial.state == trials[0].state]
    trials = trials[: search.finalists if search.confirm_seeds else 1]
    seeds = [search.seed + 1 + offset for offset in range(search.confirm_seeds)] or [search.seed]
    recipes = [context.plan.full.recipe(trial.point) for trial in trials]
    title = f"Retraining {len(trials)} finalist{'s' * (len(trials) > 1)} on {len(seeds)} seeds"
    fits = train_fits(context, [(recipe, seed) for recipe in recipes for seed in seeds], "finalist", title)
    finalists = [
        Finalist(recipe, fits[position * len(seeds) : (position + 1) * len(seeds)], trial)
        for position, (recipe, trial) in enumerate(zip(recipes, trials, strict=True))
    ]
    sound = [finalist for finalist in finalists if not finalist.error]
    if not sound:
        raise StudyFailure(f"every finalist failed on a fresh seed. The cause: {finalists[0].error}")
    return sorted(sound, key=lambda finalist: rank_key(finalist.metrics, search.objective))


def describe_winner(context: Context, winner: Finalist) -> dict[str, Any]:
    """The `best` block of summary.json. Its metrics are those of the model that an export holds."""
    search, folder = context.plan.space.search, context.folder
    exported = sorted(winner.fits, key=lambda fit: rank_key(fit.metrics, search.objective))
    exported = exported if search.average_seeds else exported[:1]
    score_on_test(context, [(WINNER, fit) for fit in winner.fits], is_winner=True)

    posts = test_posts(context)
    labels, groups = posts["label"].to_numpy(), posts["group"].to_numpy()
    probs = folder.mean_test_probs([fit.fit for fit in exported])
    validation = exported[0].metrics if len(exported) == 1 else _averaged_validation(context, exported)
    by_seed = [fit.metrics | test_metrics(labels, folder.test_probs(fit.fit)) for fit in winner.fits]
    return {
        "trial": winner.trial and winner.trial.number,
        "params": winner.recipe.params,
        "metrics": validation | test_metrics(labels, probs),
        "intervals": {f"test_{name}": bounds for name, bounds in intervals(labels, groups, probs[None]).items()},
        "over_seeds": {
            name: {
                "mean": fmean(seed[name] for seed in by_seed),
                "std": stdev(seed[name] for seed in by_seed) if len(by_seed) > 1 else None,
            }
            for name in by_seed[0]
        },
        "seeds": [fit.facts["seed"] for fit in winner.fits],
        "fits": [fit.fit for fit in winner.fits],
        "exported_fits": [fit.fit for fit in exported],
        "recipe": winner.recipe.to_dict(),
    }


def _averaged_validation(context: Context, fits: list[Entry]) -> dict[str, float]:
    tables = [
        pd.read_csv(context.folder.predictions_file(fit.fit, "val"), usecols=["label", "prob_fake"]) for fit in fits
    ]
    scores = test_metrics(tables[0]["label"].to_numpy(), np.mean([table["prob_fake"] for table in tables], axis=0))
    return {name.replace("test_", "val_"): value for name, value in scores.items()}


def majority_baseline(context: Context) -> dict[str, Any]:
    labels, label = test_posts(context)["label"].to_numpy(), majority_label(context)
    metrics = test_metrics(labels, np.full(len(labels), float(label)))
    del metrics["test_loss"]
    return {"always": "fake" if label else "real", "metrics": metrics}
