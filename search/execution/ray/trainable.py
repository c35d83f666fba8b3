"""A Tune trial is a worker on one core or GPU. Each of its iterations takes a job, or a few seconds' steps of one."""

import gc
import os
import pickle
import platform
import time
import traceback
from contextlib import ExitStack
from typing import Any

import ray
import torch
from filelock import FileLock, Timeout
from ray import tune
from ray.util.queue import Empty
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fusion_models.allocator import keep_freed_memory
from fusion_models.devices import CPU, exact_gpu, gpu_fault
from fusion_models.errors import InputError
from fusion_models.features.extractor import encoders_on, release_encoders
from fusion_models.features.store import store_folder
from fusion_models.files import replacing
from fusion_models.training.feed import PreparedFeatures
from fusion_models.training.recipe import Run
from search.command import StudyFailure
from search.execution.jobs import REPORT_SECONDS, Extract, Job, Steps, Train
from search.execution.ray.messages import Payload, Ticket
from search.execution.ray.shards import CHUNK_BYTES, read_chunk
from search.execution.workers import attempt, is_fatal_to_worker, pack_parameters_on

_WAIT_SECONDS = 2.0
_ENCODER_IDLE_SECONDS = 30


def _scores(job: Any, reports: Any) -> dict[str, Any]:
    """Each trial of a pack, with the validation scores of its best epoch so far."""
    if not isinstance(job, Train):
        return {}
    members = {job.names[report.position]: report.member for report in reports} if isinstance(reports, list) else {}
    scored = {name: {"epochs": member.epoch} | member.metrics for name, member in members.items() if member.history}
    return {"trials": job.names, "scores": scored}


class PackTrainer(tune.Trainable):
    """A result's `status` is ready, unusable, idle, took, working or ended. `payload` is a report or result."""

    _running: tuple[Ticket, Steps[Any]] | None = None
    _job: Job | None = None
    _prepared: PreparedFeatures | None = None
    _dataset: Any = None
    _encoding: ExitStack | None = None
    _worked = 0.0

    def setup(self, config: dict[str, Any]) -> None:
        os.environ.update(config["environment"])
        keep_freed_memory(of_any_size=True)
        gc.freeze()  # else the collector keeps walking through everything that was imported
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # Adam's moments for unused inputs decay into the slow range
        self.queue, self.gpu_share = config["queue"], config["gpu_share"]
        self._for_life = ExitStack()
        self._for_life.enter_context(encoders_on(CPU))  # fine-tuning loads a whole encoder to take its top

    def step(self) -> dict[str, Any]:
        if self.iteration == 0:
            return self._greet()
        return self._take() if self._running is None else self._work(*self._running)

    def _greet(self) -> dict[str, Any]:
        if self.gpu_share and (fault := gpu_fault()):
            gpu, node = ray.get_gpu_ids()[0], f"{platform.node()} ({ray.util.get_node_ip_address()})"
            cause = f"torch cannot use GPU {gpu} of the node {node}: {fault}"
            if "out of memory" in fault:  # it may pass, so another worker tries
                raise RuntimeError(cause)
            return {"status": "unusable", "cause": cause}
        self.device = exact_gpu() if self.gpu_share else CPU
        return {"status": "ready", "pack_parameters": pack_parameters_on(self.device, self.gpu_share)}

    def _set_encoding(self, encodes: bool) -> None:
        if encodes and self._encoding is None:
            self._encoding = ExitStack()
            self._encoding.callback(release_encoders)
            self._encoding.enter_context(encoders_on(self.device))
        elif not encodes and self._encoding is not None:
            self._encoding.close()
            self._encoding = None

    def _take(self) -> dict[str, Any]:
        """It returns before the job is fetched, so that the driver knows what this worker holds if it dies."""
        try:
            ticket = self.queue.get(timeout=_WAIT_SECONDS)
        except Empty:
            if time.monotonic() - self._worked > _ENCODER_IDLE_SECONDS:
                self._set_encoding(False)
            return {"status": "idle"}
        self._running = ticket, attempt(lambda worker: self._run(ticket), self)
        return {"status": "took", "job": ticket.number}

    def _run(self, ticket: Ticket) -> Steps[Any]:
        if ticket.hub_settings is not None:  # before the hub's client is imported, which is when it reads them
            os.environ.update(ray.get(ticket.hub_settings))
        self._job = job = ray.get(ticket.job).take()
        self._set_encoding(isinstance(job, Extract))
        return (yield from job(self))

    def _work(self, ticket: Ticket, steps: Steps[Any]) -> dict[str, Any]:
        began, status, value = time.monotonic(), "ended", None
        try:
            while value is None and time.monotonic() - began < REPORT_SECONDS:
                value = next(steps)
            status = "working"
        except StopIteration as end:
            value = end.value
        except InputError as error:
            value = error
        except Exception as error:
            value = StudyFailure(f"on {platform.node()}: {type(error).__name__}: {error}")
            value.add_note(traceback.format_exc())
        scores = _scores(self._job, value)
        if status == "ended":
            self._running, self._job, self._worked = None, None, time.monotonic()
            if 0 < self.gpu_share < 1 and not is_fatal_to_worker(value):
                torch.cuda.empty_cache()  # for the other workers on this GPU
        # Ray returns a large result through the object store, with the driver as its owner, so it outlives us.
        result = {"status": status, "job": ticket.number, "payload": Payload(value)}
        return result | {"is_spent": is_fatal_to_worker(value)} | scores

    def features(self, run: Run) -> Steps[PreparedFeatures]:
        assert self._running is not None
        shared = self._running[0].dataset
        if self._prepared is None or self._dataset != shared:
            self._dataset, dataset = shared, pickle.loads(ray.get(shared))
            self._prepared = self._prepared or PreparedFeatures(dataset, self.device, self.gpu_share)
            self._prepared.use(dataset)
        for spec in run.recipe.specs.values():
            for name, size in self._prepared.dataset.tables[spec].shards.items():
                yield from self._fetch(name, size)
        return self._prepared

    def _fetch(self, name: str, size: int) -> Steps[None]:
        """Copies a shard into this node's cache, once for all its workers."""
        path = store_folder() / name

        def is_here() -> bool:
            return path.exists() and path.stat().st_size == size

        while not is_here():
            try:
                with FileLock(path.parent / ".lock", timeout=_WAIT_SECONDS):
                    if not is_here():
                        yield from self._copy(name, size)
            except Timeout:
                yield None

    def _copy(self, name: str, size: int) -> Steps[None]:
        on_driver = NodeAffinitySchedulingStrategy(self.config["driver_node"], soft=False)
        read = ray.remote(read_chunk).options(num_cpus=0, scheduling_strategy=on_driver)
        with replacing(store_folder() / name) as scratch, scratch.open("wb") as file:
            for offset in range(0, size, CHUNK_BYTES):
                file.write(ray.get(read.remote(self.config["store"], name, offset)))
                yield None
            if file.tell() != size:
                raise OSError(f"the feature shard {name} changed during the study; launch again to repair it")
