"""Starts Ray so that it listens on loopback only and calls nothing outside, or joins a cluster."""

import logging
import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from fusion_models.errors import InputError
from search.command import Terminated

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # a stray call after shutdown would start Ray with its defaults
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even at verbose=0
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000000",
}
_LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only
    "SPT_NOENV": "1",  # Ray's process titles would overwrite the environment that the janitor reads
}
_OBJECT_STORE_BYTES = 2 * 2**30
_LONGEST_TEMP_PATH = 20  # Ray's sockets lie below it, and a socket's path holds about 100 bytes


def cluster_address(asked: str | None, workers: int | None) -> str | None:
    """None for this machine alone. As in Ray, RAY_ADDRESS is the default; a `ray up` head sets it."""
    address = asked or (os.environ.get("RAY_ADDRESS") if workers != 0 else None)
    if address and "://" in address:
        raise InputError(
            "a study cannot run through a Ray Client or dashboard URL. Launch on the cluster's head with "
            "--address auto, or on this machine alone with --address local."
        )
    return address if address and address != "local" else None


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
        os.environ.update(_LOCAL)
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
def _scratch_folder() -> Iterator[str]:
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    is_too_long = os.name == "posix" and len(os.fsencode(parent)) > _LONGEST_TEMP_PATH
    scratch = tempfile.mkdtemp(prefix="fusion-", dir="/tmp" if is_too_long else parent)
    # The janitor starts work when its standard input closes, as it does when this process is killed.
    janitor = [sys.executable, "-m", "search.execution.janitor", scratch]
    with subprocess.Popen(janitor, stdin=subprocess.PIPE, start_new_session=True):
        yield scratch


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """`ray.init` installs a handler that exits with a status of its own."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    except SystemExit:
        raise Terminated from None
    finally:
        if signal.getsignal(signal.SIGTERM) != handler:
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def ray_session(address: str | None) -> Iterator[str]:
    """Yields a scratch folder that lasts as long as the session."""
    prepare_environment(address)
    import ray

    init = partial(ray.init, logging_level=logging.CRITICAL, log_to_driver=False)
    with _scratch_folder() as scratch:
        try:
            if address is None:
                with _keeping_sigterm(), _private_home(Path(scratch)):
                    init("local", include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES, _temp_dir=scratch)
            else:
                try:
                    with _keeping_sigterm():
                        init(address)
                except (ConnectionError, ValueError) as error:
                    raise InputError(
                        f"no Ray cluster answers at '{address}' ({str(error).partition('. ')[0]}). Launch on "
                        "the cluster's head with --address auto, or on this machine alone with --address local."
                    ) from error
            yield scratch
        finally:
            ray.shutdown()
