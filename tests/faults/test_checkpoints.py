"""Training goes on from where it was stopped, at any step."""

import signal
import time
from pathlib import Path

import numpy as np
import pytest
from processes import Launch, launched, records
from support import quick_study, write_space
from training_support import Bench

from benchmarks.many_workers import SLEEPER
from benchmarks.simulation import write_posts
from fusion_models.training.checkpoint import restore_member, save_member
from fusion_models.training.member import Member
from fusion_models.training.pack import Pack
from search.records.folder import StudyFolder

pytestmark = pytest.mark.usefixtures("workspace")


@pytest.mark.parametrize("model", ["bpmf", "vqa", "trimoon"])
def test_a_pack_that_is_stopped_at_any_step_goes_on_to_the_last_bit(model, tiny):
    bench = Bench(model, **tiny, epochs=2, batch_size=64, dropout=0.3, schedule="cosine")

    def new_members():
        return [bench.member(), bench.member(lr=0.01), bench.member(lr=0.003, epochs=1), bench.member(seed=1)]

    bench.train(*(whole := new_members()))
    members = new_members()
    for steps in (1, 3, 2, 7, 5, 4):
        pack = Pack(members, bench.prepared)
        list(zip(range(steps), pack.steps(), strict=False))
        pack.hold_state()
        members = list(map(restore_member, new_members(), map(save_member, members)))
    bench.train(*members)
    for member, expected in zip(members, whole, strict=True):
        assert member.history == expected.history
        assert member.best.to_bytes() == expected.best.to_bytes()


def test_a_damaged_checkpoint_starts_the_run_over(tiny):
    bench = Bench("bpmf", **tiny)
    bench.train(member := bench.member(), until=1)
    state = save_member(member).tobytes()
    assert restore_member(bench.member(), np.frombuffer(state, np.uint8)).epoch == 1
    for damaged in (b"", state[:-9], state[:5000] + bytes(64) + state[5064:], bytes(len(state))):
        assert restore_member(bench.member(), np.frombuffer(damaged, np.uint8)).epoch == 0


def sleeping_space(params, **search):
    params = {"patience": None, "batch_size": 6} | params  # ten steps an epoch
    search = {"sampler": "grid", "confirm_seeds": 0, "objective": "val_loss"} | search
    return {"model": SLEEPER, "data": write_posts(Path("posts.csv").absolute()), "params": params, "search": search}


def test_a_trial_is_recorded_before_its_pack_ends():
    quick_study(sleeping_space({"epochs": 12, "patience": [1, 20], "seconds": 0.03}, workers=0))
    short, long = StudyFolder("study").finished_trials()
    assert long.finished - short.finished > 0.3


@pytest.mark.slow
def test_a_kill_at_90_percent_of_a_long_grid_loses_a_minute_at_most(workspace):
    """One pack whose trials all end at its end, after 100 s."""
    seconds, space = 100, sleeping_space({"lr": [1e-4, 1e-3, 1e-2, 1e-1], "epochs": 5, "seconds": 0.5}, workers=1)
    path = write_space("space.yaml", space)

    def trained():
        return sum(run.outcome["seconds"] for run in StudyFolder("study").live_runs())

    with Launch(path, "--out", "study") as launch:
        launch.until(lambda: trained() >= 0.8 * seconds, "the last epoch")
        time.sleep(0.1 * seconds)
        launch.process.kill()
        launch.ends_with(-signal.SIGKILL)
    assert all(entry.state == "RUNNING" for entry in records().values())
    saved = [
        restore_member(Member.__new__(Member), np.fromfile(file, np.uint8))
        for file in workspace.glob("study/.c*/*/*.state")
    ]
    assert sum(member.seconds for member in saved) > 0.9 * seconds - 60
    launched(path, "--out", "study")
    trials = StudyFolder("study").finished_trials()
    assert [trial.outcome["epochs_run"] for trial in trials] == [5] * 4
    assert [trial.outcome["seconds"] for trial in trials] == pytest.approx([seconds / 4] * 4, rel=0.2)
    assert StudyFolder("study").ledger.notes("search")["seconds"] < 0.9 * seconds  # of the second launch
    assert not Path("study/.checkpoints").exists()
