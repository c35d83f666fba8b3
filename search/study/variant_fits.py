"""Tunes an ablation's variants, and trains them on paired seeds."""

from dataclasses import dataclass, field

from fusion_models.training.recipe import Recipe
from search.execution.coroutines import gather, until
from search.records.ledger import TUNING_PREFIX, Entry
from search.space.params import Impossible, Point
from search.space.variants import FULL
from search.study.context import Context
from search.study.fits import train_fits
from search.study.growth import count_fitting, moved_points, space_digest
from search.study.plan import Template
from search.study.searching import AllTrialsFailed, Searcher


@dataclass
class Ablated:
    seeds: list[int]
    recipes: dict[str, Recipe] = field(default_factory=dict)
    fits: dict[str, list[Entry]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    twins: dict[str, str] = field(default_factory=dict)  # a skipped variant -> the one that it equals


def _tuning_study_names(context: Context, templates: list[Template]) -> list[str]:
    """Named by content, so that identical variants share a search. One whose ranges have changed keeps its own."""
    ledger, prefix = context.folder.ledger, context.study_name(TUNING_PREFIX)
    names = [f"{prefix}{space_digest(template)}" for template in templates]
    existing = [study_name for study_name in ledger.study_names() if study_name.startswith(prefix)]
    unused = {study_name: ledger.recorded(study_name) for study_name in existing if study_name not in names}
    continues: dict[str, str] = {}  # the search that each name stands for
    for name, template in zip(names, templates, strict=True):
        if name in continues:
            continue
        own = {
            study_name: count_fitting(template, trials)
            for study_name, trials in unused.items()
            if name not in existing and trials and trials[0].facts["variant"] == template.variant.name
        }
        continues[name] = max(own, key=own.__getitem__) if any(own.values()) else name
    return [continues[name] for name in names]


def _set_aside_former_tuning(context: Context, templates: list[Template], study_names: list[str]) -> None:
    """The variants' earlier trials that no search goes on from, and so none would set aside."""
    ledger, in_use = context.folder.ledger, dict(zip(study_names, templates, strict=True))
    variants = {template.variant.name for template in templates}
    for study_name in ledger.study_names():
        trials = ledger.recorded(study_name) if study_name.startswith(context.study_name(TUNING_PREFIX)) else []
        if template := in_use.get(study_name):
            if not template.variant.params.searched:
                ledger.move_points(study_name, moved_points(template, trials))
        elif trials and trials[0].facts["variant"] in variants:
            ledger.move_points(study_name, {trial.number: None for trial in trials})


async def _tune(context: Context, template: Template, study_name: str, trials: int, title: str) -> Point | Exception:
    if not template.variant.params.searched:
        return {}
    settings = context.plan.space.search.model_copy(update={"minutes": None})
    try:
        best = await Searcher(context, template, settings, study_name, trials).run(title)
    except AllTrialsFailed as failure:
        return failure
    # The budget may have been lowered since these trials ran.
    within = {trial.number for trial in context.folder.ledger.entries(study_name)[:trials]}
    return next((trial for trial in best if trial.number in within), best[0]).point


def _recipe(template: Template, point: Point | Exception) -> Recipe | str:
    """Or why there is none."""
    try:
        if isinstance(point, Exception):
            raise point
        return template.recipe(point)
    except (Impossible, AllTrialsFailed) as reason:
        if template.variant.name == FULL:
            raise
        return f"impossible: {reason}" if isinstance(reason, Impossible) else str(reason)


async def train_variants(context: Context, winner: Point) -> Ablated:
    """With `tune`, the variants are tuned side by side, and each goes on to its seeds without the others."""
    plan, search = context.plan, context.plan.space.search
    ablation, templates = plan.space.ablation, [plan.full, *plan.variants]
    assert ablation is not None
    counted = f"{len(templates)} variants"
    if plan.dataset.outer_folds and not context.test_fold:  # no post would test the others
        templates = [plan.full]
    # The seeds that picked the winner would flatter it here.
    first = search.seed + 1 + (search.confirm_seeds if plan.space.searches else 0)
    result = Ablated(list(range(first, first + ablation.seeds)))
    title = f"Training {counted} on {ablation.seeds} seeds"
    fits: dict[str, Entry] = {}
    points: dict[str, Point | Exception] = {}

    async def train(named: list[tuple[Template, Recipe | str]]) -> None:
        possible = [(template.variant.name, recipe) for template, recipe in named if isinstance(recipe, Recipe)]
        wanted = [(recipe, seed) for _, recipe in possible for seed in result.seeds]
        variants = {recipe.key: name for name, recipe in reversed(possible)}  # twins go by the first's name
        # Without a search the full model is the winner, which best.yaml must repeat.
        repeatable = FULL in variants.values() and not plan.space.searches
        trained = await train_fits(context, wanted, "ablation", title, repeatable, variants)
        fits.update((fit.fit, fit) for fit in trained)

    async def tune_and_train(template: Template, study_name: str, is_first_in_study: bool) -> Recipe | str:
        if is_first_in_study:
            points[study_name] = await _tune(context, template, study_name, ablation.tune, f"Tuning {counted}")
        await until(lambda: study_name in points)
        await train([(template, recipe := _recipe(template, points[study_name]))])
        return recipe

    with context.terminal.stage(title, 0):  # one bar, however far apart the variants get there
        if ablation.tune:
            study_names = _tuning_study_names(context, templates)
            _set_aside_former_tuning(context, templates, study_names)
            is_first = [study_names.index(study_name) == position for position, study_name in enumerate(study_names)]
            recipes = await gather(*map(tune_and_train, templates, study_names, is_first))
        else:
            recipes = [_recipe(template, winner) for template in templates]
            named = list(zip(templates, recipes, strict=True))
            await gather(train(named[:1]), train(named[1:]))

    result.skipped = {name: f"impossible: {reason}" for name, reason in plan.impossible.items()}
    names: dict[str, str] = {}
    for template, recipe in zip(templates, recipes, strict=True):
        name = template.variant.name
        if isinstance(recipe, str):
            result.skipped[name] = recipe
        elif names.setdefault(recipe.key, name) == name:
            result.recipes[name] = recipe
            result.fits[name] = [fit for fit in fits.values() if fit.facts["key"] == recipe.key]
        else:
            result.twins[name], result.skipped[name] = names[recipe.key], f"identical to {names[recipe.key]}"
    return result
