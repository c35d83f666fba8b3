"""Scores an ablation's variants on the test split, and writes the tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from fusion_models.config import ModelConfig
from fusion_models.features.kinds import own_features_read
from fusion_models.spreadsheet import write_csv
from fusion_models.training.recipe import Recipe
from search.console.statements import CLUSTERED_EVENTS
from search.console.terminal import shown
from search.records.model_names import model_name
from search.report.paper_tables import write_ablation_tables, write_effect_tables
from search.space.variants import FULL, Variant
from search.statistics import (
    ABLATIONS,
    BASELINE,
    BASELINES,
    VERDICTS,
    breakdown,
    compare,
    factorial_effects,
    intervals,
)
from search.study.context import Context
from search.study.holdout import grouped_test_posts, majority_label, over_folds, test_posts
from search.study.pooling import PooledVariants, mean_metrics
from search.study.row_labels import change, chosen_settings, designed_label, encoder_name, in_words


def write_ablation(context: Context, ablated: PooledVariants) -> dict[str, Any]:
    """Once the variants are scored on the test posts. Returns the `ablation` block of summary.json."""
    plan, folder, fits, failed = context.plan, context.folder, ablated.fits, ablated.failed
    posts = grouped_test_posts(context)
    probs = {name: np.stack([folder.test_probs(seed.name) for seed in seeds]) for name, seeds in fits.items()}
    validation = {
        name: mean_metrics([fit.metrics for seed in seeds for fit in seed.fits]) for name, seeds in fits.items()
    }
    recipes = {name: by_fold[0] for name, by_fold in ablated.recipes.items()}
    caption = _caption(context, ablated.recipes, len(posts.labels), len(ablated.seeds))
    constant = majority_label(context)
    if failed:
        caption += f" Left out because a run failed: {', '.join(failed)}."
    other_models = [name for name, recipe in recipes.items() if recipe.architecture != recipes[FULL].architecture]
    if plan.first_format == 1:  # it had one family, and one pair of verdicts
        words = dict(zip(VERDICTS[BASELINES], VERDICTS[ABLATIONS], strict=True))
        table = compare(posts, probs, constant).replace({"verdict": words})
    else:
        table = compare(posts, probs, constant, other_models)
    variants = {template.variant.name: template.variant for template in (plan.full, *plan.variants)}
    chosen = {name: _chosen(variants[name], by_fold) for name, by_fold in ablated.recipes.items()}
    rows = {
        name: {
            "label": _label(context, variants[name], is_ours=bool(other_models)),
            "change": _change(variants[name], by_fold, ablated.recipes[FULL]) if name != FULL else "",
            "parameters": round(validation[name]["parameters"]),
            "settings": ", ".join(
                f"{in_words(setting)} {_shown_by_fold(value) if posts.folds is not None else shown(value)}"
                for setting, value in chosen[name].items()
            ),
        }
        for name, by_fold in ablated.recipes.items()
    }
    answer = posts.classes.names[constant]
    rows[BASELINE] = {"label": f"Always {answer}", "change": "a constant answer", "parameters": 0, "settings": ""}
    table = table.join(pd.DataFrame.from_dict(rows, orient="index"), on="variant")
    folds = {name: over_folds(posts, seeds) for name, seeds in probs.items()}
    if posts.folds is not None:
        spreads = {(name, metric): own for name in folds for metric, own in folds[name]["over_folds"].items()}
        table = table.join(pd.DataFrame(spreads).T.add_prefix("fold_"), on=["variant", "metric"])
    write_ablation_tables(table, folder.path / "ablation", caption, posts.classes)

    cells = {template.variant.name: template.variant.cell for template in plan.variants if template.variant.cell}
    cell_probs = {name: probs[twin] for name in cells if (twin := ablated.twins.get(name, name)) in probs}
    if len(cell_probs) > 1:
        effects = factorial_effects(posts, cell_probs, {name: cells[name] for name in cell_probs})
        write_effect_tables(effects, folder.path / "effects", caption)

    return {
        "caption": caption,
        "seeds": ablated.seeds,
        "variants": {
            name: {
                "model": recipes[name].architecture.name,
                "params": _shared_params(ablated.recipes[name]),
                "chosen": chosen[name],
                "reads": _reads(recipes[name].config, plan.corpus.features),
                "fits": [seed.name for seed in seeds],
                "test_intervals": intervals(posts, probs[name]),
                "validation": validation[name],
                **folds[name],
            }
            for name, seeds in fits.items()
        },
        "skipped": ablated.skipped | {name: f"failed: {error}" for name, error in failed.items()},
        "table": table.to_dict("records"),
    }


def _reads(config: ModelConfig, own_features: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*config.reads(), *own_features_read(config, own_features)]))


def _shown_by_fold(values: list[Any]) -> str:
    return " / ".join("–" if value is None else shown(value) for value in values)


def _shared_params(by_fold: list[Recipe]) -> dict[str, Any]:
    first = by_fold[0].params
    return {name: value for name, value in first.items() if all(own.params.get(name) == value for own in by_fold)}


def _chosen(variant: Variant, by_fold: list[Recipe]) -> dict[str, Any]:
    """With several test folds, each setting has a list: a value for each."""
    chosen = [chosen_settings(variant, recipe) for recipe in by_fold]
    if len(chosen) == 1:
        return chosen[0]
    return {name: [own.get(name) for own in chosen] for fold in chosen for name in fold}


def _change(variant: Variant, by_fold: list[Recipe], full: list[Recipe]) -> str:
    """In a fold whose search chose the same for the full model, a part of the change does not show."""
    return max((change(variant, *pair) for pair in zip(by_fold, full, strict=True)), key=len)


def _label(context: Context, variant: Variant, is_ours: bool) -> str:
    if variant.name == FULL:
        return f"{model_name(variant.params.architecture.name)} ({'ours' if is_ours else 'full'})"
    ablation = context.plan.space.ablation
    return variant.name if ablation and variant.name in ablation.variants else designed_label(variant)


def _encoders_named(recipes: dict[str, list[Recipe]]) -> list[str]:
    """Per role, those of the first row that has it. A row that has another encoder says so itself."""
    names: dict[str, list[str]] = {}
    for by_fold in recipes.values():
        for role in {role for recipe in by_fold for role in recipe.encoders} - names.keys():
            used = dict.fromkeys(recipe.encoders[role] for recipe in by_fold if role in recipe.encoders)
            names[role] = list(map(encoder_name, used))
    return [
        f"{' or '.join(names[role])} ({in_words(role)}{', by fold' if len(names[role]) > 1 else ''})"
        for role in sorted(names, reverse=True)
    ]


def _caption(context: Context, recipes: dict[str, list[Recipe]], posts: int, seeds: int) -> str:
    plan, ablation = context.plan, context.plan.space.ablation
    domains = f", target domains only (pretraining on {', '.join(plan.source_domains)})" if plan.source_domains else ""
    # Settings that suit the full model favour it, which a reader must know.
    tuning = "settings searched for the full model only" if plan.space.searches else ""
    if ablation and ablation.tune:
        tuning = f"each variant tuned for {ablation.tune} trials"
    facts = [
        f"{model_name(recipes[FULL][0].architecture.name)} on {plan.corpus.name}",
        *([f"{len(plan.corpus.classes)} classes"] if plan.space.data.classes else []),
        f"{plan.corpus.split_description}{domains}",
        f"{posts:,} test posts{', each group of duplicates counted once' if plan.dataset.scores_groups else ''}",
        *([tuning] if tuning else []),
        "1 seed" if seeds == 1 else f"{seeds} seeds",
    ]
    sentences = [f"{'; '.join(facts)}."]
    if plan.dataset.outer_folds:
        sentences.append("Scores pool the folds, and each fold's settings are chosen without its posts.")
    if named := _encoders_named(recipes):
        sentences.append(f"Encoders: {', '.join(named)}.")
    if own := plan.corpus.features:
        columns = [
            name if feature.is_vector else f"{name} ({', '.join(feature.columns)})" for name, feature in own.items()
        ]
        sentences.append(f"Own features: {', '.join(columns)}.")
    if plan.event_spec and any(own.params.get("event_classifier") for by_fold in recipes.values() for own in by_fold):
        sentences.append(CLUSTERED_EVENTS)
    return " ".join(sentences)


def write_breakdowns(context: Context, fits: dict[str, list[str]]) -> None:
    """Test scores per event and per domain."""
    posts, grouped = test_posts(context), grouped_test_posts(context)
    probs = {name: np.stack([context.folder.test_probs(fit) for fit in keys]) for name, keys in fits.items()}
    for column in ("event", "domain"):
        if (posts[column] != "").any():
            table = breakdown(grouped.labels, probs, posts[column], grouped.weights, grouped.classes)
            write_csv(table.assign(data=context.plan.corpus.name), context.folder.path / f"by_{column}.csv")
