"""A model's test scores, and its scores with each group of posts left out in turn."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusion_models.metrics import METRICS, post_terms, score_totals, weight_below

MOST_BLOCKS = 2000


@dataclass(frozen=True)
class Scores:
    """Scores of one model, or a weighted sum of several models' scores."""

    whole: np.ndarray  # [metrics, seeds]
    left_out: np.ndarray  # [metrics, seeds, groups]

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.whole + other.whole, self.left_out + other.left_out)

    def __mul__(self, weight: float) -> "Scores":
        return Scores(self.whole * weight, self.left_out * weight)

    def __sub__(self, other: "Scores") -> "Scores":
        return self + other * -1


class GroupedPosts:
    """The test posts: their labels, and the groups (same image or text) in which they were sampled."""

    def __init__(self, labels: np.ndarray, groups: np.ndarray) -> None:
        self.fake = np.asarray(labels) == 1
        codes, _ = pd.factorize(np.asarray(groups), sort=True, use_na_sentinel=False)
        # Unions of independent groups are independent too, so a large test set is dealt into blocks.
        size_rank = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
        self.group = size_rank[codes] % MOST_BLOCKS
        self.sizes = np.bincount(self.group)
        # Kish: the number of equal groups that would carry as much evidence.
        self.effective_groups = float(self.sizes.sum() ** 2 / np.square(self.sizes).sum())

    def scores(self, probs: np.ndarray) -> Scores:
        """probs: [seeds, posts]. A seed with a NaN probability scores NaN."""
        stacked = np.stack([self._one_seed(row) for row in np.atleast_2d(probs)], axis=1)
        return Scores(stacked[..., -1], stacked[..., :-1])

    def _one_seed(self, probs: np.ndarray) -> np.ndarray:
        """[metrics, groups + 1]: every total less each group's part in it, and at the end less nothing."""
        parts = {name: self._by_group(term) for name, term in post_terms(self.fake, probs).items()}
        totals = {name: part.sum() - part for name, part in parts.items()}

        reals_below, fakes_below = weight_below(probs, ~self.fake), weight_below(probs, self.fake)
        ordered_pairs = np.where(self.fake, reals_below, self.fake.sum() - fakes_below)
        # A pair inside one group is counted at both its posts. Sorting by group, then rank, finds those.
        reals = self._by_group(~self.fake)
        place = self.group * len(probs) + reals_below + fakes_below
        inside = weight_below(place, ~self.fake) - (reals.cumsum() - reals)[self.group]
        totals["ordered_pairs"] = ordered_pairs.sum() / 2 - self._by_group(ordered_pairs - inside * self.fake)

        scores = score_totals(**totals)
        return np.where(np.isnan(probs).any(), np.nan, [scores[name] for name in METRICS])

    def _by_group(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.group, values, len(self.sizes) + 1)
