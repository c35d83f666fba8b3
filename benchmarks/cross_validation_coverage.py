"""How often cross-validated intervals cover the truth, with real learners retrained on each fold.

python -m benchmarks.cross_validation_coverage [--studies 400]
"""

import argparse
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks.interval_coverage import Rates, judge, rate_cells
from fusion_models.data.splits import deal_folds, hold_out
from fusion_models.metrics import METRICS, equalising_weights, score
from search.statistics import GroupedPosts

VARIANTS = ("full", "same 1", "same 2", "same 3", "same 4", "worse")
GROUP_SIZES = {
    "equal": np.full(300, 2),
    "unequal": np.ceil(130 / np.arange(1, 301)).astype(int),  # 944 posts, the largest group 14%
}
# How far apart the classes lie in the features that the equal variants share, and in each one's own.
SIGNALS = {"none": (0.0, 0.0), "shared": (0.9, 0.0), "both": (0.8, 0.8)}
_WIDTH = 20  # of each of those two blocks
_FRESH_POSTS = 1000  # on which the true score is taken


class Fold(NamedTuple):
    """Features are [variants, posts, width]."""

    training: np.ndarray
    labels: np.ndarray
    validation: np.ndarray
    validation_labels: np.ndarray
    test: np.ndarray


Learner = Callable[[Fold, int, np.random.Generator], np.ndarray]  # test logits: [variants, seeds, posts]


def _best_on_validation(fold: Fold, candidates: np.ndarray) -> np.ndarray:
    """candidates: logits [choices, variants, validation and test posts, seeds]."""
    validation, test = np.split(candidates, [len(fold.validation_labels)], axis=2)
    losses = np.logaddexp(0, validation * (1 - 2 * fold.validation_labels)[:, None]).sum(2, keepdims=True)
    return np.take_along_axis(test, losses.argmin(0)[None], 0)[0].swapaxes(1, 2)


def ridge(fold: Fold, seeds: int, rng: np.random.Generator) -> np.ndarray:
    """Validation chooses the penalty. A seed only hides a tenth of the features, so the data decides nearly all."""
    transposed, width = fold.training.swapaxes(1, 2), fold.training.shape[2]
    kept = rng.random((len(transposed), seeds, width, 1)) > 0.1
    gram = (transposed @ fold.training)[:, None] * kept * kept.swapaxes(2, 3)
    target = (transposed @ (4.0 * fold.labels - 2))[:, None, :, None] * kept
    weights = np.stack([np.linalg.solve(gram + penalty * np.eye(width), target) for penalty in (10, 100, 1000)])
    return _best_on_validation(fold, np.hstack([fold.validation, fold.test]) @ weights[..., 0].swapaxes(2, 3))


def network(fold: Fold, seeds: int, rng: np.random.Generator, hidden: int = 4, epochs: int = 12) -> np.ndarray:
    """One hidden layer, trained by gradient descent with momentum. Validation chooses the epoch."""
    variants, posts, width = fold.training.shape
    own_units = np.eye(seeds, dtype=np.float32).repeat(hidden, 0)  # all seeds' layers lie side by side
    first = rng.normal(0, width**-0.5, (variants, width, seeds * hidden)).astype(np.float32)
    second = rng.normal(0, hidden**-0.5, (variants, seeds * hidden, 1)).astype(np.float32) * own_units
    first_step, second_step = np.zeros_like(first), np.zeros_like(second)
    held_out, by_epoch = np.hstack([fold.validation, fold.test]), []
    for _ in range(epochs):
        units = np.tanh(fold.training @ first)
        errors = (expit(units @ second) - fold.labels[:, None].astype(np.float32)) / posts
        through_units = errors @ second.swapaxes(1, 2) * (1 - units**2)
        first_step = 0.7 * first_step + fold.training.swapaxes(1, 2) @ through_units
        second_step = 0.7 * second_step + units.swapaxes(1, 2) @ errors * own_units
        first, second = first - first_step, second - second_step
        by_epoch.append(np.tanh(held_out @ first) @ second)
    return _best_on_validation(fold, np.stack(by_epoch))


LEARNERS: dict[str, Learner] = {"ridge": ridge, "network": network}


