"""Scores of class probabilities, for many models at once. They agree with scikit-learn."""

import numpy as np

from fusion_models.classes import FAKE_OR_REAL, Classes

CLASS_METRICS = ("precision", "recall", "f1")


def metrics_of(classes: Classes) -> tuple[str, ...]:
    by_class = (f"{metric}_{name}" for name in classes.listed for metric in CLASS_METRICS)
    return "loss", "accuracy", "f1_macro", "auc", *by_class


METRICS = metrics_of(FAKE_OR_REAL)


def score(
    labels: np.ndarray, probs: np.ndarray, weights: np.ndarray | None = None, classes: Classes = FAKE_OR_REAL
) -> dict[str, np.ndarray]:
    """Every metric. labels: [N]; weights: [..., N], broadcast with probs: [..., N] or [..., N, classes].

    AUC is the mean over the classes that are present, each against the rest, and NaN if only one is.
    Every metric is NaN for a row that holds a NaN probability.
    """
    labels = np.asarray(labels)
    is_unscored, weights = np.broadcast_arrays(classes.is_unscored(probs), 1.0 if weights is None else weights)
    probs = np.broadcast_to(probs, weights.shape + classes.shape)
    terms, by_class = post_terms(labels, probs, classes), classes.by_class(probs)
    totals = {name: (term * weights).sum(-1, dtype=np.float64) for name, term in terms.items()}
    ordered_pairs = [
        (weight_below(by_class[label], weights * (labels != label)) * weights * (labels == label)).sum(-1)
        for label in classes.with_own_probability
    ]
    scores = score_totals(classes, **totals, ordered_pairs=np.stack(ordered_pairs))
    # [()] turns one model's 0-d array into a NumPy float, which json and MLflow accept.
    return {name: np.where(is_unscored.any(-1), np.nan, scores[name])[()] for name in metrics_of(classes)}


def post_terms(labels: np.ndarray, probs: np.ndarray, classes: Classes) -> dict[str, np.ndarray]:
    """What each post adds to the totals that `score_totals` reads. All but the loss have the classes as first axis."""
    floor = np.finfo(np.result_type(probs, np.float32)).eps
    by_class = classes.by_class(probs.astype(np.float64))
    each = np.arange(len(classes)).reshape(-1, *[1] * (by_class.ndim - 1))
    is_own, is_called = labels == each, classes.called(probs) == each
    return {
        "loss": -np.log(np.clip(np.where(is_own, by_class, 0).sum(0), floor, 1 - floor)),
        "hits": is_called & is_own,
        "false_alarms": is_called & ~is_own,
        "misses": ~is_called & is_own,
    }


def score_totals(
    classes: Classes,
    loss: np.ndarray,
    hits: np.ndarray,
    false_alarms: np.ndarray,
    misses: np.ndarray,
    ordered_pairs: np.ndarray,
) -> dict[str, np.ndarray]:
    """Metrics from sums over posts.

    `ordered_pairs` counts, for each class with a probability of its own, the pairs of one of its posts and another
    class's that are ranked the right way.
    """
    sizes, errors = hits + misses, false_alarms + misses
    posts = sizes.sum(0)
    pairs = (sizes * (posts - sizes))[classes.with_own_probability]
    by_class = _ratio(hits, hits + false_alarms), _ratio(hits, sizes), _ratio(2 * hits, 2 * hits + errors)
    return {
        "loss": _ratio(loss, posts, np.nan),
        "accuracy": _ratio(hits.sum(0), posts, np.nan),
        # As in scikit-learn, a class that is neither present nor predicted stays out of the macro average.
        "f1_macro": _ratio(by_class[-1].sum(0), (hits + errors > 0).sum(0), np.nan),
        "auc": _ratio(_ratio(ordered_pairs, pairs).sum(0), (pairs > 0).sum(0), np.nan),
    } | {
        f"{metric}_{name}": values[label]
        for metric, values in zip(CLASS_METRICS, by_class, strict=True)
        for label, name in enumerate(classes.names)
    }


def weight_below(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each entry, the weight of the smaller values along the last axis plus half that of the equal."""
    order = np.argsort(values, axis=-1)
    ranked = np.take_along_axis(values, order, -1)
    own = np.take_along_axis(np.broadcast_to(weights, values.shape), order, -1)
    running = np.cumsum(own, -1, dtype=np.float64)
    opens_tie = np.ones(values.shape, bool)
    opens_tie[..., 1:] = ranked[..., 1:] != ranked[..., :-1]
    closes_tie = np.roll(opens_tie, -1, -1)
    before_tie = np.maximum.accumulate(np.where(opens_tie, running - own, 0), -1)
    through_tie = np.minimum.accumulate(np.where(closes_tie, running, np.inf)[..., ::-1], -1)[..., ::-1]
    below = np.empty(values.shape)
    np.put_along_axis(below, order, (before_tie + through_tie) / 2, -1)
    return below


def _ratio(top: np.ndarray, bottom: np.ndarray, empty: float = 0.0) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(np.shape(top), empty), where=bottom > 0)


def effective_count(sizes: np.ndarray) -> float:
    """Kish: the number of equal groups that would carry as much evidence as groups of these sizes."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def lower_is_better(metric: str) -> bool:
    return metric in ("train_loss", "val_loss", "test_loss", "parameters", "epochs_run")


def gain(metrics: dict[str, float], name: str) -> float:
    """The metric, signed so that more is better."""
    return -metrics[name] if lower_is_better(name) else metrics[name]


def equalising_weights(groups: np.ndarray) -> np.ndarray:
    """Weights of mean 1 under which every group counts the same."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return (len(groups) / len(sizes) / sizes[group]).astype(np.float32)
