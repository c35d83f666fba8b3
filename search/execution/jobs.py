"""The work that a worker can be given. Each job pickles, and is called with the worker's desk."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fusion_models.features.extraction import Extraction
from fusion_models.training.feed import Feed, Pantry
from fusion_models.training.member import Member
from fusion_models.training.pack import Pack
from fusion_models.training.recipe import Run
from fusion_models.training.trained import Trained, predict
from search.records.folder import fused_stride


class Desk(Protocol):
    def pantry(self, run: Run) -> Pantry:
        """With the run's features on this machine."""

    def report_epochs(self, count: int) -> None: ...


Job = Callable[[Desk], Any]


@dataclass(frozen=True, eq=False)
class Train:
    members: list[Member]
    until: int | None
    deadline: float | None

    def __call__(self, desk: Desk) -> list[Member]:
        def on_epoch(members: int) -> bool:
            desk.report_epochs(members)
            return self.deadline is None or time.time() < self.deadline

        Pack(self.members, desk.pantry(self.members[0].run)).train(self.until, on_epoch)
        return self.members


@dataclass(frozen=True, eq=False)
class Score:
    """The test posts' probabilities, averaged over a fit's folds, and the fused features of some."""

    fit: str
    folds: list[tuple[Run, Trained]]

    def __call__(self, desk: Desk) -> tuple[np.ndarray, np.ndarray]:
        by_fold = []
        for run, trained in self.folds:
            feed = Feed(desk.pantry(run), run)
            model, posts = trained.model(run.recipe, feed.device), feed.dataset.test()
            chunks = feed.scoring_chunks(posts)
            order = np.concatenate(chunks).argsort()
            outputs = zip(*(predict(model, feed.batch(posts[chunk])) for chunk in chunks), strict=True)
            by_fold.append([np.concatenate(part)[order] for part in outputs])
        fused = by_fold[0][1][:: fused_stride(len(posts))]
        return np.mean([probs for probs, _ in by_fold], axis=0), fused.clip(-6e4, 6e4).astype(np.float16)


@dataclass(frozen=True, eq=False)
class Extract:
    extraction: Extraction

    def __call__(self, desk: Desk) -> list[list[np.ndarray]]:
        return self.extraction()
