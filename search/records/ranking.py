"""Orders trials by their objectives."""

from collections.abc import Sequence

import numpy as np

from fusion_models.metrics import gain
from search.records.ledger import Entry


def rank_key(metrics: dict[str, float], objectives: Sequence[str]) -> list[float]:
    """Sorts the best first. Later objectives, then the validation loss, break ties."""
    return [-gain(metrics, name) for name in (*objectives, "val_loss")]


def ranked(trials: Sequence[Entry], objectives: Sequence[str]) -> list[Entry]:
    """The trials that did not fail: complete ones before pruned ones, each best first."""
    scored = [trial for trial in trials if trial.state in ("COMPLETE", "PRUNED")]
    return sorted(
        scored,
        key=lambda trial: (trial.state != "COMPLETE", rank_key(trial.metrics, objectives), trial.number),
    )


def pareto_front(trials: Sequence[Entry], objectives: Sequence[str]) -> list[Entry]:
    """The complete trials that no other beats on one objective without losing on another; best first."""
    complete = [trial for trial in ranked(trials, objectives) if trial.state == "COMPLETE"]
    gains = np.array([[gain(trial.metrics, name) for name in objectives] for trial in complete])
    front: list[int] = []
    for position, own in enumerate(gains):  # in this order, only an earlier trial can dominate
        if not ((gains[front] >= own).all(1) & (gains[front] > own).any(1)).any():
            front.append(position)
    return [complete[position] for position in front]
