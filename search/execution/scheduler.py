"""Trains runs in packs, keeps their checkpoints, and sees each one through lost workers and full devices."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fusion_models.training.checkpoint import Checkpoint, restore_member
from fusion_models.training.member import Member
from fusion_models.training.recipe import Recipe
from search.execution.dispatcher import AT_ONCE, MOST_ATTEMPTS, Dispatcher, Priority, Work
from search.execution.jobs import Count, Report, Size, Train, without_state
from search.execution.packing import make_gpu_stacks, make_packs, shape_key
from search.execution.watchdog import Limits
from search.execution.workers import Lost, Workers


@dataclass(eq=False)
class Training:
    """A run as the driver knows it. Its weights and Adam's state stay on disk, so that many runs can wait."""

    name: str
    start: Member  # before its first step
    checkpoint: Path
    member: Member = field(init=False)  # as last reported
    saved_at: tuple[int, int] = (0, 0)  # the epoch and step of its checkpoint

    def __post_init__(self) -> None:
        self.member = copy(self.start)

    def load(self) -> Checkpoint | None:
        return np.fromfile(self.checkpoint, np.uint8) if self.checkpoint.exists() else None

    def recall(self) -> None:
        """What it reached in an earlier launch, which the driver otherwise hears from the worker that goes on."""
        if not self.member.epoch and not self.member.done:
            self.member = without_state(restore_member(self.start, self.load()))

    def save(self, state: Checkpoint) -> None:
        # Not synced, since most live for seconds. One that a power cut damages fails its checksum.
        scratch = self.checkpoint.with_suffix(".part")
        scratch.parent.mkdir(parents=True, exist_ok=True)
        scratch.write_bytes(state.data)
        scratch.replace(self.checkpoint)


@dataclass(frozen=True)
class Goal:
    until: int | None
    priority: Priority
    limits: Limits
    on_epochs: Callable[[Training, int], None]
    on_stop: Callable[[Training], None]  # it is done, at epoch `until` or out of time


class Scheduler:
    def __init__(self, workers: Workers) -> None:
        self.workers, self.dispatcher = workers, Dispatcher(workers)
        self._sizes: dict[str, Size] = {}

    def train(self, runs: Sequence[Training], goal: Goal) -> None:
        """The packs follow from these runs and the number of workers, never from timing: rounding depends on them."""
        shapes = {shape_key(run.start.run.recipe): run.start.run for run in runs}
        unknown = {key: run for key, run in shapes.items() if key not in self._sizes}
        if len(runs) == 1:
            self._submit(list(runs), goal, 1)
        elif unknown:

            def on_sizes(sizes: Any) -> None:
                sizes = [Size()] * len(unknown) if isinstance(sizes, Lost) else sizes
                self._sizes |= dict(zip(unknown, sizes, strict=True))
                self.train(runs, goal)

            job = Count(list(unknown.values()), goal.limits)
            width = len(shapes if self.workers.uses_gpu else runs)
            self.dispatcher.submit(Work(lambda: job, on_sizes, limits=goal.limits, width=width), AT_ONCE)
        else:
            by_member = {run.start: run for run in runs}
            for pack in self._packs(list(by_member)):
                self._submit([by_member[member] for member in pack], goal, 1)

    def _packs(self, members: list[Member]) -> list[list[Member]]:
        limit, others = self.workers.pack_parameters, [each for each in members if not self._joins_gpu_stack(each)]
        packs = make_packs(others, self._size, self.workers.count, limit) if others else []
        return packs + make_gpu_stacks(list(filter(self._joins_gpu_stack, members)), self._size, limit)

    def _joins_gpu_stack(self, member: Member) -> bool:
        return not member.repeatable and self._sizes.get(shape_key(member.run.recipe), Size()).joins_gpu_stack

    def _size(self, recipe: Recipe) -> int:
        """A model that could not be counted may be of any size, and gets a good part of a pack."""
        return self._sizes[shape_key(recipe)].parameters or self.workers.pack_parameters // 4

    def _submit(self, pack: list[Training], goal: Goal, attempt: int, may_come_back: bool = True) -> None:
        unfinished, cut_for, saved_at = dict(enumerate(pack)), self.workers.count, [run.saved_at for run in pack]
        width = 1 if self._joins_gpu_stack(pack[0].start) else len(pack)

        def make_job() -> Train:
            # While nodes are on their way, a pack comes back to be cut for them.
            can_split = width > 1 and not pack[0].start.repeatable
            names, members, states = zip(*((run.name, run.start, run.load()) for run in pack), strict=True)
            comes_back = may_come_back and can_split and self.dispatcher.expects_more_workers
            return Train(list(names), list(members), list(states), goal.until, goal.limits, comes_back)

        def on_report(reports: list[Report]) -> None:
            for report in reports:
                run = pack[report.position]
                if report.checkpoint is not None:
                    run.save(report.checkpoint)
                    run.saved_at = report.member.epoch, report.member.step
                epochs = report.member.epoch - run.member.epoch
                if epochs >= 0 or report.member.done:  # else it is making up for a lost worker
                    run.member = report.member
                    goal.on_epochs(run, epochs)
                if report.member.done:
                    goal.on_stop(unfinished.pop(report.position))

        def on_result(result: list[Report] | Lost) -> None:
            if not isinstance(result, Lost):
                on_report(result)
            rest, has_advanced = list(unfinished.values()), saved_at != [run.saved_at for run in pack]
            if not rest or goal.limits.is_late() or (not isinstance(result, Lost) and _all_paused(rest, goal.until)):
                for run in rest:
                    goal.on_stop(run)
            elif isinstance(result, Lost):
                # A long run outlives any number of nodes, if it gets further on each.
                self._retry(rest, goal, 1 if has_advanced and result.cause == "death" else attempt, result)
            elif self.workers.count > cut_for:
                self.train(rest, goal)
            else:
                # A checkpoint holds no part of a validation, so a long one would else start over for ever.
                self._submit(rest, goal, 1, may_come_back=has_advanced)

        self.dispatcher.submit(Work(make_job, on_result, on_report, goal.limits, width), goal.priority)

    def _retry(self, pack: list[Training], goal: Goal, attempt: int, lost: Lost) -> None:
        """From the last checkpoints."""
        is_too_large = lost.cause == "memory" and not self.workers.uses_gpu  # another process may have filled a GPU
        if len(pack) > 1 and lost.cause in ("silence", "stack"):
            # Halving would find the member at fault too, but might wait for a stall at each level.
            for run in pack:
                self._submit([run], goal, attempt + (lost.cause == "silence"))
        elif len(pack) > 1 and (lost.cause == "memory" or attempt > 1):
            # Too large, or one member kills its worker: halving finds out which.
            for half in (pack[: len(pack) // 2], pack[len(pack) // 2 :]):
                self._submit(half, goal, attempt)
        elif is_too_large or attempt >= (2 if lost.cause == "silence" else MOST_ATTEMPTS):
            pack[0].member.fail(lost.reason, lost.traceback, retryable=True)
            goal.on_stop(pack[0])
        else:
            self._submit(pack, goal, attempt + 1)


def _all_paused(runs: list[Training], until: int | None) -> bool:
    return all(until is not None and run.member.epoch >= until for run in runs)
