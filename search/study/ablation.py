"""Trains the variants on paired seeds and writes the tables."""

import hashlib
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from fusion_models.spreadsheet import write_csv
from fusion_models.training.recipe import Recipe
from search.command import StudyFailure
from search.records.ledger import TUNING_PREFIX, Entry
from search.space.params import Impossible, Point
from search.space.variants import FULL
from search.statistics import breakdown, compare, factorial_effects, intervals
from search.study.context import Context
from search.study.fits import majority_label, score_on_test, test_posts, train_fits
from search.study.plan import Template
from search.study.searching import AllTrialsFailed, Searcher
from search.tables import write_tables


@dataclass
class Ablated:
    seeds: list[int]
    recipes: dict[str, Recipe] = field(default_factory=dict)
    fits: dict[str, list[Entry]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    twins: dict[str, str] = field(default_factory=dict)  # a skipped variant -> the one that it equals


def _tuned(context: Context, template: Template, trials: int) -> Point:
    if not template.variant.params.searched:
        return {}
    # Named by content, so that identical variants share a search and a changed one starts its own.
    digest = hashlib.sha256(repr(sorted(template.description().items())).encode()).hexdigest()[:12]
    settings = context.plan.space.search.model_copy(update={"minutes": None})
    book = f"{TUNING_PREFIX}{digest}"
    best = Searcher(context, template, settings, book, trials).run(f"Tuning {template.variant.name}")
    # The budget may have been lowered since these trials ran.
    return next((trial for trial in best if trial.number < trials), best[0]).point


def train_variants(context: Context, winner: Point) -> Ablated:
    plan, search = context.plan, context.plan.space.search
    ablation = plan.space.ablation
    assert ablation is not None
    # The seeds that picked the winner would flatter it here.
    first = search.seed + 1 + (search.confirm_seeds if plan.space.searches else 0)
    result = Ablated(list(range(first, first + ablation.seeds)))
    result.skipped = {name: f"impossible: {reason}" for name, reason in plan.impossible.items()}
    names: dict[str, str] = {}
    for template in (plan.full, *plan.variants):
        name = template.variant.name
        try:
            recipe = template.recipe(_tuned(context, template, ablation.tune) if ablation.tune else winner)
        except (Impossible, AllTrialsFailed) as reason:
            if name == FULL:
                raise
            result.skipped[name] = f"impossible: {reason}" if isinstance(reason, Impossible) else str(reason)
            continue
        if names.setdefault(recipe.key, name) == name:
            result.recipes[name] = recipe
        else:
            result.twins[name], result.skipped[name] = names[recipe.key], f"identical to {names[recipe.key]}"
    wanted = [(recipe, seed) for recipe in result.recipes.values() for seed in result.seeds]
    title = f"Training {len(result.recipes)} variants on {ablation.seeds} seeds"
    fits = iter(train_fits(context, wanted, "ablation", title))
    result.fits = {name: [next(fits) for _ in result.seeds] for name in result.recipes}
    return result


def write_ablation(context: Context, ablated: Ablated) -> dict[str, Any]:
    """Scores the variants on the test split. Returns the `ablation` block of summary.json."""
    plan, folder = context.plan, context.folder
    failed = {name: fit.outcome["error"] for name, fits in ablated.fits.items() for fit in fits if fit.state == "FAIL"}
    if FULL in failed:
        raise StudyFailure(f"the full model failed, so nothing can be compared with it. The cause: {failed[FULL]}")
    fits = {name: fits for name, fits in ablated.fits.items() if name not in failed}
    score_on_test(context, [(name, fit) for name, seeds in fits.items() for fit in seeds])

    posts = test_posts(context)
    labels, groups = posts["label"].to_numpy(), posts["group"].to_numpy()
    probs = {name: np.stack([folder.test_probs(fit.fit) for fit in seeds]) for name, seeds in fits.items()}
    domains = f", target domains only (pretraining on {', '.join(plan.source_domains)})" * bool(plan.source_domains)
    tune = plan.space.ablation.tune if plan.space.ablation else 0
    tuning = f"each variant tuned for {tune} trials; " * bool(tune)
    caption = (
        f"{folder.manifest['model']} on {plan.corpus.name}; {plan.corpus.split_description}{domains}; "
        f"{len(posts):,} test posts; {tuning}{len(ablated.seeds)} seed{'s' * (len(ablated.seeds) > 1)}."
    )
    table = compare(labels, groups, probs, majority_label(context))
    write_tables(table, folder.path / "ablation", caption)

    cells = {template.variant.name: template.variant.cell for template in plan.variants if template.variant.cell}
    cell_probs = {name: probs[twin] for name in cells if (twin := ablated.twins.get(name, name)) in probs}
    if len(cell_probs) > 1:
        effects = factorial_effects(labels, groups, cell_probs, {name: cells[name] for name in cell_probs})
        write_tables(effects, folder.path / "effects", caption)

    return {
        "caption": caption,
        "seeds": ablated.seeds,
        "variants": {
            name: {
                "model": ablated.recipes[name].architecture.name,
                "params": ablated.recipes[name].params,
                "reads": ablated.recipes[name].config.reads(),
                "fits": [fit.fit for fit in seeds],
                "test_intervals": intervals(labels, groups, probs[name]),
                "validation": {metric: fmean(fit.metrics[metric] for fit in seeds) for metric in seeds[0].metrics},
            }
            for name, seeds in fits.items()
        },
        "skipped": ablated.skipped | {name: f"failed: {error}" for name, error in failed.items()},
        "table": table.to_dict("records"),
    }


def write_breakdowns(context: Context, fits: dict[str, list[str]]) -> None:
    """Test scores per event and per domain."""
    posts = test_posts(context)
    probs = {name: np.stack([context.folder.test_probs(fit) for fit in keys]) for name, keys in fits.items()}
    for column in ("event", "domain"):
        if (posts[column] != "").any():
            table = breakdown(posts["label"].to_numpy(), probs, posts[column])
            write_csv(table.assign(data=context.plan.corpus.name), context.folder.path / f"by_{column}.csv")
