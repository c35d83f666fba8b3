"""Optuna's pruners, asked about single trials at the few epochs where all packs pause."""

from collections.abc import Sequence

import optuna
from optuna.trial import TrialState

from fusion_models.metrics import gain
from search.records.ledger import Entry

_REDUCTION = 3
_TRIALS_REMEMBERED = 150


def pause_epochs(pruner: str, epochs: int) -> list[int]:
    """Stopping a trial in the last third of its epochs would save less than the pause costs."""
    first, factor = min(max(round(epochs / 9), 1), 3), _REDUCTION if pruner == "hyperband" else 2
    rungs = [first * factor**rung for rung in range(12)]
    return [] if pruner == "none" else [epoch for epoch in rungs if epoch <= 2 * epochs / 3]


class Pruner:
    def __init__(self, name: str, objective: str, pauses: list[int], earlier: Sequence[Entry]) -> None:
        self.objective = objective
        pruner = (
            optuna.pruners.HyperbandPruner(pauses[0], pauses[-1], _REDUCTION)
            if name == "hyperband"
            else optuna.pruners.MedianPruner()
        )
        # Hyperband assigns brackets by a hash of the study's name.
        self.study = optuna.create_study(study_name="pruning", direction="maximize", pruner=pruner)
        self.trials: dict[int, optuna.Trial] = {}
        for entry in [entry for entry in earlier if entry.state in ("COMPLETE", "PRUNED")][-_TRIALS_REMEMBERED:]:
            curve = entry.outcome["curves"][objective]
            for epoch in pauses:
                if entry.state == "COMPLETE" or epoch <= len(curve):
                    self.should_stop(entry.number, epoch, curve)
            if trial := self.trials.pop(entry.number, None):
                value = gain(entry.metrics, objective) if entry.state == "COMPLETE" else None
                self.study.tell(trial, value, TrialState[entry.state])

    def should_stop(self, number: int, epoch: int, curve: Sequence[float]) -> bool:
        if number not in self.trials:
            self.trials[number] = self.study.ask()
        trial = self.trials[number]
        trial.report(max(gain({self.objective: value}, self.objective) for value in curve[:epoch]), epoch)
        return trial.should_prune()
