"""Workers as Ray Tune trials. Jobs reach them through a Ray queue, and their results come back through Tune."""

import logging
import math
import os
import pickle
import queue
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import ray
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fusion_models.features.store import store_folder
from fusion_models.training.dataset import Dataset
from search.command import StudyFailure
from search.execution.gpu_sharing import Workload
from search.execution.jobs import Extract, Job
from search.execution.ray.messages import Payload, Ticket
from search.execution.ray.nodes import cores_per_gpu, describe_wait, room_for_workers
from search.execution.ray.tuner import TunerThread
from search.execution.workers import CPU_PACK_PARAMETERS, Event, Lost
from search.space.schema import MOST_WORKERS, Search

_MOST_FAILED_STARTS = 8
_GPU_PACK_PARAMETERS = 20_000_000  # until a worker has reported its memory
_AUTOSCALED_WORKERS = 64
# After this long without work a spare worker ends, so that the autoscaler can release its node.
_IDLE_SECONDS = 120
# A worker's own watchdog gets this long to report a stall, which spares the worker and the rest of its pack.
_STALL_REPORT_SECONDS = 20
_ENCODING_SECONDS = 3600  # a shard is encoded in one step, which may begin with a download
_UNCLAIMED_SECONDS = 5
_POLL_SECONDS = 0.5
_FIRST_NOTICE_SECONDS, _NEXT_NOTICE_SECONDS = 60, 600  # that there is no worker

logger = logging.getLogger(__name__)


@dataclass
class _WorkerState:
    heard: float
    worked: float
    job: int | None = None


def _hub_settings() -> dict[str, str]:
    """What this machine downloads encoders with, `hf auth login` included."""
    from huggingface_hub import get_token

    settings = {"HF_TOKEN": get_token(), "HF_ENDPOINT": os.environ.get("HF_ENDPOINT")}
    return {name: value for name, value in settings.items() if value}


