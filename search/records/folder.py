"""A study's folder: what lies where, and how to read it. Works while the study runs."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from fusion_models.classes import Classes
from fusion_models.errors import InputError
from fusion_models.files import write_text
from search.records.ledger import FITS, FOLD_PREFIX, SCORES, SEARCH, TUNING_PREFIX, Entry, Ledger
from search.records.migrations import FORMAT_VERSION, current_manifest, current_summary
from search.records.written import Register, edited_error

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

# Written when a study ends. Any other file in its folder may be the user's own.
FINAL_FILES = (
    *("summary.json", "report.html", "pareto.csv", "by_event.csv", "by_domain.csv"),
    *(f"{table}.{form}" for table in ("ablation", "effects") for form in ("csv", "md", "tex")),
    *("ablation_details.md", "ablation_details.tex"),
)
RESULT_FILES = (*FINAL_FILES, "study.json", "best.yaml", "trials.csv", "data.json", "dropped.csv")
_FUSED_POSTS = 2000


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if value != value else value


def json_text(value: Any) -> str:
    return json.dumps(_without_nan(value), indent=2, ensure_ascii=False) + "\n"


def write_json(path: Path, value: Any) -> None:
    write_text(path, json_text(value))


def fused_stride(test_posts: int) -> int:
    """Fused features are kept for every n-th test post."""
    return -(-test_posts // _FUSED_POSTS)


class StudyFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.manifest_file = self.path / "study.json"
        self.ledger_file = self.path / "ledger.jsonl"
        self.summary_file = self.path / "summary.json"
        self.test_posts_file = self.path / "predictions" / "test_posts.parquet"
        self.log_file = self.path / "study.log"
        self.checkpoints = self.path / ".checkpoints"  # of unfinished runs
        self._live_runs_file = self.checkpoints / "running.json"
        self.lock = FileLock(self.path / ".lock")

    @classmethod
    def open(cls, path: str | Path) -> "StudyFolder":
        folder = cls(path)
        if not folder.manifest_file.is_file():
            raise InputError(f"{path} holds no study. Name the folder that a launch wrote, such as runs/bpmf_dim.")
        if folder.manifest["format"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer fusion-search. Upgrade to open it.")
        return folder

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.ledger_file)

    @property
    def manifest(self) -> dict[str, Any]:
        return current_manifest(json.loads(self.manifest_file.read_bytes()))

    @property
    def classes(self) -> Classes:
        return Classes.of(self.manifest["space"]["data"].get("classes"))

    @property
    def has_records(self) -> bool:
        return self.ledger_file.exists() and any(
            self.ledger.recorded(study_name) for study_name in self.ledger.study_names()
        )

    def kept_defaults(self) -> tuple[int, str | None]:
        """The format that the study began in, and its encoders' precision. It keeps both, on any machine."""
        # Not this folder's own ledger, which is read once the launch holds the lock.
        if self.manifest_file.exists() and self.open(self.path).has_records:
            return self.manifest["first_format"], self.manifest["encoder_precision"]
        return FORMAT_VERSION, None

    @property
    def summary(self) -> dict[str, Any] | None:
        """None until the study has finished."""
        if not self.summary_file.exists():
            return None
        return current_summary(json.loads(self.summary_file.read_bytes()), self.path)

    def finished_summary(self) -> dict[str, Any]:
        if (summary := self.summary) is None:
            raise InputError(f"the study in {self.path} has no winner yet. Let its launch finish, or launch it again.")
        return summary

    @property
    def is_running(self) -> bool:
        try:
            with FileLock(self.lock.lock_file, timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy
            return False

    def live_runs(self) -> list[Entry]:
        """The trials and fits that are training, with their curves as of some seconds ago."""
        try:
            return [Entry(**run) for run in json.loads(self._live_runs_file.read_bytes())]
        except (FileNotFoundError, ValueError):  # there is none, or it is being written
            return []

    def write_live_runs(self, runs: list[Entry]) -> None:
        self._live_runs_file.unlink(missing_ok=True)
        if runs:
            self.checkpoints.mkdir(exist_ok=True)
            self._live_runs_file.write_text(json.dumps([vars(run) | {"sampler_state": {}} for run in runs]))

    def weights_file(self, run: str) -> Path:
        return self.path / "weights" / f"{run}.safetensors"

    def predictions_file(self, fit: str, split: str) -> Path:
        return self.path / "predictions" / f"{fit}.{split}.csv"

    def fused_file(self, fit: str) -> Path:
        return self.path / "predictions" / f"{fit}.fused.npy"

    def predictions(self, fit: str, split: str) -> "pd.DataFrame":
        """Rows are matched to posts by their order, so a file that was sorted or edited is refused."""
        import pandas as pd

        file, register = self.predictions_file(fit, split), Register(self.path)
        if register.is_edited(file):
            raise edited_error(file)
        table = pd.read_csv(file, converters={"id": str})
        if split == "test" and not register.digests(file):  # 0.1.0 kept no digests, which leaves the order to check
            ids = self.test_posts()["id"].str.lstrip("'")  # a quote keeps an id from being a formula
            if "id" not in table or list(table["id"].str.lstrip("'")) != list(ids):
                raise edited_error(file)
        return table

    def test_probs(self, fit: str) -> "np.ndarray":
        """In the order of `test_posts`."""
        return self.classes.from_columns(self.predictions(fit, "test"))

    def mean_test_probs(self, fits: list[str]) -> "np.ndarray":
        return sum(map(self.test_probs, fits[1:]), start=self.test_probs(fits[0])) / len(fits)

    def export_test_probs(self) -> "np.ndarray":
        from fusion_models.calibration import with_temperature

        summary = self.finished_summary()
        if pooled := summary["export"].get("pooled"):  # cross-validated: those of each fold's export
            return self.test_probs(pooled)
        mean = self.mean_test_probs(summary["best"]["exported_fits"])
        return with_temperature(mean, summary["export"]["calibration"]["temperature"])

    def fits_behind(self, name: str) -> list[str]:
        """The fits that gave the test predictions of this name: one for each test fold, or that fit itself."""
        pooled = [score.facts["fit"] for score in self.ledger.entries(SCORES) if score.facts.get("pooled") == name]
        return list(dict.fromkeys(pooled)) or [name]

    def test_posts(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_parquet(self.test_posts_file)

    def finished_trials(self, study_name: str = SEARCH) -> list[Entry]:
        return [entry for entry in self.ledger.entries(study_name) if entry.state != "RUNNING"]

    def trained(self, search: str = SEARCH) -> dict[str, Entry]:
        """The finished trials of a search, and all fits, by the name of their weights and predictions."""
        return {entry.fit: entry for study_name in (search, FITS) for entry in self.finished_trials(study_name)}

    def tuning_trials(self) -> list[Entry]:
        return self._trials_in(TUNING_PREFIX)

    def fold_trials(self) -> list[Entry]:
        """Those of the searches and tuning that cross-validation repeats for each test fold."""
        return self._trials_in(FOLD_PREFIX)

    def _trials_in(self, prefix: str) -> list[Entry]:
        study_names = [study_name for study_name in self.ledger.study_names() if study_name.startswith(prefix)]
        return [trial for study_name in study_names for trial in self.finished_trials(study_name)]

    def labelled_trials(self) -> list[tuple[dict[str, Any], Entry]]:
        """The search's trials, then those of variants and test folds, each with the columns that name it."""
        trials = [*self.finished_trials(), *self.tuning_trials(), *self.fold_trials()]
        columns = [name for name in ("variant", "test_fold") if any(name in trial.facts for trial in trials)]
        return [
            ({"number": trial.number} | {name: trial.facts.get(name) for name in columns}, trial) for trial in trials
        ]

    def trials(self) -> "pd.DataFrame":
        """One row per finished trial, as in trials.csv. A setting without effect is empty."""
        import pandas as pd

        rows = [
            names
            | {"state": entry.state, "epochs_run": entry.outcome["epochs_run"]}
            | {f"params.{name}": value for name, value in entry.facts["recipe"]["params"].items()}
            | {name: value for name, value in entry.point.items() if name.partition(".")[0] == "encoders"}
            | entry.metrics
            | {name: entry.outcome.get(name) for name in ("best_epoch", "seconds", "error")}
            for names, entry in self.labelled_trials()
        ]
        table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["number", "state", "epochs_run"])
        first = [
            *(name for name in ("number", "variant", "test_fold") if name in table),
            "state",
            "epochs_run",
            *(name for name in table if str(name).startswith(("params.", "encoders"))),
        ]
        table = table.astype({"test_fold": "Int64"}) if "test_fold" in table else table
        return table[first + [name for name in table if name not in first]]
