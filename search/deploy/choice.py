"""Which configurations of a study to export, and the fits that make up each one's model."""

import re
from dataclasses import dataclass
from typing import Any

from fusion_models.errors import InputError
from search.records.folder import StudyFolder
from search.records.ledger import SEARCH, Entry, fit_key
from search.records.migrations import FORMAT_VERSION
from search.records.ranking import pareto_front, rank_key, ranked
from search.study.validation import validation_metrics


@dataclass(frozen=True)
class Choice:
    title: str
    trial: int | None
    recipe: dict[str, Any]
    seeds: list[int]
    fits: list[str]  # whose mean probability is the model; empty until they are trained
    metrics: dict[str, float]


def _complete(folder: StudyFolder, recipe: dict[str, Any]) -> dict[str, Any]:
    """With the settings that were added since its study began, which best.yaml must spell out."""
    if folder.manifest["first_format"] == FORMAT_VERSION:
        return recipe
    from fusion_models.training.recipe import Recipe  # imports torch

    return Recipe.from_dict(recipe).to_dict()


def winner(folder: StudyFolder) -> Choice:
    summary = folder.finished_summary()
    best, metrics = summary["best"], summary["export"]["metrics"]
    if "pooled" in summary["export"]:  # no post tested this model itself
        metrics = {re.sub("^test_", "cross_validated_", name): value for name, value in metrics.items()}
    recipe = _complete(folder, best["recipe"])
    return Choice("The winner", best["trial"], recipe, best["seeds"], best["exported_fits"], metrics)


def weights_of(folder: StudyFolder, fits: list[str]) -> list[str]:
    folds = folder.manifest["data"]["folds"]
    return [f"{fit}-fold{fold}" for fit in fits for fold in range(folds)]


def of_trial(folder: StudyFolder, trial: Entry) -> Choice:
    """Chosen among its seeds as the winner was. No test score is looked at, or made."""
    if (best := winner(folder)).trial == trial.number:
        return best
    search = folder.manifest["space"]["search"]
    seeds = [search["seed"] + 1 + offset for offset in range(search["confirm_seeds"])] or [search["seed"]]
    known = folder.trained()
    names = [fit_key(trial.facts["key"], seed) for seed in seeds]
    fits = [known[name] for name in names if name in known and known[name].state == "COMPLETE"]
    if len(fits) < len(seeds) or not all(folder.weights_file(run).exists() for run in weights_of(folder, names)):
        fits = []
    fits.sort(key=lambda fit: rank_key(fit.metrics, search["objective"]))
    fits = fits if search["average_seeds"] else fits[:1]
    metrics = validation_metrics(folder, fits) if fits else {}
    recipe = _complete(folder, trial.facts["recipe"])
    return Choice(f"Trial {trial.number}", trial.number, recipe, seeds, [fit.fit for fit in fits], metrics)


def chosen_trials(folder: StudyFolder, top: int | None, number: int | None, pareto: int | None) -> list[Entry]:
    """Best first; empty if none of the three is given."""
    given = sum(option is not None for option in (top, number, pareto))
    if given > 1:
        raise InputError("--top, --trial and --pareto each choose what to export. Give only one.")
    if not given:
        return []
    trials, objectives = folder.finished_trials(), folder.manifest["space"]["search"]["objective"]
    if not trials:
        raise InputError(
            f"the study in {folder.path} searched nothing, so it has no trials. Export it without options."
        )
    if number is not None:
        trial = next((trial for trial in trials if trial.number == number), None)
        if trial is None and any(entry.number == number and entry.finished for entry in folder.ledger.recorded(SEARCH)):
            raise InputError(f"--trial {number}: it lies outside the study's present ranges. Launch with wider ones.")
        if trial is None:
            raise InputError(f"--trial {number}: the study has trials 0 to {trials[-1].number}. See its trials.csv.")
        if trial.state == "FAIL":
            raise InputError(f"--trial {number}: it failed ({trial.outcome['error']}). Choose another.")
        return [trial]
    if pareto is not None:
        if len(objectives) == 1:
            raise InputError("--pareto: the study has one objective, and so no Pareto front. Use --top or --trial.")
        front = pareto_front(trials, objectives)
        if not 1 <= pareto <= len(front):
            raise InputError(f"--pareto {pareto}: the front has points 1 to {len(front)}, the rows of pareto.csv.")
        return [front[pareto - 1]]
    if not top or top < 1:
        raise InputError(f"--top {top}: give 1 or more.")
    # The finalists' order on fresh seeds is better evidence than their order in the search.
    places = {finalist["trial"]: place for place, finalist in enumerate(folder.finished_summary()["finalists"])}
    return sorted(ranked(trials, objectives), key=lambda trial: places.get(trial.number, len(places)))[:top]
