"""A configuration trained on one seed: one member per validation fold."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from fusion_models.training.member import Member
from fusion_models.training.recipe import Recipe, Run
from search.records.ledger import fit_key

_CURVES = ("train_loss", "val_loss", "val_accuracy", "val_f1_macro")


@dataclass(eq=False)
class Candidate:
    recipe: Recipe
    seed: int
    members: list[Member]

    @classmethod
    def of(cls, recipe: Recipe, seed: int, folds: int, keep_best: bool, repeatable: bool = False) -> "Candidate":
        return cls(recipe, seed, [Member(Run(recipe, seed, fold), keep_best, repeatable) for fold in range(folds)])

    @property
    def key(self) -> str:
        return fit_key(self.recipe.key, self.seed)

    @property
    def error(self) -> str | None:
        return next((member.error for member in self.members if member.error), None)

    @property
    def done(self) -> bool:
        return self.error is not None or all(member.done for member in self.members)

    @property
    def epochs_run(self) -> int:
        return max(member.epoch for member in self.members)

    def curve(self, name: str) -> list[float]:
        """The mean over folds; a fold that has stopped keeps its last value."""
        histories = [member.history for member in self.members if member.history]
        return [
            fmean(history[min(epoch, len(history) - 1)][name] for history in histories)
            for epoch in range(self.epochs_run)
        ]

    def outcome(self) -> dict[str, Any]:
        members = self.members
        outcome: dict[str, Any] = {
            "epochs_run": self.epochs_run,
            "seconds": round(sum(member.seconds for member in members), 3),
            "curves": {name: self.curve(name) for name in dict.fromkeys((*_CURVES, self.recipe.monitor))},
        }
        if self.error:
            return outcome | {"error": self.error}
        by_fold = [member.metrics for member in members]
        metrics = {name: fmean(fold[name] for fold in by_fold) for name in by_fold[0]}
        metrics |= {"parameters": members[0].parameters, "epochs_run": self.epochs_run}
        return outcome | {
            "metrics": metrics,
            "best_epoch": round(fmean(member.best_epoch for member in members)),
        }
