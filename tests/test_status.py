import json
from types import SimpleNamespace

import pytest
from support import command, quick_study

from search.console import terminal
from search.console.progress import progress_lines, study_status
from search.records.folder import StudyFolder


@pytest.fixture
def study(tiny, workspace):
    space = {
        "model": "bpmf",
        "params": {"lr": [1e-3, 1e-2, 1e30], "epochs": 2},
        "search": {"confirm_seeds": 1, "pruner": "none"},
        "ablation": {"variants": {"[red]Text": {"use_image": False}}, "seeds": 2},
    }
    return StudyFolder(quick_study(tiny | space).path)


def test_a_finished_study_as_json_and_as_text(study):
    found, trials = json.loads(command("status", study.path, "--json").stdout), study.trials()
    assert found["state"] == "finished" and found["best"]["metrics"] == study.summary["best"]["metrics"]
    assert found["trials"] == {"COMPLETE": 2, "PRUNED": 0, "FAIL": 1, "RUNNING": 0}
    assert found["runs"] == {"tuning": 0, "finalist": 2, "ablation": 4}
    scores = [leader["metrics"]["val_f1_macro"] for leader in found["leaders"]]
    assert scores == sorted(trials["val_f1_macro"].dropna(), reverse=True)
    failed = trials[trials["state"] == "FAIL"].iloc[0]
    assert found["failures"] == [{"error": failed["error"], "count": 1, "runs": [f"trial {failed['number']}"]}]

    text = command("status", study.path).stdout
    assert "3 of 3 trials finished: 2 complete, 1 failed." in text
    assert failed["error"] in text and "[red]Text" in text


def test_running_then_stopped_in_the_middle_of_a_write(study):
    study.summary_file.unlink()
    study.ledger.start("search", study.finished_trials()[0].facts, {}, {}, {})
    with study.ledger_file.open("a") as ledger:
        ledger.write('{"op_code": 4, "wor')
    written = study.ledger_file.read_bytes()
    with study.lock:
        running = command("status", study.path).stdout
    assert "study: running" in running and "1 in progress" in running
    stopped = study_status(StudyFolder(study.path))
    assert (stopped["state"], stopped["best"]) == ("stopped", None)
    assert "1 interrupted" in progress_lines(stopped)[0]
    assert study.ledger_file.read_bytes() == written


def test_a_budget_in_minutes_promises_no_count_of_trials(tiny, workspace):
    space = {"model": "bpmf", "params": {"epochs": 1}, "search": {"minutes": 5, "confirm_seeds": 0}}
    found = study_status(StudyFolder(quick_study(tiny | space).path))
    assert progress_lines(found) == ["1 trial finished (budget: 5 minutes): 1 complete."]


def test_a_folder_without_a_study_is_refused(tmp_path):
    done = command("status", tmp_path, "--json", check=False)
    assert (done.returncode, done.stdout) == (2, "") and "holds no study" in done.stderr


@pytest.mark.parametrize(
    ("progress", "eta"),
    [
        ([(20, 25), (40, 25)], "0:40"),
        ([(600, 5), (620, 20), (645, 25)], "0:50"),  # it waited for another stage
        ([(8, 80), (600, 10)], "9:52"),  # the cheap variants came first
    ],
)
def test_the_eta_follows_the_recent_pace(progress, eta, monkeypatch, capsys):
    clock = SimpleNamespace(now=0, time=lambda: clock.now)
    monkeypatch.setattr(terminal, "time", clock)
    with terminal.Terminal().stage("Training", 100) as training:
        for clock.now, amount in progress:
            training.advance(amount)
        assert capsys.readouterr().out.rstrip().endswith(f"ETA {eta}")


def test_the_eta_forgets_the_shares_of_a_bar_that_has_grown(monkeypatch, capsys):
    clock, shown = SimpleNamespace(now=0, time=lambda: clock.now), terminal.Terminal()
    monkeypatch.setattr(terminal, "time", clock)
    with shown.stage("Training", 10) as training:
        clock.now = 4
        training.advance(4)
        with shown.stage("Training", 90):
            clock.now = 50
            training.advance(46)
            assert capsys.readouterr().out.rstrip().endswith("50%, 0:50, ETA 0:50")
