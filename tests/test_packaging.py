import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest
from support import PROJECT

pytestmark = pytest.mark.slow

# Added to the installed trainer, so that each process that imports this copy says so.
WITNESS = "\nimport sys\nwith open({log!r}, 'a') as _log:\n    print(sys.argv[0], file=_log)\n"


def run(*line, cwd=None):
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MLFLOW_TRACKING_URI")}
    done = subprocess.run(list(map(str, line)), cwd=cwd, env=inherited, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_project(folder):
    for name in ("fusion_models", "search", "spaces"):
        shutil.copytree(PROJECT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", ".gitignore", *(file.name for file in PROJECT.glob("LICENSE*"))):
        shutil.copy(PROJECT / file, folder)
    return folder


def as_wheel(project):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", project.parent, project)
    return next(project.parent.glob("*.whl"))


def as_git_url(project):
    author = "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Everything"]):
        run("git", *arguments, cwd=project)
    return f"git+{project.as_uri()}"


def files_in(folder):
    return {file.relative_to(folder) for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc"}


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_copy_runs_a_bundled_study(tmp_path, package):
    """With the real encoders, and the user's feature cache, which makes a second run quick."""
    project, environment, work = copy_project(tmp_path / "project"), tmp_path / "environment", tmp_path / "work"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    python, script = environment / "bin" / "python", environment / "bin" / "fusion-search"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-compile", package(project))
    (site,) = environment.glob("lib/python*/site-packages")
    assert files_in(site / "fusion_models") == files_in(project / "fusion_models")
    spaces = {Path("spaces") / file for file in files_in(project / "spaces")}
    assert files_in(site / "search") == files_in(project / "search") | spaces
    shutil.rmtree(project)

    # Lends the dependencies. The .pth files among them, such as an editable install's, are not followed.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    with (site / "fusion_models" / "training" / "pack.py").open("a") as trainer:
        trainer.write(WITNESS.format(log=str(tmp_path / "importers")))
    work.mkdir()
    run(script, "launch", "bpmf_dim", "--set", "search.trials=2", "--set", "params.epochs=2", cwd=work)
    study = work / "runs" / "bpmf_dim"
    assert len(pd.read_csv(study / "trials.csv")) == 2
    assert json.loads((study / "summary.json").read_text())["best"]["metrics"]["test_auc"] > 0.5
    importers = {Path(line).name for line in (tmp_path / "importers").read_text().splitlines()}
    assert {"fusion-search", "default_worker.py"} <= importers
    run(script, "export", study, cwd=work)
    assert files_in(study / "model" / "code" / "fusion_models") == files_in(site / "fusion_models")
