"""The real search, scheduler and ledger, on workers that only pretend to train and on a simulated clock."""

import heapq
import json
import random
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusion_models.training.dataset import Dataset
from fusion_models.training.member import Member
from search.console.terminal import Terminal
from search.execution.dispatcher import Dispatcher
from search.execution.gpu_sharing import Workload
from search.execution.jobs import CHECKPOINT_SECONDS, REPORT_SECONDS, Count, Job, Report, Size, Train
from search.execution.workers import CPU_PACK_PARAMETERS, Event
from search.records.folder import StudyFolder
from search.records.ledger import SEARCH, Entry
from search.space.document import read_document
from search.study.context import Context
from search.study.features import StudyFeatures
from search.study.manifest import write_manifest
from search.study.plan import make_plan
from search.study.searching import Searcher
from search.study.trainer import Trainer

Params = dict[str, Any]
_HANDOVER_SECONDS = 0.05


@dataclass(frozen=True)
class PretendModel:
    score: Callable[[Params, int], float]  # its validation F1 after this many epochs
    parameters: Callable[[Params], int] = lambda params: 200_000
    seconds_per_parameter: float = 5e-6  # of an epoch
    bytes_per_parameter: int = 0  # of a checkpoint
    jitter: float = 0.0  # each pack is slower by up to this share, at random


class SimulatedWorkers:
    is_remote, uses_gpu, is_ready, pack_parameters = False, False, True, CPU_PACK_PARAMETERS

    def __init__(self, workers: int, model: PretendModel) -> None:
        self.count, self.model = workers, model
        self.now = self.busy_seconds = 0.0
        self._busy, self._order, self._dice = 0, count(), random.Random(workers)
        self._coming: list[tuple[float, int, Event]] = []

    @property
    def has_room(self) -> bool:
        return self._busy < self.count

    def share(self, dataset: Dataset) -> None:
        """No data is read."""

    def divide_gpus(self, workload: Workload) -> None:
        """There are none."""

    def request(self, count: int) -> bool:
        return False

    def cancel(self, job: Job) -> None:
        raise NotImplementedError("search.minutes follows the real clock")

    def submit(self, job: Job) -> None:
        self._busy += 1
        if isinstance(job, Count):
            sizes = [Size(self.model.parameters(run.recipe.params)) for run in job.runs]
            timeline: list[tuple[float, Any]] = [(0.0, sizes)]
        else:
            assert isinstance(job, Train)
            timeline = list(self._train(job))
        self.busy_seconds += timeline[-1][0]
        for position, (seconds, value) in enumerate(timeline, start=1):
            event = Event(job, value, position == len(timeline))
            heapq.heappush(self._coming, (self.now + _HANDOVER_SECONDS + seconds, next(self._order), event))

    def events(self, wait: bool) -> list[Event]:
        if not wait:
            return []
        self.now, _, event = heapq.heappop(self._coming)
        self._busy -= event.is_last
        return [event]

    def _epoch(self, member: Member) -> None:
        score = self.model.score(member.run.recipe.params, member.epoch + 1)
        member.parameters = self.model.parameters(member.run.recipe.params)
        member.record({"train_loss": 0.5, "val_loss": 1 - score, "val_accuracy": score, "val_f1_macro": score})

    def _train(self, job: Train) -> Iterator[tuple[float, list[Report]]]:
        for member, checkpoint in zip(members := list(map(copy, job.members)), job.checkpoints, strict=True):
            member.history = []
            for _ in range(0 if checkpoint is None else int.from_bytes(checkpoint[:2])):
                self._epoch(member)
        unreported = dict(enumerate(members))

        def reports(with_state: bool) -> list[Report]:
            found = []
            for position, member in list(unreported.items()):
                content = member.epoch.to_bytes(2) + bytes(self.model.bytes_per_parameter * member.parameters)
                state = np.frombuffer(content, np.uint8)
                found.append(Report(position, told := copy(member), state if with_state and not member.done else None))
                told.history = list(member.history)
                if member.done:
                    del unreported[position]
            return found

        seconds = reported = saved = 0.0
        pace = self.model.seconds_per_parameter * (1 + self.model.jitter * self._dice.random())
        while due := [member for member in members if not member.done and member.epoch < (job.until or 10**9)]:
            if seconds - saved > CHECKPOINT_SECONDS:
                yield (saved := seconds), reports(with_state=True)
            elif seconds - reported > REPORT_SECONDS:
                yield (reported := seconds), reports(with_state=False)
            for member in due:
                self._epoch(member)
                seconds += pace * member.parameters
        yield seconds, reports(with_state=True)


class _NoFeatures(StudyFeatures):
    def ensure(self, specs: Iterable[Any], dispatcher: Dispatcher) -> None:
        """Nothing reads them."""


@dataclass(frozen=True)
class Simulated:
    trials: list[Entry]
    seconds: float
    busy: float  # the share of the workers' time


def write_posts(path: Path) -> str:
    labels = ["fake", "real"] * 50
    texts = [f"{label} word{number} other{number % 7}" for number, label in enumerate(labels)]
    splits = ["train"] * 60 + ["val"] * 20 + ["test"] * 20
    pd.DataFrame({"text": texts, "label": labels, "split": splits}).to_csv(path, index_label="id")
    return str(path)


def simulate_search(params: Params, search: Params, workers: int, model: PretendModel, out: Path) -> Simulated:
    """Of the `lstm` model's settings, since it needs no encoder. The same folder again goes on with the study."""
    out.mkdir(exist_ok=True)
    space = {"model": "lstm", "data": write_posts(out / "posts.csv"), "params": params, "search": search}
    plan = make_plan(read_document(json.loads(json.dumps(space)), None, []))
    folder, terminal, pool = StudyFolder(out), Terminal(quiet=True), SimulatedWorkers(workers, model)
    write_manifest(folder, plan)
    trainer = Trainer(folder, _NoFeatures(plan, terminal), pool)
    searcher = Searcher(
        Context(plan, folder, trainer, terminal), plan.full, plan.space.search, SEARCH, plan.trial_count
    )
    trainer.dispatcher.run(searcher.run("Searching"))
    return Simulated(folder.finished_trials(), pool.now, pool.busy_seconds / workers / max(pool.now, 1e-9))
