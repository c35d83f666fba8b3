"""A member's progress as bytes: safetensors and a checksum. No pickle, since study folders are passed around."""

import json
import zlib
from copy import copy

import numpy as np
from safetensors.numpy import load, save

from fusion_models.training.member import Member
from fusion_models.training.trained import Arrays, Trained

_PLAIN = ("history", "best_epoch", "parameters", "seconds", "error", "traceback", "retryable", "lr", "step", "loss_sum")
_ARRAYS, _GROUPS = ("val_probs", "noise"), ("weights", "moments")


Checkpoint = np.ndarray  # of bytes, which pickle can hand on without a copy


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _bytes_array(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8)


def save_member(member: Member) -> Checkpoint:
    progress = json.dumps({name: getattr(member, name) for name in _PLAIN})
    arrays = {"progress": _bytes_array(progress.encode())}
    arrays |= {name: np.array(array) for name in _ARRAYS if (array := getattr(member, name)) is not None}
    arrays |= {f"{group}/{name}": array for group in _GROUPS for name, array in (getattr(member, group) or {}).items()}
    if member.best:
        arrays["best"] = _bytes_array(member.best.to_bytes())
    content = save(arrays)
    return _bytes_array(content + _checksum(content))


def restore_member(start: Member, checkpoint: Checkpoint | None) -> Member:
    """Without a whole checkpoint it starts over."""
    if checkpoint is None:
        return start
    content, checksum = checkpoint[:-4].tobytes(), checkpoint[-4:].tobytes()
    if not content or checksum != _checksum(content):
        return start
    arrays, member = load(content), copy(start)
    vars(member).update(json.loads(arrays["progress"].tobytes()), **{name: arrays.get(name) for name in _ARRAYS})
    for group in _GROUPS:
        setattr(member, group, _group(arrays, f"{group}/") or None)
    member.best = Trained.from_bytes(arrays["best"].tobytes()) if "best" in arrays else None
    return member


def _group(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
