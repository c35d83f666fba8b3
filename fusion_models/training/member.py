"""One run's progress. It pickles, so that a run can go on in another pack on another machine."""

from dataclasses import dataclass, field

import numpy as np

from fusion_models.config import common_setting
from fusion_models.metrics import gain
from fusion_models.training.recipe import Run
from fusion_models.training.trained import Arrays, Trained

_LEAST_FALL_IN_LOSS = 1e-4


@dataclass(eq=False)
class Member:
    run: Run
    keep_best: bool = False
    repeatable: bool = False  # to the last bit, so it shares no arithmetic with other recipes
    weights: Arrays | None = None  # None: start from the seed
    moments: Arrays | None = None  # Adam's state
    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0  # counted from 1
    best: Trained | None = None
    val_probs: np.ndarray | None = None  # of the best epoch
    parameters: int = 0
    seconds: float = 0.0
    error: str | None = None
    traceback: str | None = None
    retryable: bool = False  # the failure may be the machine's
    # Within an epoch: the steps taken, their summed loss and the state of the dropout noise.
    step: int = 0
    loss_sum: float = 0.0
    noise: np.ndarray | None = None
    lr: float = field(init=False)

    def __post_init__(self) -> None:
        self.lr = self.run.recipe.params["finetune_lr" if self.run.pretraining else "lr"]

    @property
    def epoch(self) -> int:
        return len(self.history)

    @property
    def done(self) -> bool:
        params = self.run.recipe.params
        out_of_patience = params["patience"] is not None and self.epoch - self.best_epoch >= params["patience"]
        return self.error is not None or self.epoch >= params["epochs"] or (out_of_patience and not self._is_learning)

    @property
    def _is_learning(self) -> bool:
        """With few steps an epoch, a run can make one constant guess for many epochs while its loss falls."""
        *earlier, last = (scores["val_loss"] for scores in self.history)
        return common_setting(self.run.recipe.config, "wait_for_loss") and last < min(earlier) - _LEAST_FALL_IN_LOSS

    @property
    def metrics(self) -> dict[str, float]:
        """The validation scores of the best epoch."""
        return {name: value for name, value in self.history[self.best_epoch - 1].items() if name.startswith("val_")}

    def fail(self, error: str, traceback: str | None = None, retryable: bool = False) -> None:
        self.error, self.traceback, self.retryable = error, traceback, retryable

    def record(self, scores: dict[str, float]) -> bool:
        """Close an epoch. True if it is the best so far."""
        monitor = self.run.recipe.monitor
        is_best = not self.history or gain(scores, monitor) > gain(self.metrics, monitor)
        if self.history and scores["val_f1_macro"] <= self.history[-1]["val_f1_macro"]:
            self.lr *= self.run.recipe.params["lr_decay"]
        self.history.append(scores)
        limit = common_setting(self.run.recipe.config, "max_train_loss")
        if limit is not None and scores["train_loss"] > limit:
            # Without the epoch or the loss, which the curve has, so that like failures are listed together.
            self.fail(
                f"diverged: the training loss passed {limit:g}. Lower lr, set standardize, or raise max_train_loss"
            )
            return False
        if is_best:
            self.best_epoch = self.epoch
        return is_best