class TuneWorkers:
    def __init__(
        self,
        search: Search,
        uses_gpu: bool,
        is_remote: bool,
        environment: dict[str, str],
        scratch: str,
        warn: Callable[[str], None],
    ) -> None:
        self.search, self.uses_gpu, self.is_remote = search, uses_gpu, is_remote
        self._environment, self._scratch, self._warn = environment, scratch, warn
        self._hub_settings = ray.put(_hub_settings()) if is_remote else None
        self._dataset: Any = None
        self._jobs: dict[int, Job] = {}
        self._queued: dict[int, float] = {}  # jobs that no worker has claimed -> since when
        self._numbers, self._failed_starts = count(), 0
        self._clock, self._polled, self._checked = 0.0, time.monotonic(), 0.0
        self._staffed, self._notice_after = 0.0, _FIRST_NOTICE_SECONDS
        self._prepare(per_gpu=int(uses_gpu))
        # Not asked later: how many nodes have come by the end of encoding depends on timing.
        self._gpus, self._cores_per_gpu = self._available, cores_per_gpu()
        if not uses_gpu:  # else on first use, when it is known how the GPUs are divided
            self._tuner.start()

    def _prepare(self, per_gpu: int) -> None:
        self.per_gpu, self.is_ready = per_gpu, False
        self._available, most = self._cluster_size(), self.search.workers
        self.most = most or _AUTOSCALED_WORKERS if self.is_remote else min(most or self._available, self._available)
        self.pack_parameters = _GPU_PACK_PARAMETERS if per_gpu else CPU_PACK_PARAMETERS
        self._workers: dict[str, _WorkerState] = {}
        node = ray.get_runtime_context().get_node_id()
        here = NodeAffinitySchedulingStrategy(node, soft=False)
        self._queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
        share = math.floor(1000 / per_gpu) / 1000 if per_gpu else 0
        config = {"queue": self._queue, "environment": self._environment, "gpu_share": share}
        config |= {"driver_node": node, "store": str(store_folder())}
        self._tuner = TunerThread(config, {"cpu": 1, "gpu": share}, self.most, self._scratch)
        self.request(0)

    def _cluster_size(self) -> int:
        return max(1, room_for_workers(self.per_gpu))

    def divide_gpus(self, workload: Workload) -> None:
        if not self.uses_gpu:
            return
        workload = replace(workload, runs_at_once=min(workload.runs_at_once, self.search.workers or MOST_WORKERS))
        per_gpu = self.search.workers_per_gpu or workload.workers_per_gpu(self._gpus, self._cores_per_gpu)
        logger.info("Workers on each GPU: %d", per_gpu)
        if per_gpu != self.per_gpu:
            self.close()
            self._prepare(per_gpu)

    @property
    def count(self) -> int:
        return min(self.most, self._available)

    @property
    def has_room(self) -> bool:
        # One job more than there are idle workers, so that none waits for the driver.
        return len(self._queued) <= sum(state.job is None for state in self._workers.values())

    def share(self, dataset: Dataset) -> None:
        self._dataset = ray.put(pickle.dumps(dataset))

    def request(self, count: int) -> bool:
        # Two start at once, so that their imports overlap with the driver's preparations.
        self._tuner.wanted = min(self.most, max(count, 2))
        return self._tuner.wanted > self.count

    def submit(self, job: Job) -> None:
        number = next(self._numbers)
        self._jobs[number], self._queued[number] = job, self._clock
        # Not `put`, which would wait for the queue's process to start.
        actor: Any = self._queue.actor
        actor.put_nowait.remote(Ticket(number, ray.put(Payload(job)), self._dataset, self._hub_settings))

    def cancel(self, job: Job) -> None:
        (number,) = (number for number, other in self._jobs.items() if other is job)
        del self._jobs[number]
        self._queued.pop(number, None)
        for worker in [worker for worker, state in self._workers.items() if state.job == number]:
            self._replace(worker)

    def events(self, wait: bool) -> list[Event]:
        if self._tuner.ident is None:
            self._tuner.start()
        if not self._tuner.is_alive():
            raise StudyFailure(f"Ray stopped answering; launch again to go on. {self._tuner.failure or ''}".strip())
        results = []
        try:
            results.append(self._tuner.results.get(wait, _POLL_SECONDS))
            while True:
                results.append(self._tuner.results.get_nowait())
        except queue.Empty:
            pass
        # The time for which this process was suspended or busy is no worker's silence.
        now = time.monotonic()
        self._clock, self._polled = self._clock + min(now - self._polled, 4 * _POLL_SECONDS), now
        try:
            events = [event for worker, result in results for event in self._hear(worker, result)]
            return events + list(self._check_workers())
        except ray.exceptions.RayError as error:
            raise StudyFailure(f"Ray stopped answering; launch again to go on. {error}") from error

    def _hear(self, worker: str, result: dict[str, Any]) -> Iterator[Event]:
        # Taken even from a worker that was given up, or it would stay in the object store.
        status, value = result["status"], result["payload"].take() if "payload" in result else None
        if status == "ready":
            self._workers[worker] = _WorkerState(self._clock, self._clock)
            capacity = result["pack_parameters"]
            self.pack_parameters = min(self.pack_parameters, capacity) if self.is_ready else capacity
            self.is_ready, self._failed_starts, self._available = True, 0, self._cluster_size()
        elif status == "unusable":
            shared = " If it admits only one process, set search.workers_per_gpu: 1." if self.per_gpu > 1 else ""
            raise StudyFailure(
                f"{result['cause']}. docs/gpu.md names the drivers and cards that work; search.device: cpu trains "
                f"without them.{shared}"
            )
        elif status == "left":
            self._workers.pop(worker, None)
        elif status == "died":
            yield from self._lose(worker, Lost("death", f"its worker died: {result['cause']}", result["traceback"]))
        elif state := self._workers.get(worker):  # else it was given up for lost
            state.heard = self._clock
            if status == "idle":
                self._hear_idle(worker, state)
                return
            number, state.worked = result["job"], self._clock
            state.job = None if status == "ended" else number
            self._queued.pop(number, None)
            if isinstance(value, Exception):
                raise value
            if number in self._jobs and status == "ended":
                yield Event(self._jobs.pop(number), value, True)
            elif number in self._jobs and value is not None:
                yield Event(self._jobs[number], value, False)

    def _hear_idle(self, worker: str, state: _WorkerState) -> None:
        # The queue is empty, so a job that is still unclaimed went to a worker that died or froze as it asked.
        for number in [number for number, since in self._queued.items() if self._clock - since > _UNCLAIMED_SECONDS]:
            del self._queued[number]
            self.submit(self._jobs.pop(number))
        staying = self._workers.keys() - self._tuner.dismissed
        if self._clock - state.worked > _IDLE_SECONDS and len(staying) > self._tuner.wanted:
            self._tuner.dismissed.add(worker)

    def _lose(self, worker: str, lost: Lost) -> Iterator[Event]:
        state = self._workers.pop(worker, None)
        logger.warning("Worker %s is gone: %s", worker, lost.reason)
        if state is None and worker not in self._tuner.dismissed:
            self._failed_starts += 1
            if self._failed_starts > _MOST_FAILED_STARTS + self.count:
                raise StudyFailure(f"workers keep failing before they take any work; {lost.reason}")
        elif state and state.job is not None and state.job in self._jobs:
            yield Event(self._jobs.pop(state.job), lost, True)

    def _replace(self, worker: str) -> None:
        self._workers.pop(worker, None)
        self._tuner.dismissed.add(worker)
        self._tuner.kill(worker)

    def _check_workers(self) -> Iterator[Event]:
        if self._clock - self._checked < 1:
            return
        self._checked = self._clock
        self._notice_lack_of_workers()
        patience = 60 * self.search.stall_minutes + _STALL_REPORT_SECONDS
        for worker, state in list(self._workers.items()):
            encodes = state.job is not None and isinstance(self._jobs.get(state.job), Extract)
            if self._clock - state.heard > (max(patience, _ENCODING_SECONDS) if encodes else patience):
                reason = f"its worker gave no answer in {patience:g} seconds; see search.stall_minutes"
                yield from self._lose(worker, Lost("silence", reason))
                self._replace(worker)

    def _notice_lack_of_workers(self) -> None:
        waited = self._clock - self._staffed
        if self._workers:
            self._staffed, self._notice_after = self._clock, _FIRST_NOTICE_SECONDS
        elif waited > self._notice_after:
            self._notice_after += _NEXT_NOTICE_SECONDS
            notice = (
                f"Waiting for a worker, {waited / 60:.0f} min so far. {describe_wait(self.uses_gpu, self.is_remote)}"
            )
            logger.warning(notice)
            self._warn(notice)

    def close(self) -> None:
        self._tuner.closing = True
        if self._tuner.is_alive():
            self._tuner.join(timeout=30)
