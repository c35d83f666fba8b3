"""Ablation tables in long form: variants against the full model, factorial effects, scores by subset."""

import math
from collections.abc import Collection
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fusion_models.classes import FAKE_OR_REAL, Classes
from fusion_models.metrics import score
from search.statistics.inference import ALPHA, Estimate, estimate, holm, intervals
from search.statistics.jackknife import GroupedPosts, Scores

REFERENCE = "full"
BASELINE = "majority baseline"
ABLATIONS, BASELINES = "ablation", "baseline"  # the families of a table, beside the reference
STUDIES = "study"
# What a gain and a loss are called. An ablation's verdict is on its change.
VERDICTS = {
    ABLATIONS: ("helps", "hurts"),
    BASELINES: ("better than ours", "worse than ours"),
    STUDIES: ("better", "worse"),
}
SMALLEST_DIFFERENCE = 0.0005  # anything less prints as 0.000
_TEST_COLUMNS = ["delta", "ci_low", "ci_high", "p_holm", "verdict", "seeds"]


def compare(
    posts: GroupedPosts, probs: dict[str, np.ndarray], majority_label: int, baselines: Collection[str] = ()
) -> pd.DataFrame:
    """Each variant, and the majority baseline, against "full". probs: [seeds, posts], paired by seed.

    `baselines` names the variants that are other models. They and the ablations are each a family for Holm.
    """
    seeds = _seed_count(probs)
    full = posts.scores(probs[REFERENCE])

    def against_full(name: str, scores: Scores) -> list[dict[str, Any]]:
        return [
            {"variant": name, **test, **_spread(by_seed)}
            for test, by_seed in zip(_tests(scores - full, posts), scores.whole, strict=True)
        ]

    reference = pd.DataFrame(against_full(REFERENCE, full))
    reference = reference.assign(ci_low=np.nan, ci_high=np.nan, p_holm=np.nan, verdict="", family=REFERENCE)
    ablations, models = (
        [row for name in names for row in against_full(name, posts.scores(probs[name]))]
        for names in ([name for name in probs if name not in (REFERENCE, *baselines)], baselines)
    )
    baseline = posts.scores(posts.classes.constant(majority_label, seeds, len(posts.labels)))
    baseline.whole[posts.metrics.index("loss")] = np.nan  # it gives a label, not a probability
    families = [(ablations, ABLATIONS), (models, BASELINES), (against_full(BASELINE, baseline), BASELINES)]
    judged = [_judge(rows, family).assign(family=family) for rows, family in families if rows]
    table = pd.concat([reference, *judged], ignore_index=True)
    return table[["variant", "metric", "mean", "std", *_TEST_COLUMNS, "family"]]


def against_first(studies: dict[str, tuple[GroupedPosts, list[int], np.ndarray]]) -> pd.DataFrame:
    """Each study's scores, and its difference from the first. A study is its posts, seeds and probs: [seeds, posts].

    The posts differ only in their test folds. Differences are paired by post, and by seed where those are the same.
    """
    rows = []
    for name, (posts, seeds, probs) in studies.items():
        scores = posts.score(probs)
        for metric, (low, high) in intervals(posts, probs).items():
            bounds = {"low": low, "high": high, "seeds": len(seeds)}
            rows.append({"study": name, "metric": f"test_{metric}", **_spread(scores[metric]), **bounds})
    (_, (first_posts, first_seeds, first_probs)), *others = studies.items()
    tests = []
    for name, (own_posts, seeds, probs) in others:
        posts = own_posts if first_posts.folds is None else first_posts
        own, first = posts.scores(probs), posts.scores(first_probs)
        found = estimate(own - first, posts) if seeds == first_seeds else estimate(own, posts, minus=first)
        tests += [{"study": name, **test} for test in _tests_of(found, min(len(seeds), len(first_seeds)))]
    columns = ["study", "metric", *_TEST_COLUMNS[:-1]]
    judged = _judge(tests, STUDIES)[columns] if tests else pd.DataFrame(columns=columns)
    return pd.DataFrame(rows).merge(judged, how="left").fillna({"verdict": ""})


