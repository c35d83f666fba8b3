"""Starts Ray so that it listens on loopback only and calls nothing outside, or joins a cluster."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fusion_models.errors import InputError

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # a stray call after shutdown would start Ray with its defaults
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even at verbose=0
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000000",
}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_OBJECT_STORE_BYTES = 2 * 2**30


def prepare_environment(address: str | None) -> None:
    """Ray reads these when it is imported."""
    os.environ.update(_ALWAYS)
    if address is None:
        constants = sys.modules.get("ray._private.ray_constants")
        if constants is not None and constants.ENABLE_RAY_CLUSTER:
            raise InputError(
                "Ray was imported before this launch, so it would listen on the network. Launch first, set "
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before importing it, or pass a cluster's address."
            )
        os.environ.update(_LOOPBACK)
        os.environ.setdefault("RAY_AUTH_MODE", "token")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextmanager
def _private_home(folder: Path) -> Iterator[None]:
    """Without this file in its home, Ray's head asks the cloud metadata addresses where it runs."""
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    saved = dict(os.environ)
    os.environ.update(HOME=str(folder), PYTHONUSERBASE=site.getuserbase())
    try:
        yield
    finally:
        for name in ("HOME", "PYTHONUSERBASE"):
            del os.environ[name]
            os.environ.update({name: saved[name]} if name in saved else {})


@contextmanager
def ray_session(address: str | None) -> Iterator[str]:
    """Yields a scratch folder that lasts as long as the session."""
    prepare_environment(address)
    import ray

    quiet: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    with tempfile.TemporaryDirectory(prefix="fusion-", ignore_cleanup_errors=True) as scratch:
        try:
            if address is None:
                with _private_home(Path(scratch)):
                    ray.init("local", include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES, **quiet)
            else:
                try:
                    ray.init(address, **quiet)
                except (ConnectionError, ValueError) as error:
                    raise InputError(f"--address {address}: no Ray cluster answers there. {error}") from error
            yield scratch
        finally:
            ray.shutdown()