def _draw_posts(
    rng: np.random.Generator, groups: np.ndarray, signal: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Labels, and each variant's features. A group has one label, and its posts look alike."""
    labels, shape = rng.integers(2, size=groups.max() + 1)[groups], (len(VARIANTS) + 1, _WIDTH)
    blocks = 0.9 * rng.standard_normal((groups.max() + 1, *shape), np.float32)[groups]
    blocks += 0.4 * rng.standard_normal((len(groups), *shape), np.float32)
    distances = np.array([signal[0], *[signal[1]] * len(VARIANTS)])
    blocks += ((2 * labels - 1)[:, None] * distances / _WIDTH**0.5)[..., None]
    shared, *own = blocks.swapaxes(0, 1)
    features = np.stack([np.hstack([shared, block, np.ones_like(block[:, :1])]) for block in own])
    features[-1, :, : _WIDTH * 3 // 4] = 0  # the worse variant lacks most of the shared features
    return labels, features


class Study(NamedTuple):
    labels: np.ndarray
    groups: np.ndarray
    folds: np.ndarray
    probs: np.ndarray  # [variants, seeds, posts], each from the models of the post's fold
    fresh_scores: np.ndarray  # [variants, metrics], of the same models on posts that are in no fold


def draw_study(
    rng: np.random.Generator, learner: Learner, sizes: np.ndarray, signal: tuple[float, float], folds: int, seeds: int
) -> Study:
    groups = np.repeat(np.arange(len(sizes) + _FRESH_POSTS), [*sizes, *[1] * _FRESH_POSTS])
    labels, features = _draw_posts(rng, groups, signal)
    posts, fresh = np.split(np.arange(len(groups)), [sizes.sum()])
    test_fold = np.concatenate([deal_folds(groups[posts], labels[posts], folds, rng), fresh % folds])
    probs = np.empty((len(VARIANTS), seeds, len(groups)))
    for number in range(folds):
        rest, tested = posts[test_fold[posts] != number], test_fold == number
        validates = hold_out(groups[rest], labels[rest], 0.15, rng)
        train, val = rest[~validates], rest[validates]
        fold = Fold(features[:, train], labels[train], features[:, val], labels[val], features[:, tested])
        probs[..., tested] = expit(learner(fold, seeds, rng))
    fresh_scores = np.stack([by_seed.mean(1) for by_seed in score(labels[fresh], probs[..., fresh]).values()], 1)
    return Study(labels[posts], groups[posts], test_fold[posts], probs[..., posts], fresh_scores)


def simulate(
    learner: Learner, sizes: np.ndarray, signal: tuple[float, float], studies: int, folds: int = 5, seeds: int = 3
) -> Iterator[tuple[str, Rates]]:
    """By post and, where that differs, by group. The truth is the mean over all data sets, folds and seeds."""
    rng = np.random.default_rng(folds)
    drawn = [draw_study(rng, learner, sizes, signal, folds, seeds) for _ in range(studies)]
    truth = np.mean([study.fresh_scores for study in drawn], axis=0)
    truth[:-1] = truth[:-1].mean(0)  # equal by symmetry
    for unit in ("posts", "groups") if np.ptp(sizes) else ("posts",):
        outcomes = []
        for labels, groups, test_fold, probs, _ in drawn:
            posts = GroupedPosts(labels, groups, equalising_weights(groups) if unit == "groups" else None, test_fold)
            outcomes.append(judge(posts, dict(zip(VARIANTS, probs, strict=True)), truth))
        yield unit, Rates(*np.mean(outcomes, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=400, help="simulated studies for each row")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    print(f"Percentages for accuracy, with the range over all {len(METRICS)} metrics in brackets.\n")
    print("| learner | signal | groups | score by | score covered | difference covered | false verdict | drop found |")
    print("| --- " * 8 + "|")
    for learner, signal, sizes in product(LEARNERS, SIGNALS, GROUP_SIZES):
        scenario = LEARNERS[learner], GROUP_SIZES[sizes], SIGNALS[signal]
        for unit, rates in simulate(*scenario, options.studies, options.folds, options.seeds):
            print(f"| {learner} | {signal} | {sizes} | {unit} | {rate_cells(rates)} |", flush=True)


if __name__ == "__main__":
    main()
