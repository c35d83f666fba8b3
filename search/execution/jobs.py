"""The work that a worker can be given.

A job pickles, and is a generator. It yields None to show that it is alive, or a report, and returns its result.
"""

import copy
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch

from fusion_models.features.extraction import Extraction
from fusion_models.training.checkpoint import Checkpoint, restore_member, save_member
from fusion_models.training.failures import Stalled
from fusion_models.training.feed import Feed, PreparedFeatures
from fusion_models.training.member import Member
from fusion_models.training.pack import Pack
from fusion_models.training.recipe import Run
from fusion_models.training.stackable import stacking_key
from fusion_models.training.trained import Trained, predict
from search.execution.packing import GPU_STACK_PARAMETERS
from search.execution.watchdog import Limits, Watchdog
from search.records.folder import fused_stride

REPORT_SECONDS = 2.0
CHECKPOINT_SECONDS = 45.0
_SHORTEST_BUILD_MINUTES = 1.0

Result = TypeVar("Result")
Steps = Generator[Any, None, Result]


class Worker(Protocol):
    def features(self, run: Run) -> Steps[PreparedFeatures]:
        """Brings the run's features to this machine."""


Job = Callable[[Worker], Steps[Any]]


@dataclass(frozen=True)
class Report:
    """A member without its weights and Adam's state. Those are in the checkpoint, if one is due."""

    position: int  # in the pack
    member: Member
    checkpoint: Checkpoint | None = None


@dataclass(frozen=True, eq=False)
class Train:
    names: list[str]
    members: list[Member]  # as before their first step
    checkpoints: list[Checkpoint | None]
    until: int | None
    limits: Limits
    ends_at_checkpoint: bool = False

    def __call__(self, worker: Worker) -> Steps[list[Report]]:
        prepared = yield from worker.features(self.members[0].run)
        members = list(map(restore_member, self.members, self.checkpoints))
        self.checkpoints.clear()  # so that the object store may spill them
        told = [(0, False)] * len(members)

        def reports(with_state: bool) -> list[Report]:
            found = []
            for position, member in enumerate(members):
                is_due = with_state and not member.done
                if is_due or told[position] != (member.epoch, member.done):
                    told[position] = member.epoch, member.done
                    found.append(Report(position, without_state(member), save_member(member) if is_due else None))
            return found

        with Watchdog(self.limits) as watchdog:
            pack = Pack(members, prepared, watchdog.start_building)
            reported = saved = time.monotonic()
            for _ in pack.steps(self.until):
                watchdog.rest()
                now = time.monotonic()
                is_due = now - saved > CHECKPOINT_SECONDS
                if self.limits.is_late() or (is_due and self.ends_at_checkpoint):
                    break
                if is_due:
                    pack.hold_state()
                    yield reports(with_state=True)
                    reported = saved = time.monotonic()
                elif now - reported > REPORT_SECONDS:
                    yield reports(with_state=False)
                    reported = time.monotonic()
                watchdog.start_step()
        pack.hold_state()
        return reports(with_state=True)


def without_state(member: Member) -> Member:
    light = copy.copy(member)
    light.history, light.weights, light.moments = list(member.history), None, None
    if not member.done:
        light.best = light.val_probs = None
    return light


class Size(NamedTuple):
    parameters: int | None = None  # those that train; None if the model cannot be built
    joins_gpu_stack: bool = False


@dataclass(frozen=True, eq=False)
class Count:
    """Each run's size. It allocates no large model, and spares the driver a user's code."""

    runs: list[Run]
    limits: Limits

    def __call__(self, worker: Worker) -> Steps[list[Size]]:
        sizes: list[Size] = []
        # A whole round waits for this job, so a model that hangs holds it up once, and for part of a time budget.
        patience = min(self.limits.stall_minutes, max(self.limits.step_minutes, _SHORTEST_BUILD_MINUTES))
        for run in self.runs:
            feed = Feed((yield from worker.features(run)), run)
            try:
                with Watchdog(replace(self.limits, stall_minutes=patience)) as watchdog:
                    watchdog.start_building()
                    sizes.append(_size(run, feed))
            except Stalled:
                return sizes + [Size()] * (len(self.runs) - len(sizes))
            except Exception:  # training meets the same fault, and records it as the run's
                sizes.append(Size())
            yield None
        return sizes


def _size(run: Run, feed: Feed) -> Size:
    with torch.device("meta"):
        model = run.recipe.build(replace(feed.shapes, word_vectors=None), run.seed)
    parameters = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    if feed.device.type == "cpu" or feed.has_sequences or 2 * parameters > GPU_STACK_PARAMETERS:
        return Size(parameters)
    build = partial(run.recipe.build, feed.shapes)
    return Size(parameters, stacking_key(build(run.seed), build, feed.shapes) is not None)


@dataclass(frozen=True, eq=False)
class Score:
    """A split's probabilities, and the fused features of some of its posts.

    Those of the test posts are averaged over a fit's folds. Those of the validation posts follow fold after fold.
    """

    fit: str
    folds: list[tuple[Run, Trained]]
    split: str = "test"

    def __call__(self, worker: Worker) -> Steps[tuple[np.ndarray, np.ndarray]]:
        by_fold = []
        for run, trained in self.folds:
            feed = Feed((yield from worker.features(run)), run)
            model = trained.model(run.recipe, feed.device)
            posts = feed.dataset.test() if self.split == "test" else feed.dataset.validation(run.fold)
            chunks = feed.scoring_chunks(posts)
            order = np.concatenate(chunks).argsort()
            outputs = []
            for chunk in chunks:
                outputs.append(predict(model, feed.batch(posts[chunk])))
                yield None
            by_fold.append([np.concatenate(part)[order] for part in zip(*outputs, strict=True)])
        fused = by_fold[0][1][:: fused_stride(len(posts))]
        probs = [own for own, _ in by_fold]
        joined = np.mean(probs, axis=0) if self.split == "test" else np.concatenate(probs)
        return joined, fused.clip(-6e4, 6e4).astype(np.float16)


@dataclass(frozen=True, eq=False)
class Extract:
    extraction: Extraction

    def __call__(self, worker: Worker) -> Steps[list[list[np.ndarray]]]:
        yield None
        return self.extraction()
