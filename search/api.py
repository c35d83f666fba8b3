"""Studies from Python: `launch`, `open_study`, `Study.export`, `predict`, `evaluate` and `compare`."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from search.console.announcements import show_next_steps, show_outcome, show_plan, show_stop_before_test
from search.console.terminal import Terminal
from search.execution.ray.session import cluster_address, ray_session
from search.records.folder import StudyFolder
from search.space.document import read_document
from search.space.schema import parse_space

if TYPE_CHECKING:
    import pandas as pd


class Study:
    """A study's results. They can be read while it runs."""

    def __init__(self, folder: StudyFolder) -> None:
        self._folder = folder
        self.path = folder.path

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    @property
    def summary(self) -> dict[str, Any] | None:
        """summary.json; None until the study has finished."""
        return self._folder.summary

    @property
    def trials(self) -> "pd.DataFrame":
        return self._folder.trials()

    @property
    def curves(self) -> "pd.DataFrame":
        """One row per trial and epoch."""
        import pandas as pd

        return pd.DataFrame(
            names | {"epoch": epoch + 1} | {name: curve[epoch] for name, curve in trial.outcome["curves"].items()}
            for names, trial in self._folder.labelled_trials()
            for epoch in range(trial.outcome["epochs_run"])
        )

    @property
    def ablation(self) -> "pd.DataFrame":
        """Empty if the study has none."""
        import pandas as pd

        return pd.DataFrame(((self.summary or {}).get("ablation") or {}).get("table"))

    @property
    def predictions(self) -> "pd.DataFrame":
        """The test posts with the export's `prob_fake`, or a `prob_` column for each class."""
        probs = self._folder.export_test_probs()
        return self._folder.test_posts().assign(**self._folder.classes.to_columns(probs))

    def export(
        self,
        to: str | Path | None = None,
        *,
        trial: int | None = None,
        pareto: int | None = None,
        register: str | None = None,
        data: str | Path | None = None,
        precision: float | None = None,
        recall: float | None = None,
        quiet: bool = False,
    ) -> Path:
        """As `search.export`. Returns the folder that holds best.yaml and model/.

        Args:
            to: The folder to write; by default the study's own, or one within it for another trial.
            trial: The number of a trial to export in place of the winner.
            pareto: A place on the Pareto front to export in place of the winner.
            register: A name under which MLflow's registry gets the model.
            data: Where the study's posts now lie, if they have moved and a trial must be retrained.
            precision: Sets the threshold that reaches this precision on the validation posts.
            recall: The same for recall.
            quiet: Prints nothing.
        """
        from search.deploy.writing import export_study

        target, posts = Path(to) if to else None, str(data) if data else None
        return export_study(
            self._folder,
            Terminal(quiet),
            target,
            trial=trial,
            pareto=pareto,
            name=register,
            data=posts,
            precision=precision,
            recall=recall,
        )[0]


def predict(
    model: str | Path,
    posts: "str | Path | pd.DataFrame",
    images: str | Path | None = None,
    columns: dict[str, str] | None = None,
    quiet: bool = False,
    settings: dict[str, Any] | None = None,
) -> "pd.DataFrame":
    """As `search.predict`: each post's `id`, probabilities, `label` and `problem`.

    Args:
        model: An export's folder.
        posts: A file, or a DataFrame, whose index is kept.
        images: The folder at which image paths start; for a DataFrame, by default the working folder.
        columns: The table's own names for `text`, `image` and `id`, where they are not recognised.
        quiet: Prints nothing.
        settings: Data settings, such as {"encoding": "gbk"}.
    """
    from search.deploy.scoring import Reading, score_frame, score_posts

    reading = Reading(columns or {}, Path(images) if images else None, _assignments(settings))
    if isinstance(posts, str | Path):
        return score_posts(Path(model), Path(posts), None, reading, Terminal(quiet))
    return score_frame(Path(model), posts, reading._replace(images=reading.images or Path.cwd()), Terminal(quiet))


def evaluate(
    model: str | Path,
    posts: str | Path,
    split: str | None = None,
    settings: dict[str, Any] | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """As `search.evaluate --json`: an export's scores, with intervals.

    Args:
        model: An export's folder.
        posts: A file or folder of labelled posts.
        split: Scores only the posts of this split of theirs.
        settings: Data settings, such as {"images": "pictures"}.
        quiet: Prints nothing.
    """
    from search.deploy.evaluation import evaluate_export

    terminal = Terminal(quiet)
    result = evaluate_export(Path(model), {"path": str(posts)}, _assignments(settings), split, terminal)
    for warning in result["warnings"]:
        terminal.say(f"Warning: {warning}", "yellow")
    return result


def _assignments(settings: dict[str, Any] | None) -> list[str]:
    return [f"{key}={json.dumps(value, default=str)}" for key, value in (settings or {}).items()]


def compare(studies: Sequence[str | Path], shared: bool = False, score_by: str | None = None) -> "pd.DataFrame":
    """As `search.compare`: a row for each study's folder and metric.

    Args:
        studies: The folders of finished studies.
        shared: Compares them on the test posts that they have in common.
        score_by: Whether a score counts `posts` or `groups` of duplicates; by default as the studies did.
    """
    from search.report.study_comparison import compare_studies

    return compare_studies(list(map(Path, studies)), shared, score_by).table


def open_study(path: str | Path) -> Study:
    """The study in the folder that a launch wrote, finished or running."""
    return Study(StudyFolder.open(path))


def launch(
    space: str | Path | dict[str, Any],
    data: str | Path | None = None,
    out: str | Path | None = None,
    overrides: dict[str, Any] | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Study:
    """Runs or resumes a study, as `search.launch` does.

    Args:
        space: A space file, the name of a bundled one, or its content.
        data: The posts, in place of the space's own.
        out: The study's folder; by default runs/ and the space's name.
        overrides: Values by dotted key, as with `--set`: {"search.trials": 96}.
        address: A Ray cluster's address, or `auto` on its head; by default RAY_ADDRESS, or else this machine alone.
        quiet: Prints nothing.
    """
    assignments = _assignments(overrides)
    return open_study(run_space(space, str(data) if data else None, out, assignments, address, quiet=quiet))


def run_space(
    space: str | Path | dict[str, Any],
    data: str | None,
    out: str | Path | None,
    assignments: list[str],
    address: str | None,
    dry_run: bool = False,
    quiet: bool = False,
) -> Path:
    document = read_document(space, data, assignments)
    folder, terminal = StudyFolder(out or Path("runs") / document.name), Terminal(quiet)
    search = parse_space(document).search
    cluster = cluster_address(address, search.workers)
    uses_ray = not dry_run and (cluster is not None or search.workers != 0)

    with ray_session(cluster) if uses_ray else nullcontext() as session:
        # These imports are slow, and Ray starts meanwhile.
        from search.execution.starting import check_device
        from search.study.plan import make_plan
        from search.study.runner import launch_study, rehearse_study

        check_device(search, cluster)
        plan = make_plan(document, *folder.kept_defaults(), on_cluster=cluster is not None)
        show_plan(plan, terminal)
        if dry_run:
            rehearse_study(plan, folder, terminal)
            return folder.path
        launch_study(plan, folder, session, terminal)
    if search.stop_before_test:
        show_stop_before_test(folder, terminal)
    else:
        show_outcome(folder, terminal)
        show_next_steps(folder, terminal)
    return folder.path