def factorial_effects(
    posts: GroupedPosts,
    probs: dict[str, np.ndarray],
    settings: dict[str, dict[str, bool]],
) -> pd.DataFrame:
    """Main effects (on minus off) and two-way interactions (a difference of differences) of switches.

    An effect is averaged over the settings of the other switches at which all its cells were run:
    `comparisons` of the `possible` ones. With none it is NaN.
    """
    seeds = _seed_count(probs)
    switches = list(next(iter(settings.values())))
    cells = {
        frozenset(switch for switch in switches if setting[switch]): posts.scores(probs[name])
        for name, setting in settings.items()
        if name in probs
    }
    unknown = posts.scores(np.full((seeds, len(posts.labels), *posts.classes.shape), np.nan))
    rows = []
    for effect in [*combinations(switches, 1), *combinations(switches, 2)]:
        corners = [on for size in range(len(effect) + 1) for on in combinations(effect, size)]
        signs = {frozenset(on): (-1) ** (len(effect) - len(on)) for on in corners}
        others = [rest for rest in cells if rest.isdisjoint(effect) and all(rest | on in cells for on in signs)]
        terms = (cells[rest | on] * (sign / len(others)) for rest in others for on, sign in signs.items())
        first = next(terms, unknown)
        support = {"comparisons": len(others), "possible": 2 ** (len(switches) - len(effect))}
        tests = _tests(sum(terms, first), posts, largest=len(effect))
        rows += [{"effect": " × ".join(effect), **test, **support} for test in tests]
    return _judge(rows)[["effect", "metric", *_TEST_COLUMNS, "comparisons", "possible"]]


def breakdown(
    labels: np.ndarray,
    probs: dict[str, np.ndarray],
    by: pd.Series,
    weights: np.ndarray | None = None,
    classes: Classes = FAKE_OR_REAL,
) -> pd.DataFrame:
    """Each variant's scores within each value of `by`, such as an event or a domain, largest first."""
    subsets = by.astype("string").fillna("").replace("", "(none)")
    rows = []
    for subset, size in subsets.value_counts().items():
        chosen = (subsets == subset).to_numpy(bool)
        own_labels, own_weights = np.asarray(labels)[chosen], None if weights is None else weights[chosen]
        counts = classes.counts(own_labels)
        counts = {"fake": counts["fake"]} if classes == FAKE_OR_REAL else {f"posts_{k}": n for k, n in counts.items()}
        facts = {"subset": subset, "posts": size, **counts}
        for name, variant in probs.items():
            for metric, by_seed in score(own_labels, np.atleast_2d(variant)[:, chosen], own_weights, classes).items():
                rows.append({**facts, "variant": name, "metric": f"test_{metric}", **_spread(by_seed)})
    return pd.DataFrame(rows)


def _seed_count(probs: dict[str, np.ndarray]) -> int:
    shapes = {name: np.atleast_2d(variant).shape for name, variant in probs.items()}
    if len(set(shapes.values())) != 1:
        raise ValueError(f"Paired variants need the same seeds and posts, but the shapes are {shapes}.")
    return next(iter(shapes.values()))[0]


def _spread(by_seed: np.ndarray) -> dict[str, float]:
    return {"mean": by_seed.mean(), "std": by_seed.std(ddof=1) if len(by_seed) > 1 else math.nan}


def _tests(contrast: Scores, posts: GroupedPosts, largest: int = 1) -> list[dict[str, Any]]:
    return _tests_of(estimate(contrast, posts), contrast.whole.shape[1], largest)


def _tests_of(estimates: dict[str, Estimate], seeds: int, largest: int = 1) -> list[dict[str, Any]]:
    """`largest` is the most that the contrast can be in a score from 0 to 1."""
    return [
        {
            "metric": f"test_{metric}",
            "delta": found.mean,
            "ci_low": np.clip(found.mean - found.margin(), -limit, limit),
            "ci_high": np.clip(found.mean + found.margin(), -limit, limit),
            "p": found.p_value() if seeds > 1 else math.nan,  # one seed says nothing of seed noise
            "seeds": seeds,
        }
        for metric, found in estimates.items()
        for limit in [math.inf if metric == "loss" else largest]
    ]


def _judge(rows: list[dict[str, Any]], family: str = ABLATIONS) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    table["p_holm"] = table.groupby("metric")["p"].transform(lambda p: holm(p.to_numpy()))
    is_clear = (table["p_holm"] < ALPHA) & (table["delta"].abs() >= SMALLEST_DIFFERENCE)
    is_gain = (table["delta"] > 0) != (table["metric"] == "test_loss")
    table["verdict"] = np.where(is_clear, np.where(is_gain, *VERDICTS[family]), "cannot tell")
    return table
