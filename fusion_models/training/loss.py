"""The training loss, per member."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fusion_models.batch import Output


class Targets(NamedTuple):
    """Each is [members, posts]."""

    labels: Tensor
    events: Tensor  # -1 where unknown
    weights: Tensor


def losses(output: Output, targets: Targets) -> tuple[Tensor, Tensor]:
    """The sum of the members' mean losses, and per member the summed detection loss for its curve."""
    shape = targets.labels.shape
    detection = functional.binary_cross_entropy_with_logits(output.logit.view(shape), targets.labels, reduction="none")
    total = detection
    if output.event_logits is not None:
        by_event = output.event_logits.T[None]  # a softmax along short rows is three times slower
        events = functional.cross_entropy(by_event, targets.events.reshape(1, -1), ignore_index=-1, reduction="none")
        total = total + events.view(shape)
    if output.penalty is not None:
        total = total + output.penalty.view(shape)
    with torch.no_grad():
        curve = (detection * targets.weights).sum(1)
    return (total * (targets.weights / shape[1])).sum(), curve
