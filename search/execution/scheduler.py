"""Trains members on the workers, and sees each one through lost workers and full devices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fusion_models.batch import Shapes
from fusion_models.features.spec import SYMBOL_FEATURES
from fusion_models.training.dataset import Dataset
from fusion_models.training.member import Member
from fusion_models.training.recipe import Recipe
from search.execution.jobs import Train
from search.execution.packing import make_packs, shape_key
from search.execution.workers import MOST_ATTEMPTS, Lost, Workers

_TYPICAL_VOCABULARY = 4000


class Scheduler:
    def __init__(self, workers: Workers, dataset: Dataset) -> None:
        self.workers, self.dataset = workers, dataset
        self._parameters: dict[str, int] = {}
        self._widths: dict[str, int] = {}

    def parameters(self, recipe: Recipe) -> int:
        """Near enough to size packs by."""
        if (key := shape_key(recipe)) not in self._parameters:
            for name, spec in recipe.specs.items():
                if spec.key not in self._widths:
                    is_symbols = name in SYMBOL_FEATURES
                    width = _TYPICAL_VOCABULARY if is_symbols else self.dataset.tables[spec].open()[0].shape[1]
                    self._widths[spec.key] = width
            shapes = Shapes({name: self._widths[spec.key] for name, spec in recipe.specs.items()})
            try:
                model = recipe.architecture.model_class(recipe.config, shapes)
                self._parameters[key] = max(1, sum(parameter.numel() for parameter in model.parameters()))
            except Exception:  # the worker meets the same error and records it as the trial's
                self._parameters[key] = 1
        return self._parameters[key]

    def train(
        self,
        members: Sequence[Member],
        on_epochs: Callable[[int], None],
        until: int | None = None,
        deadline: float | None = None,
    ) -> Iterator[Member]:
        """The members' later selves, as their packs finish."""
        workers = self.workers
        attempts: dict[Train, int] = {}

        def submit(job: Train, attempt: int) -> None:
            attempts[job] = attempt
            workers.submit(job)

        for pack in make_packs(members, self.parameters, workers.count, workers.pack_parameters):
            submit(Train(pack, until, deadline), 1)
        while attempts:
            job, result = workers.next_result(on_epochs)
            attempt, pack = attempts.pop(job), job.members
            if not isinstance(result, Lost):
                yield from result
            elif len(pack) > 1 and (result.out_of_memory or attempt > 1):
                # Too large, or one member kills its worker: halving finds out which.
                for half in (pack[: len(pack) // 2], pack[len(pack) // 2 :]):
                    submit(replace(job, members=half), attempt)
            elif result.out_of_memory or attempt == MOST_ATTEMPTS:
                pack[0].error = result.reason
                yield pack[0]
            else:
                submit(job, attempt + 1)
