"""What a study asks of its workers, and the simplest kind: this process."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol, TypeVar

import torch

from fusion_models.training.dataset import Dataset
from fusion_models.training.feed import Pantry
from fusion_models.training.pack import is_out_of_memory
from fusion_models.training.recipe import Run
from search.command import StudyFailure
from search.execution.jobs import Desk, Job

MOST_ATTEMPTS = 3
# On a CPU a larger pack is no faster, and more is lost when it dies.
CPU_PACK_PARAMETERS = 4_000_000
# Those four copies take 16 bytes a parameter; the rest is room for features and activations.
_GPU_BYTES_PER_PARAMETER = 128

AnyJob = TypeVar("AnyJob", bound=Job)


@dataclass(frozen=True)
class Lost:
    """A job's result when it ran out of memory or its worker died; it may work if tried again."""

    reason: str
    out_of_memory: bool = False


class Workers(Protocol):
    is_remote: bool

    @property
    def count(self) -> int:
        """How many packs can train at once."""

    @property
    def pack_parameters(self) -> int:
        """How many parameters a pack should hold at most."""

    def share(self, dataset: Dataset) -> None: ...

    def submit(self, job: Job) -> None: ...

    def next_result(self, on_epochs: Callable[[int], None]) -> tuple[Any, Any]:
        """Waits for any submitted job. Returns it and its result."""


def pack_parameters_on(device: torch.device) -> int:
    return (
        CPU_PACK_PARAMETERS if device.type == "cpu" else torch.cuda.mem_get_info(device)[0] // _GPU_BYTES_PER_PARAMETER
    )


def attempt(job: Job, desk: Desk) -> Any:
    try:
        return job(desk)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return Lost(f"out of memory: {str(error).partition('.')[0]}", out_of_memory=True)


def run_all(workers: Workers, jobs: Iterable[AnyJob]) -> Iterator[tuple[AnyJob, Any]]:
    """Each job with its result, as they finish. Only a few are held at a time, since jobs can be large."""
    waiting = iter(jobs)
    attempts: dict[AnyJob, int] = {}
    while True:
        for job in islice(waiting, max(0, 4 * workers.count - len(attempts))):
            attempts[job] = 1
            workers.submit(job)
        if not attempts:
            return
        job, result = workers.next_result(lambda epochs: None)
        if not isinstance(result, Lost):
            del attempts[job]
            yield job, result
        elif attempts[job] == MOST_ATTEMPTS:
            raise StudyFailure(f"a job was lost {MOST_ATTEMPTS} times: {result.reason}")
        else:
            attempts[job] += 1
            workers.submit(job)


class InProcess:
    is_remote = False
    count = 1

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.pack_parameters = pack_parameters_on(device)
        self.queue: deque[Job] = deque()

    def share(self, dataset: Dataset) -> None:
        self._pantry = Pantry(dataset, self.device)

    def submit(self, job: Job) -> None:
        self.queue.append(job)

    def next_result(self, on_epochs: Callable[[int], None]) -> tuple[Any, Any]:
        job, self._on_epochs = self.queue.popleft(), on_epochs
        # A copy, as on a real worker: a job that is tried again must not start half trained.
        return job, attempt(pickle.loads(pickle.dumps(job)), self)

    def pantry(self, run: Run) -> Pantry:
        return self._pantry

    def report_epochs(self, count: int) -> None:
        self._on_epochs(count)
