"""Which device encodes, how GPUs are divided and packed, and what a fault of the GPU does. None needs a GPU."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from gpu_stand_in import GPU, standing_in
from support import quick_study
from training_support import Bench

from fusion_models.config import ModelConfig
from fusion_models.devices import CPU, best_device
from fusion_models.errors import InputError
from fusion_models.features import image
from fusion_models.features.encoders import Pinned, pin
from fusion_models.features.extraction import extractor_for
from fusion_models.features.extractor import encoders_on, release_encoders
from fusion_models.features.image_encoders import image_encoder
from fusion_models.features.spec import feature_spec
from fusion_models.models.bpmf import BPMF
from search.api import run_space
from search.command import StudyFailure
from search.execution.coroutines import until
from search.execution.jobs import Train
from search.execution.scheduler import Goal, Scheduler, Training
from search.execution.watchdog import Limits
from search.execution.workers import InProcess
from search.space.document import read_document
from search.study.plan import make_plan
from search.study.workload import workload_of

ONE_TRIAL = {"model": "bpmf", "params": {"feature_dim": 8, "epochs": 1}, "search": {"trials": 1, "confirm_seeds": 0}}


@pytest.fixture
def untouchable_gpu(monkeypatch, workspace):
    """Torch reports a GPU, whose first use fails the test. Nothing is cached."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda._lazy_init", lambda: pytest.fail("the GPU was used"))
    monkeypatch.setenv("FUSION_SEARCH_CACHE", str(workspace / "cache"))
    release_encoders()


def test_device_cpu_keeps_the_encoders_off_the_gpu(tiny, untouchable_gpu):
    study = quick_study(ONE_TRIAL | tiny, **{"search.device": "cpu", "params.tune_layers": 1})
    assert list(study.trials["state"]) == ["COMPLETE"]


def test_a_dry_run_leaves_the_gpu_alone(tiny, untouchable_gpu, capsys):
    run_space(ONE_TRIAL | tiny, None, "study", ["search.device=cuda"], None, dry_run=True)
    assert "A launch would encode" in capsys.readouterr().out


def test_a_gpu_computes_in_full_float32(untouchable_gpu):
    torch.backends.cudnn.allow_tf32 = True
    assert best_device().type == "cuda"
    settings = torch.backends.cudnn.conv, torch.backends.cudnn.rnn, torch.backends.cuda.matmul
    assert [each.fp32_precision for each in settings] == ["ieee"] * 3
    assert not torch.backends.cudnn.allow_tf32


def test_a_gpu_needs_no_compiler(untouchable_gpu):
    def products_run_in_python():
        return "torch/_native" in torch._C._dispatch_dump("aten::bmm").partition("\nCUDA:")[2].partition("\n")[0]

    torch.backends.python_native.enable_dispatch_keys("CUDA")
    if not products_run_in_python():
        pytest.skip("this build of torch has no Triton kernels")
    best_device()
    assert not products_run_in_python()


def test_an_unusable_gpu_is_named_before_this_process_encodes_on_it(tiny, untouchable_gpu, monkeypatch):
    monkeypatch.setattr("search.execution.starting.gpu_fault", lambda: "no kernel image is available")
    with pytest.raises(InputError, match="torch cannot use this machine's GPU: no kernel image"):
        quick_study(ONE_TRIAL | tiny)


def test_a_features_key_holds_its_precision_and_float32_keeps_the_released_one():
    spec = feature_spec("image", ModelConfig(), {"image": Pinned("encoder", "1")})
    assert spec.key == "image-b39f4ee07fe4164c7b70"
    assert replace(spec, precision="bfloat16").key != spec.key


def test_images_are_decoded_in_threads_for_a_gpu_and_its_encoder_is_released(tiny, monkeypatch):
    spec = feature_spec("image", ModelConfig(), {"image": pin(tiny["encoders"]["image"], "image")})
    files = sorted(Path(tiny["data"]).parent.glob("*.png"))[:9]
    extractor = extractor_for([spec])
    in_turn = [[extractor([file])[0][0] for file in files]]
    monkeypatch.setattr(image, "default_device", lambda: GPU)
    monkeypatch.setitem(image._BATCH_PIXELS, GPU.type, 2 * extractor.encoder.side**2)
    monkeypatch.setattr(image, "_DECODED_AT_ONCE", 5)
    np.testing.assert_allclose(extractor(files), in_turn, atol=1e-5)
    with encoders_on(GPU):
        assert image_encoder.cache_info().currsize == 0
        with encoders_on(CPU):
            extractor_for([spec])
        assert image_encoder.cache_info().currsize == 0


@pytest.mark.parametrize(
    ("model", "params", "gpus", "cores", "expected"),
    [
        ("bpmf", {}, 1, 8, 4),
        ("bpmf", {}, 1, 2, 2),
        ("bpmf", {}, 8, 8, 2),
        ("bpmf", {}, 64, 8, 1),
        ("bpmf", {"feature_dim": 2048, "batch_size": 1024}, 1, 8, 1),
        ("bpmf", {"tune_layers": 1}, 1, 8, 1),
        ("pmfd", {}, 1, 8, 1),
    ],
)
def test_small_work_shares_a_gpu_and_large_work_does_not(model, params, gpus, cores, expected, tiny, workspace):
    space = tiny | {"model": model, "params": params | {"lr": {"low": 1e-4, "high": 1e-2}}}
    assert workload_of(make_plan(read_document(space, None, []))).workers_per_gpu(gpus, cores) == expected


class EightGpus(InProcess):
    count = 8

    def __init__(self):
        super().__init__(GPU)
        self.packs = []

    def submit(self, job):
        self.packs += [len(job.members)] if isinstance(job, Train) else []
        super().submit(job)


def packs_on_eight_gpus(bench, members):
    runs = [Training(str(number), member, Path(f"{number}.state")) for number, member in enumerate(members)]
    stopped = []
    with standing_in():
        scheduler = Scheduler(workers := EightGpus())
        workers.share(bench.plan.dataset)
        scheduler.train(runs, Goal(None, (0,), Limits(10), lambda run, epochs: None, stopped.append))
        scheduler.dispatcher.run(until(lambda: len(stopped) == len(runs)))
    assert [run.member.error for run in runs] == [None] * len(runs)
    return sorted(workers.packs)


def test_a_gpus_stacks_stay_whole_and_other_models_spread(tiny, workspace):
    stacks = Bench("bpmf", **tiny, epochs=1, batch_size=256)
    members = [stacks.member(feature_dim=8 if number < 12 else 16, lr=1e-3 * (1 + number)) for number in range(16)]
    assert packs_on_eight_gpus(stacks, members) == [4, 12]
    alone = Bench("lstm", **tiny, epochs=1, batch_size=256, lstm_hidden=4, embedding_dim=4)
    assert packs_on_eight_gpus(alone, [alone.member(lr=1e-3 * (1 + number)) for number in range(8)]) == [1] * 8


def test_a_gpu_fault_in_the_launching_process_fails_no_trial(tiny, workspace, monkeypatch):
    def fail(model, batch):
        raise torch.AcceleratorError("CUDA error: unspecified launch failure\nCUDA kernel errors might be ...")

    with monkeypatch.context() as broken, pytest.raises(StudyFailure, match="unspecified launch failure"):
        broken.setattr(BPMF, "forward", fail)
        broken.setattr("fusion_models.training.stackable._verdicts", {})
        quick_study(ONE_TRIAL | tiny)
    assert list(quick_study(ONE_TRIAL | tiny).trials["state"]) == ["COMPLETE"]
