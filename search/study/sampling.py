"""Asks Optuna for a round of new configurations. The sampler is rebuilt from the ledger each round."""

import random
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from fusion_models.metrics import gain
from fusion_models.models.registry import derived_seed
from fusion_models.training.recipe import Recipe
from search.records.ledger import Entry
from search.records.ranking import ranked
from search.space.axes import Choice, Range
from search.space.params import Impossible, Point
from search.space.schema import Search
from search.study.plan import Template

ADAPTIVE_SAMPLERS = ("tpe", "gp", "cmaes", "nsga2")
# These samplers cost more with each trial that they read, so they get the best and the latest only.
_MEMORY = {"tpe": (50, 200), "gp": (30, 120), "qmc": (1, 1), "random": (1, 1)}
_TRIES = 8
_RANDOM_TRIES = 1000


@dataclass(frozen=True)
class Proposal:
    point: Point
    recipe: Recipe
    sampler_state: dict[str, Any] = field(default_factory=dict)


def distribution(domain: Choice | Range) -> BaseDistribution:
    if isinstance(domain, Choice):
        return CategoricalDistribution(domain.values)
    high = domain.at(domain.count - 1) if domain.count else domain.high
    if domain.is_whole:
        return IntDistribution(int(domain.low), int(high), domain.log, int(domain.step or 1))
    return FloatDistribution(domain.low, high, domain.log, domain.step)


class _Coding:
    """How the sampler sees a setting. Listed numbers become their rank, so that it can use their order."""

    def __init__(self, domain: Choice | Range) -> None:
        self.domain = domain
        self.ladder = sorted(domain.values) if isinstance(domain, Choice) and domain.is_ordered else None
        self.distribution: Any = IntDistribution(0, len(self.ladder) - 1) if self.ladder else distribution(domain)

    def encode(self, value: Any) -> Any:
        return self.ladder.index(value) if self.ladder else value

    def suggest(self, trial: optuna.Trial, name: str) -> Any:
        shape = self.distribution
        if isinstance(shape, CategoricalDistribution):
            return trial.suggest_categorical(name, shape.choices)
        if isinstance(shape, IntDistribution):
            drawn = trial.suggest_int(name, shape.low, shape.high, step=shape.step, log=shape.log)
            return self.ladder[drawn] if self.ladder else drawn
        value = trial.suggest_float(name, shape.low, shape.high, step=shape.step, log=shape.log)
        return float(f"{value:.12g}") if shape.step else value


def _sampler(name: str, seed: int, population: int) -> optuna.samplers.BaseSampler:
    samplers = optuna.samplers
    if name == "tpe":
        return samplers.TPESampler(seed=seed, multivariate=True, group=True)
    if name == "gp":
        return samplers.GPSampler(seed=seed)
    if name == "cmaes":
        return samplers.CmaEsSampler(seed=seed, popsize=population, with_margin=True)
    if name == "qmc":
        return samplers.QMCSampler(seed=seed, scramble=True)
    if name == "nsga2":
        return samplers.NSGAIISampler(seed=seed, population_size=population)
    return samplers.RandomSampler(seed=seed)


class _Round:
    def __init__(self, template: Template, search: Search, entries: list[Entry], population: int) -> None:
        self.template, self.search, self.entries = template, search, entries
        self.params = template.variant.params
        self.codings = {name: _Coding(domain) for name, domain in self.params.searched.items()}
        self.seen = {entry.facts["key"] for entry in entries}
        seed = derived_seed(search.seed, len(entries)) % 2**32
        self.generator = random.Random(seed)
        self.study = optuna.create_study(
            directions=["maximize"] * len(search.objective),
            sampler=_sampler(search.sampler, seed, population),
        )

    def _new(self, point: Point) -> Recipe | None:
        try:
            recipe = self.template.recipe(point)
        except Impossible:
            return None
        if recipe.key in self.seen:
            return None
        self.seen.add(recipe.key)
        return recipe

    def _from(self, points: Any) -> Iterator[Proposal]:
        return (Proposal(point, recipe) for point in points if (recipe := self._new(point)))

    def _remember(self, point: Point, **trial: Any) -> None:
        params = {name: self.codings[name].encode(value) for name, value in point.items()}
        distributions = {name: self.codings[name].distribution for name in point}
        self.study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, **trial))

    def _recall(self) -> None:
        scored = ranked(self.entries, self.search.objective)
        best, latest = _MEMORY.get(self.search.sampler, (len(scored), 0))
        kept = {entry.number: entry for entry in scored[:best]}
        kept |= {entry.number: entry for entry in sorted(scored, key=lambda entry: -entry.number)[:latest]}
        for _, entry in sorted(kept.items()):
            values = [gain(entry.metrics, name) for name in self.search.objective]
            self._remember(entry.point, values=values, system_attrs=entry.sampler_state)

    def _ask(self) -> Proposal | None:
        for _ in range(_TRIES):
            trial = self.study.ask()
            point = self.params.draw(lambda name, trial=trial: self.codings[name].suggest(trial, name))  # type: ignore[misc]
            if recipe := self._new(point):
                keeps_state = self.search.sampler in ("cmaes", "nsga2")
                state = self.study.get_trials(deepcopy=False)[-1].system_attrs if keeps_state else {}
                return Proposal(point, recipe, state)
            self.study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return None

    def proposals(self) -> Iterator[Proposal]:
        paper, grid = self.params.paper_point(), self.params.grid
        yield from self._from([paper] if paper is not None else [])
        if self.search.sampler == "grid":
            yield from self._from(grid)
            return
        self._recall()
        if self.search.sampler == "qmc" and not self.study.trials:
            # Optuna's QMC learns the dimensions from a finished trial; the value plays no part.
            self._remember(self.params.random_point(self.generator), values=[0.0] * len(self.search.objective))
        # When the sampler keeps repeating itself, any untried point is better than a repeat.
        at_random = (self.params.random_point(self.generator) for _ in range(_RANDOM_TRIES))
        spare = self._from(self.generator.sample(grid, len(grid)) if grid else at_random)
        while proposal := self._ask() or next(spare, None):
            yield proposal


def propose(template: Template, search: Search, entries: list[Entry], count: int, population: int) -> list[Proposal]:
    """Up to `count` possible configurations that the ledger does not hold; fewer if the space runs out."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Optuna marks several of its samplers' options as experimental
        proposals = _Round(template, search, entries, max(population, 4)).proposals()
        return [proposal for _, proposal in zip(range(count), proposals, strict=False)]
