"""Fits: a settled configuration trained on a given seed, with its weights and predictions kept."""

import time
from collections.abc import Sequence
from itertools import starmap
from pathlib import Path

import numpy as np
import pandas as pd

from fusion_models.files import file_digest
from fusion_models.spreadsheet import write_csv
from fusion_models.training.recipe import Recipe, Run
from search.execution.coroutines import until
from search.execution.watchdog import Limits
from search.records.ledger import FITS, SEARCH, Entry
from search.records.own_files import OwnFiles
from search.records.written import Register
from search.study.candidate import Candidate
from search.study.context import Context

_SAME_PROBABILITY = 1e-5


def runs_of(fit: Entry, folds: int) -> list[Run]:
    recipe = Recipe.from_dict(fit.facts["recipe"])
    return [Run(recipe, fit.facts["seed"], fold, test_fold=fit.test_fold) for fold in range(folds)]


def _agrees(file: Path, table: pd.DataFrame) -> bool:
    """Up to the last bits, which depend on the machine and the batches."""
    try:
        found = pd.read_csv(file)[table.columns[1:]].to_numpy(float)
    except (OSError, KeyError, ValueError):
        return False
    wanted = table.iloc[:, 1:].to_numpy(float)
    return found.shape == wanted.shape and np.allclose(found, wanted, rtol=0, atol=_SAME_PROBABILITY)


def write_predictions(context: Context, fit: str, split: str, posts: np.ndarray, probs: np.ndarray) -> bool:
    """Whether it was written. A file that is right and only lacks a digest, as those of 0.1.0 do, is given one."""
    corpus, file = context.plan.corpus, context.folder.predictions_file(fit, split)
    table = corpus.posts.iloc[posts][["id", "label"]].assign(**corpus.classes.to_columns(probs))
    if context.plan.dataset.scores_groups:
        table["weight"] = context.plan.dataset.score_weights(posts)
    register = Register(context.folder.path)
    if file.exists() and not register.digests(file) and _agrees(file, table):
        register.enter(file_digest(file), file)
        return False
    write_csv(table, file)
    return True


def write_validation_predictions(context: Context, fit: Entry, probs: np.ndarray) -> None:
    dataset = context.plan.dataset.testing(fit.test_fold)
    posts = np.concatenate([dataset.validation(fold) for fold in range(context.plan.dataset.fold_count)])
    write_predictions(context, fit.fit, "val", posts, probs)


def keep_fit(context: Context, candidate: Candidate) -> None:
    """Files come first: the ledger may then name them, whenever the study is killed."""
    folder, probs = context.folder, []
    if (outdated := folder.predictions_file(candidate.key, "test")).exists():  # of the weights that these replace
        OwnFiles(folder.path).remove(outdated)
    for member in candidate.members:
        assert member.best is not None and member.val_probs is not None
        member.best.save(folder.weights_file(member.run.key))
        probs.append(member.val_probs)
    write_validation_predictions(context, candidate.entry, np.concatenate(probs))


def _is_settled(context: Context, fit: Entry) -> bool:
    if fit.state == "FAIL":
        return not fit.outcome.get("retryable", True)
    return all(context.folder.weights_file(run.key).exists() for run in runs_of(fit, context.plan.dataset.fold_count))


async def train_fits(
    context: Context,
    wanted: Sequence[tuple[Recipe, int]],
    role: str,
    title: str,
    repeatable: bool = True,
    variants: dict[str, str] | None = None,
) -> list[Entry]:
    """The ledger's entry for each recipe and seed, trained now unless it is there with its weights.

    Fits that need not be `repeatable` to the last bit are packed to suit the workers. `variants` names recipes by key.
    """
    folder, trainer, search = context.folder, context.trainer, context.study_name(SEARCH)

    def candidate(recipe: Recipe, seed: int) -> Candidate:
        facts = {"key": recipe.key, "recipe": recipe.to_dict(), "seed": seed, "role": role} | context.fold_facts
        facts |= {"variant": variants[recipe.key]} if variants else {}
        entry = Entry(FITS, -1, "RUNNING", {}, facts, {}, {}, time.time(), None)
        return context.candidate(f"The {role} run {recipe.key[:6]} on seed {seed}", entry, recipe, True, repeatable)

    def record(done: Candidate) -> None:
        if done.error:
            context.terminal.say(f"{done.name} failed: {done.error}", "yellow")
        else:
            keep_fit(context, done)
        if done.key not in known or known[done.key].state != "COMPLETE" or done.error:
            folder.ledger.add(FITS, done.entry.facts, done.outcome())
        stage.advance(done.recipe.params["epochs"] - done.epochs_run)
        trainer.forget(done)
        trainer.fits_under_way.remove(done.key)

    known, candidates = folder.trained(search), {fresh.key: fresh for fresh in starmap(candidate, wanted)}
    todo = [
        fresh
        for key, fresh in candidates.items()
        if key not in trainer.fits_under_way and not (key in known and _is_settled(context, known[key]))
    ]
    if todo:
        trainer.fits_under_way.update(fresh.key for fresh in todo)
        limits = Limits(context.plan.space.search.stall_minutes)
        with context.terminal.stage(title, sum(fresh.recipe.params["epochs"] for fresh in todo)) as stage:
            # After every search's trials, for which more is waiting. The repeatable packs are small, and fill gaps.
            await trainer.train(todo, stage, record, (0, repeatable), limits)
    await until(lambda: trainer.fits_under_way.isdisjoint(candidates))
    known = folder.trained(search)
    return [known[key] for key in candidates]
