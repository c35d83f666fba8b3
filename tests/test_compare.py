"""Several studies in one table."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import quick_study
from typer.testing import CliRunner

from benchmarks.interval_coverage import GROUP_SIZES, NOISES, draw_study
from fusion_models.errors import InputError
from fusion_models.models.registry import MODELS
from search.api import compare
from search.console.cli import app
from search.records.model_names import model_name
from search.statistics import against_first


@pytest.fixture(scope="module")
def studies(tiny, tiny_cache, tmp_path_factory):
    """Three on the same test posts, one on a part of them, one on other data, and one on all the posts."""
    folder, table = tmp_path_factory.mktemp("compare"), pd.read_csv(tiny["data"])
    table["image"] = f"{Path(tiny['data']).parent}/" + table.image
    table[::-1].to_csv(folder / "reversed.csv", index=False)
    table[:160].to_csv(folder / "part.csv", index=False)
    table.assign(id="x" + table.id).to_csv(folder / "other.csv", index=False)
    params = {"epochs": 6, "feature_dim": 8, "lr": 0.01, "batch_size": 32, "standardize": True}
    space = tiny | {"model": "bpmf", "params": params, "search": {"workers": 0, "confirm_seeds": 3}}
    changes = {
        "ours": {},
        "untrained & =odd": {"params.lr": 1e-7, "search.confirm_seeds": 5},
        "reversed": {"data": str(folder / "reversed.csv")},
        "part": {"data": str(folder / "part.csv")},
        "other": {"data": str(folder / "other.csv")},
        "folds": {"data": {"path": tiny["data"], "cross_validate": 2}, "search.confirm_seeds": 2},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSION_SEARCH_CACHE", str(tiny_cache))
        return {name: quick_study(space, folder / name, **change) for name, change in changes.items()}


def accuracy(table):
    return table[table.metric == "test_accuracy"].set_index("study")


def test_studies_are_paired_on_shared_posts_and_only_there(studies):
    rows = accuracy(compare([study.path for study in studies.values()]))
    for name, study in studies.items():
        best = study.summary["best"]
        assert rows["mean"][name] == pytest.approx(best["metrics"]["test_accuracy"])
        assert rows.loc[name, ["low", "high"]].tolist() == pytest.approx(best["intervals"]["test_accuracy"])
    assert rows.verdict.tolist() == ["", "worse", "cannot tell", "", "", ""]
    assert pd.factorize(rows.test_set)[0].tolist() == [0, 0, 0, 1, 2, 3]
    assert rows.delta["reversed"] == pytest.approx(rows["mean"]["reversed"] - rows["mean"]["ours"])


def test_the_command_needs_no_torch(studies):
    line = [sys.executable, "-X", "importtime", "-m", "search.compare", studies["ours"].path, studies["folds"].path]
    ended = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in ended.stderr.splitlines()}
    assert "Accuracy" in ended.stdout and "pandas" in imported and "torch" not in imported


def test_every_model_is_named_as_its_class_is():
    for name, kind in MODELS.items():
        assert model_name(name) == {"att_mfnn": "att-MFNN", "att_rnn": "att-RNN", "m_model": "M-Model"}.get(
            name, kind.__name__
        )
    assert model_name("mine.py:MyNet") == "MyNet"


def test_shared_scores_all_on_their_common_posts(studies):
    paths = [str(studies[name].path) for name in ("ours", "part")]
    assert (
        "share 32 test posts" in json.loads(CliRunner().invoke(app, ["compare", *paths, "--json"]).stdout)["notes"][0]
    )
    rows = accuracy(compare(paths, shared=True))
    assert rows.posts.tolist() == [32, 32] and rows.verdict["part"] == "cannot tell"
    with pytest.raises(InputError, match="other has no test post"):
        compare([*paths, studies["other"].path], shared=True)


def test_a_study_keeps_its_interval_beside_a_cross_validated_one(studies):
    rows = accuracy(compare([studies["folds"].path, studies["ours"].path], shared=True))
    own = studies["ours"].summary["best"]["intervals"]["test_accuracy"]
    assert rows.loc["ours", ["low", "high"]].tolist() == pytest.approx(own)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_table_fits_the_page(studies, tmp_path):
    paths = [str(study.path) for study in studies.values()]
    CliRunner().invoke(app, ["compare", *paths, "--score-by", "groups", "--to", str(tmp_path / "table")])
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "table.tex"], cwd=tmp_path, text=True)
    assert "Overfull" not in log, log


def test_the_tables_for_a_paper(studies, tmp_path):
    def written(*names, to=tmp_path / "table.tex"):
        return CliRunner().invoke(app, ["compare", *(str(studies[name].path) for name in names), "--to", str(to)])

    assert "worse" in written("ours", "untrained & =odd", "other").stdout
    assert r"untrained \& =odd" in (tmp_path / "table.tex").read_text()
    assert (tmp_path / "table.md").read_text().count("| :-- |") == 1
    written("ours", "other")
    assert (
        "| Model | posts.csv Accuracy | posts.csv Macro F1 | other.csv Accuracy" in (tmp_path / "table.md").read_text()
    )
    assert written("ours", to=studies["ours"].path / "trials").exit_code == 2
    assert "named twice" in written("ours", "ours").stderr


def test_intervals_between_studies_on_other_seeds_cover():
    rng, covered = np.random.default_rng(0), []
    for _ in range(80):
        posts, probs = draw_study(rng, GROUP_SIZES["equal"], NOISES["mixed"], 6, {"a": 1.2, "b": 1.2})
        table = against_first({"a": (posts, [1, 2, 3], probs["a"][:3]), "b": (posts, [*range(6)], probs["b"])})
        covered.append(table[table.study == "b"].eval("ci_low < 0 < ci_high").mean())
    assert 0.92 <= np.mean(covered) <= 0.99
