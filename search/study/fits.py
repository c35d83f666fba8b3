"""Fits: a settled configuration trained on a given seed, with its weights and predictions kept."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fusion_models.files import replacing
from fusion_models.metrics import score
from fusion_models.spreadsheet import write_csv
from fusion_models.training.recipe import Recipe, Run
from fusion_models.training.trained import Trained
from search.execution.jobs import Score
from search.execution.workers import run_all
from search.records.ledger import FITS, SCORES, SEARCH, Entry
from search.study.candidate import Candidate
from search.study.context import Context


def runs_of(fit: Entry, folds: int) -> list[Run]:
    recipe = Recipe.from_dict(fit.facts["recipe"])
    return [Run(recipe, fit.facts["seed"], fold) for fold in range(folds)]


def _write_predictions(context: Context, fit: str, split: str, posts: np.ndarray, probs: np.ndarray) -> None:
    table = context.plan.corpus.posts.iloc[posts][["id", "label"]].assign(prob_fake=probs)
    write_csv(table, context.folder.predictions_file(fit, split))


def keep_fit(context: Context, candidate: Candidate) -> None:
    """Files come first: the ledger may then name them, whenever the study is killed."""
    posts, probs = [], []
    for member in candidate.members:
        assert member.best is not None and member.val_probs is not None
        member.best.save(context.folder.weights_file(member.run.key))
        posts.append(context.plan.dataset.validation(member.run.fold))
        probs.append(member.val_probs)
    _write_predictions(context, candidate.key, "val", np.concatenate(posts), np.concatenate(probs))


def _fails_again(fit: Entry) -> bool:
    """A fit that failed for want of memory or a worker gets another try."""
    return fit.state == "FAIL" and not any(cause in fit.outcome["error"] for cause in ("out of memory", "worker died"))


def train_fits(context: Context, wanted: Sequence[tuple[Recipe, int]], role: str, title: str) -> list[Entry]:
    """The ledger's entry for each recipe and seed, trained now unless it is there with its weights."""
    folder, folds = context.folder, context.plan.dataset.fold_count

    def recorded() -> dict[str, Entry]:
        return {entry.fit: entry for book in (SEARCH, FITS) for entry in folder.finished_trials(book)}

    known = recorded()
    fresh = (Candidate.of(recipe, seed, folds, keep_best=True, repeatable=True) for recipe, seed in wanted)
    candidates = {candidate.key: candidate for candidate in fresh}
    todo = [
        candidate
        for key, candidate in candidates.items()
        if not (key in known and _fails_again(known[key]))
        and not (key in known and all(folder.weights_file(member.run.key).exists() for member in candidate.members))
    ]
    if todo:
        with context.terminal.stage(title, sum(candidate.recipe.params["epochs"] for candidate in todo)) as stage:
            for candidate in context.train(todo, stage):
                if candidate.error:
                    context.terminal.say(f"A run on seed {candidate.seed} failed: {candidate.error}", "yellow")
                else:
                    keep_fit(context, candidate)
                if candidate.key not in known or known[candidate.key].state != "COMPLETE" or candidate.error:
                    facts = {
                        "key": candidate.recipe.key,
                        "recipe": candidate.recipe.to_dict(),
                        "seed": candidate.seed,
                    }
                    folder.ledger.add(FITS, facts | {"role": role}, candidate.outcome())
                stage.advance(candidate.recipe.params["epochs"] - candidate.epochs_run)
                candidate.members.clear()  # frees the weights
    known = recorded()
    return [known[key] for key in candidates]


def score_on_test(context: Context, fits: Sequence[tuple[str, Entry]], is_winner: bool = False) -> None:
    """The only place where test posts are scored. Each fit comes with the name that it goes by."""
    folder, dataset = context.folder, context.plan.dataset
    todo = {fit.fit: fit for _, fit in fits if not folder.predictions_file(fit.fit, "test").exists()}
    jobs = (
        Score(
            key,
            [(run, Trained.load(folder.weights_file(run.key))) for run in runs_of(fit, dataset.fold_count)],
        )
        for key, fit in todo.items()
    )
    for job, (probs, fused) in run_all(context.scheduler.workers, jobs):
        with replacing(folder.fused_file(job.fit)) as scratch, scratch.open("wb") as file:
            np.save(file, fused)
        _write_predictions(context, job.fit, "test", dataset.test(), probs)
    labels = test_posts(context)["label"].to_numpy()
    recorded = {(entry.facts["name"], entry.facts["fit"]) for entry in folder.ledger.entries(SCORES)}
    for name, fit in fits:
        if (name, fit.fit) not in recorded:
            metrics = test_metrics(labels, folder.test_probs(fit.fit))
            folder.ledger.add(
                SCORES,
                {"name": name, "fit": fit.fit, "key": fit.facts["key"], "is_winner": is_winner},
                {"metrics": metrics},
            )


def test_posts(context: Context) -> pd.DataFrame:
    return context.plan.corpus.posts.iloc[context.plan.dataset.test()].reset_index(drop=True)


def test_metrics(labels: np.ndarray, probs: np.ndarray) -> dict[str, float]:
    return {f"test_{name}": float(value) for name, value in score(labels, probs).items()}


def majority_label(context: Context) -> int:
    dataset = context.plan.dataset
    return int(dataset.labels[dataset.training(0)].mean() >= 0.5)
