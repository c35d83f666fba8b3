"""Writes what the ledger holds and MLflow lacks. It may be stopped and run again at any point."""

import json
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from search.records.folder import RESULT_FILES, StudyFolder
from search.records.ledger import FITS, SCORES, SEARCH, Entry
from search.tracking.client import connect

_STATUS = {"COMPLETE": "FINISHED", "PRUNED": "KILLED", "FAIL": "FAILED"}
_BEST_METRICS = ("val_loss", "val_accuracy", "val_f1_macro", "val_auc")
# The tags that tie a run to its study and to its line in the ledger.
_STUDY, _RECORD = "study_id", "record"


class Mirror:
    def __init__(self, folder: StudyFolder, on_progress: Callable[[], None]) -> None:
        self.folder, self.on_progress = folder, on_progress
        self.manifest = folder.manifest
        self.client, self.experiment = connect()
        self.runs: dict[str, str] = {}  # record -> run
        self.whole: set[str] = set()  # records that need no more writing
        for run in self._existing_runs():
            record = run.data.tags[_RECORD]
            self.runs[record] = run.info.run_id
            self.whole.update([record] * (run.info.status != "RUNNING"))
            self.whole.update(f"{record}/{name}" for name in json.loads(run.data.tags.get("scored_as", "[]")))
        self.parent = self.runs.get("study") or self._create("study", self.manifest["name"], time.time(), {})
        self.client.update_run(self.parent, status="RUNNING")

    def _existing_runs(self) -> Iterator[Any]:
        query, token = f"tags.{_STUDY} = '{self.manifest['id']}'", None
        while True:
            page = self.client.search_runs([self.experiment], query, max_results=1000, page_token=token)
            self.on_progress()
            yield from page
            if not (token := page.token):
                return

    def _create(self, record: str, name: str, started: float, tags: dict[str, Any]) -> str:
        manifest = self.manifest
        tags = tags | {
            _STUDY: manifest["id"],
            _RECORD: record,
            "study": manifest["name"],
            "data": manifest["data"]["name"],
            "data_hash": manifest["identity"]["data"],
            "synthetic": str(manifest["data"]["synthetic"]).lower(),
        }
        if record == "study":
            tags |= {f"version.{library}": version for library, version in manifest["versions"].items()}
            tags |= {f"encoder.{role}": encoder for role, encoder in manifest["encoders"].items()}
        run = self.client.create_run(self.experiment, int(started * 1000), tags, name)
        self.runs[record] = run.info.run_id
        return str(run.info.run_id)

    def _log(self, run: str, at: float, metrics: list[tuple[str, float, int]], params: dict[str, Any]) -> None:
        from mlflow.entities import Metric, Param

        self.client.log_batch(
            run,
            [
                Metric(name, value, int(at * 1000), step)
                for name, value, step in metrics
                if value is not None and math.isfinite(value)
            ],
            [Param(name, str(value)) for name, value in params.items()],
        )

    def _log_files(self, run: str, paths: list[Path], folder: str | None = None) -> None:
        for path in paths:
            self.client.log_artifact(run, str(path), folder)
            self.on_progress()

    def _mirror_run(self, record: str, entry: Entry) -> None:
        facts, outcome, recipe = entry.facts, entry.outcome, entry.facts["recipe"]
        role = "trial" if entry.book == SEARCH else facts.get("role", "tuning")
        tags = {
            "mlflow.parentRunId": self.parent,
            "role": role,
            "state": entry.state,
            "config_hash": facts["key"],
        }
        tags |= {"trial_number": str(entry.number)} if entry.book == SEARCH else {}
        tags |= {"variant": facts["variant"]} if "variant" in facts else {}
        tags |= {"error": outcome["error"][:4000]} if entry.state == "FAIL" else {}
        name = f"{role} {facts['key'][:6]} seed {facts['seed']}" if entry.book == FITS else f"{role} {entry.number}"
        name += " (pruned)" * (entry.state == "PRUNED")  # the UI marks it with the red cross of a failure
        ended = entry.finished or entry.started
        run = self.runs.get(record) or self._create(record, name, ended - outcome["seconds"], tags)
        metrics = [
            (name, value, epoch) for name, curve in outcome["curves"].items() for epoch, value in enumerate(curve, 1)
        ]
        scored = [name for name in dict.fromkeys((*_BEST_METRICS, recipe["monitor"])) if name in entry.metrics]
        metrics += [(f"best_{name}", entry.metrics[name], outcome["best_epoch"]) for name in scored]
        metrics += [
            ("epochs_run", outcome["epochs_run"], 0),
            ("parameters", entry.metrics.get("parameters"), 0),
        ]
        self._log(run, ended, metrics, recipe["params"] | {"model": recipe["model"], "seed": facts["seed"]})
        if entry.book == FITS:
            self._log_fit_files(run, entry.fit)
        self.client.set_terminated(run, _STATUS[entry.state], int(ended * 1000))

    def _log_fit_files(self, run: str, fit: str) -> None:
        for folder, pattern in (("weights", f"{fit}-fold*.safetensors"), ("predictions", f"{fit}.*.csv")):
            self._log_files(run, sorted((self.folder.path / folder).glob(pattern)), folder)

    def _mirror_score(self, record: str, score: Entry, names: list[str]) -> None:
        run, fit = self.runs[record], score.facts["fit"]
        self._log(run, score.started, [(name, value, 0) for name, value in score.metrics.items()], {})
        if record.startswith(FITS):
            self._log_files(
                run,
                [path for path in [self.folder.predictions_file(fit, "test")] if path.exists()],
                "predictions",
            )
            self.client.update_run(run, name=f"{names[0][:200]} seed {fit.rpartition('seed')[2]}")
        else:
            self._log_fit_files(run, fit)
        self.client.set_tag(
            run, *(("winner", "true") if score.facts["is_winner"] else ("variant", score.facts["name"]))
        )
        self.client.set_tag(run, "scored_as", json.dumps(names))

    def catch_up(self) -> None:
        ledger = self.folder.ledger
        scores = ledger.entries(SCORES)  # read first: each then has its fit among the entries below
        record_of_fit = {}
        for book in sorted(set(ledger.books()) - {SCORES}, key=lambda book: (book == FITS, book == SEARCH)):
            for entry in self.folder.finished_trials(book):
                is_retried = book == FITS and entry.state == "FAIL"  # a later try has the same fit
                record = record_of_fit[entry.fit] = f"{book}/{entry.fit}" + f"/{entry.number}" * is_retried
                if record not in self.whole:
                    self._mirror_run(record, entry)
                    self.whole.add(record)
                    self.on_progress()
        names: dict[str, list[str]] = {}
        for score in scores:
            record = record_of_fit[score.facts["fit"]]
            names.setdefault(record, []).append(score.facts["name"])
            if f"{record}/{score.facts['name']}" not in self.whole:
                self._mirror_score(record, score, names[record])
                self.whole.add(f"{record}/{score.facts['name']}")

    def close(self) -> None:
        """The study's results go to the parent run, which ends."""
        summary, space = self.folder.summary, self.folder.manifest["space"]
        # Only what a resumed study cannot change, since MLflow's params are immutable.
        fixed = {key: value for key, value in self.manifest["identity"].items() if key != "model source"}
        metrics = list(summary["best"]["metrics"].items()) if summary else []
        self._log(self.parent, time.time(), [(name, value, 0) for name, value in metrics], fixed)
        self.client.set_tag(self.parent, "search", json.dumps(space["search"]))
        results = [self.folder.path / name for name in RESULT_FILES]
        self._log_files(self.parent, [path for path in results if path.is_file()])
        self.client.set_terminated(self.parent, "FINISHED" if summary else "KILLED")
