"""Connects to MLflow, and keeps the address's credentials out of every message."""

import logging
import os
import re
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from filelock import FileLock

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT = "fusion-search"
_SQLITE = "sqlite:///"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}{Path('mlflow.db').absolute()}"


def without_credentials(text: str) -> str:
    found = re.search(r"://(.*)@", tracking_uri())
    secrets = [found[1], found[1].partition(":")[2]] if found else []
    secrets += re.findall(r"(?i)[?&](?:password|token|secret|\w*key)=([^&]+)", tracking_uri())
    for secret in filter(None, secrets):
        text = text.replace(secret, "***").replace(unquote(secret), "***")
    return text


def import_mlflow_quietly() -> None:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    # The mirror tries again by itself; MLflow's own retries would hold it for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    import mlflow  # noqa: F401

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def connect() -> tuple["MlflowClient", str]:
    """A client, and the experiment that studies go to."""
    import_mlflow_quietly()
    from mlflow import MlflowClient

    uri, name = tracking_uri(), os.environ.get("MLFLOW_EXPERIMENT_NAME", EXPERIMENT)
    # Of two processes that create one SQLite store, one crashes.
    with FileLock(uri.removeprefix(_SQLITE).partition("?")[0] + ".lock") if uri.startswith(_SQLITE) else nullcontext():
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            return client, client.create_experiment(name)
        if experiment.lifecycle_stage != "active":
            client.restore_experiment(experiment.experiment_id)
        return client, experiment.experiment_id
