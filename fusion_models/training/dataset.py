"""The posts of a study as training sees them. The test labels are not here."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from fusion_models.classes import FAKE_OR_REAL, Classes
from fusion_models.features.encoders import Pinned
from fusion_models.features.spec import FeatureSpec
from fusion_models.features.store import FeatureTable
from fusion_models.metrics import equalising_weights

if TYPE_CHECKING:
    from fusion_models.data.own_features import OwnFeature


@dataclass(frozen=True)
class OuterFold:
    """What one test fold of a cross-validated study changes in the `Dataset`."""

    is_tested: np.ndarray
    folds: np.ndarray
    events: np.ndarray


@dataclass
class Dataset:
    """Arrays with one value per post."""

    labels: np.ndarray  # -1 on test posts
    folds: np.ndarray  # the fold in which the post validates, or -1
    groups: np.ndarray
    image_groups: np.ndarray
    events: np.ndarray  # -1 where unknown
    in_source_domain: np.ndarray
    tables: dict[FeatureSpec, FeatureTable] = field(default_factory=dict)
    word_vectors: dict[Pinned, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)  # hashes, vectors
    scores_groups: bool = False  # scores count each group once, not each post
    outer_folds: dict[int, OuterFold] = field(default_factory=dict)  # by number, counted from 1
    classes: Classes = FAKE_OR_REAL
    own_features: dict[str, "OwnFeature"] = field(default_factory=dict)

    def testing(self, test_fold: int | None) -> "Dataset":
        """As the models of that fold see it: its posts are the test split. With None, this one."""
        if test_fold is None:
            return self
        outer = self.outer_folds[test_fold]
        labels = np.where(outer.is_tested, -1, self.labels)
        return replace(self, labels=labels, folds=outer.folds, events=outer.events, outer_folds={})

    def views(self) -> list["Dataset"]:
        """This one, and each test fold's."""
        return [self, *map(self.testing, self.outer_folds)]

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    def fitting(self, fold: int) -> np.ndarray:
        """The training posts of source and target domains together."""
        return np.flatnonzero((self.labels >= 0) & (self.folds != fold))

    def training(self, fold: int, on_source_domains: bool = False) -> np.ndarray:
        posts = self.fitting(fold)
        return posts[self.in_source_domain[posts] == on_source_domains]

    def validation(self, fold: int, on_source_domains: bool = False) -> np.ndarray:
        return np.flatnonzero((self.folds == fold) & (self.in_source_domain == on_source_domains))

    def test(self) -> np.ndarray:
        return np.flatnonzero((self.labels < 0) & ~self.in_source_domain)

    def tested(self) -> np.ndarray:
        """The test split or, in a cross-validated study, the posts of all its test folds."""
        return np.sort(np.concatenate([view.test() for view in self.views()]))

    def event_targets(self, fold: int) -> tuple[np.ndarray, int]:
        """Per post, the number of its training event or -1; and how many training events there are."""
        events = self.events[self.fitting(fold)]
        known = np.unique(events[events >= 0])
        return np.where(np.isin(self.events, known), np.searchsorted(known, self.events), -1), max(len(known), 1)

    def score_weights(self, posts: np.ndarray) -> np.ndarray:
        """How much each of these posts counts in a score."""
        return equalising_weights(self.groups[posts]).astype(np.float64) if self.scores_groups else np.ones(len(posts))

    def loss_weights(self, posts: np.ndarray, weighting: str) -> np.ndarray:
        if weighting == "none":
            return np.ones(len(posts), dtype=np.float32)
        return equalising_weights((self.labels if weighting == "class" else self.image_groups)[posts])
