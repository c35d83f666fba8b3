from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.interval_coverage import GROUP_SIZES, NOISES, Noise, draw_study, simulate
from fusion_models.metrics import METRICS, score
from search.statistics import breakdown, compare, factorial_effects, intervals
from search.statistics.inference import holm
from search.statistics.jackknife import MOST_BLOCKS, GroupedPosts

QUIET = Noise(group=0.3, variant_group=0, run_group=0.1, run_post=0.2, run_skill=0.02, run_bias=0.02)


def study(skills, seeds=5, sizes=GROUP_SIZES["equal"]):
    return draw_study(np.random.default_rng(0), sizes, QUIET, seeds, skills)


def rows(table, metric="accuracy"):
    return table[table["metric"] == f"test_{metric}"].set_index(table.columns[0])


@pytest.mark.parametrize(
    ("sizes", "noise", "seeds"), [("equal", "mixed", 3), ("unequal", "mixed", 5), ("unequal", "flips", 10)]
)
def test_coverage_and_false_verdicts(sizes, noise, seeds):
    rates = simulate(GROUP_SIZES[sizes], NOISES[noise], seeds, studies=150)
    assert 0.92 <= rates.score_covered.mean() <= 0.99
    assert 0.92 <= rates.delta_covered.mean() <= 0.99
    assert rates.false_verdict.mean() <= 0.06


@pytest.mark.parametrize("weighted", [False, True])
def test_left_out_scores_equal_scoring_without_the_group(weighted):
    rng = np.random.default_rng(1)
    labels, probs = rng.integers(2, size=60), rng.random((2, 60)).round(1)
    weights = rng.uniform(0.1, 3, 60) if weighted else np.ones(60)
    posts = GroupedPosts(labels, rng.choice(list("abcdefg"), 60), weights)
    scores = posts.scores(probs)
    assert np.allclose(scores.whole, list(score(labels, probs, weights).values()))
    for group in range(7):
        kept = posts.group != group
        assert np.allclose(
            scores.left_out[..., group], list(score(labels[kept], probs[:, kept], weights[kept]).values())
        )


def test_with_seed_noise_alone_it_is_the_paired_t_test():
    labels = np.tile([0, 1], 100)
    right = np.array([0.6, 0.7, 0.75, 0.9])
    full = np.where(labels, right[:, None], 1 - right[:, None])
    table = compare(GroupedPosts(labels, np.arange(200)), {"full": full, "flat": np.full((4, 200), 0.5)}, 1)
    expected = stats.ttest_rel(np.full(4, np.log(2)), -np.log(right))
    found = rows(table, "loss").loc["flat", ["ci_low", "ci_high", "p_holm"]].tolist()
    assert found == pytest.approx([*expected.confidence_interval(), expected.pvalue])


def test_seeds_that_tie_by_chance_prove_nothing():
    labels = np.tile([0, 1], 24)
    full = np.tile(np.where(labels, 0.9, 0.1), (2, 1))
    other = full.copy()
    other[0, 0], other[1, 2] = 0.9, 0.9  # each seed gets one post wrong, and not the same one
    row = rows(compare(GroupedPosts(labels, np.arange(48)), {"full": full, "other": other}, 1)).loc["other"]
    assert row["ci_low"] < row["delta"] < 0 < row["ci_high"] and row["verdict"] == "cannot tell"


def test_verdicts():
    posts, probs = study({"full": 1, "better": 2, "worse": 0.2})
    probs |= {"copy": probs["full"], "nudged": probs["full"] + 1e-6 * (2 * posts.labels - 1)}
    table = compare(posts, probs, majority_label=1)
    for metric in ("accuracy", "loss", "auc"):
        assert rows(table, metric)["verdict"].tolist()[:5] == ["", "helps", "hurts", *["cannot tell"] * 2]
    assert rows(table).loc["majority baseline", ["mean", "verdict"]].tolist() == [
        posts.labels.mean(),
        "worse than ours",
    ]
    assert len(table) == 6 * len(METRICS)


def test_holm_counts_the_variants_and_not_the_baseline():
    assert holm(np.array([0.04, np.nan, 0.01, 0.03])) == pytest.approx([0.06, np.nan, 0.03, 0.06], nan_ok=True)
    posts, probs = study({"full": 1, "worse": 0.8})
    alone = rows(compare(posts, probs, 1))["p_holm"]
    with_copy = rows(compare(posts, probs | {"copy": probs["full"]}, 1))["p_holm"]
    assert with_copy["worse"] / alone["worse"] == pytest.approx(2)
    assert with_copy["majority baseline"] == alone["majority baseline"]


def test_one_seed_one_group_or_a_diverged_run_gets_no_verdict():
    posts, probs = study({"full": 2, "worse": 0}, seeds=1)
    one_seed = compare(posts, probs, 1)
    assert set(one_seed["verdict"]) == {"", "cannot tell"}
    assert rows(one_seed).loc["worse", "ci_high"] < 0
    posts, probs = study({"full": 2, "worse": 0})
    assert set(compare(GroupedPosts(posts.labels, posts.group * 0), probs, 1)["verdict"]) == {"", "cannot tell"}
    probs["worse"][0] = np.nan
    assert rows(compare(posts, probs, 1)).loc["worse", "verdict"] == "cannot tell"


def test_copies_of_a_post_do_not_narrow_the_interval():
    posts, probs = study({"full": 1})
    once = intervals(posts, probs["full"])
    fivefold = intervals(GroupedPosts(posts.labels.repeat(5), posts.group.repeat(5)), probs["full"].repeat(5, axis=1))
    assert np.allclose(list(once.values()), list(fivefold.values()))


def test_many_single_posts_give_the_binomial_interval():
    posts, probs = study({"full": 1}, seeds=1, sizes=np.ones(5 * MOST_BLOCKS, int))
    right = int(((probs["full"][0] >= 0.5) == posts.labels).sum())
    expected = stats.binomtest(right, len(posts.labels)).proportion_ci(method="wilson")
    assert intervals(posts, probs["full"])["accuracy"] == pytest.approx(tuple(expected), abs=5e-4)


def test_a_perfect_score_still_has_an_interval():
    labels = np.tile([0, 1], 10)
    expected = stats.binomtest(20, 20).proportion_ci()
    assert intervals(GroupedPosts(labels, np.arange(20)), labels[None] * 1.0)["accuracy"] == pytest.approx(
        tuple(expected)
    )


def factorial():
    settings = {str(on): dict(zip("abc", on, strict=True)) for on in product((False, True), repeat=3)}
    skills = {name: 0.3 + on["a"] * on["b"] for name, on in settings.items()}
    return *study(skills), settings


def test_factorial_finds_the_planted_effects():
    posts, probs, settings = factorial()
    effects = rows(factorial_effects(posts, probs, settings))
    assert effects.index[effects["verdict"] != "cannot tell"].tolist() == ["a", "b", "a × b"]
    accuracy = np.array([posts.score(cell)["accuracy"].mean() for cell in probs.values()]).reshape(2, 2, 2)
    gain_from_a = accuracy[1] - accuracy[0]
    assert effects.loc["a", "delta"] == pytest.approx(gain_from_a.mean())
    assert effects.loc["a × b", "delta"] == pytest.approx((gain_from_a[1] - gain_from_a[0]).mean())


def test_factorial_with_impossible_cells_uses_complete_pairs_only():
    posts, probs, settings = factorial()
    ran = {name: cell for name, cell in probs.items() if settings[name]["a"] or settings[name]["b"]}
    effects = rows(factorial_effects(posts, ran, settings))
    assert effects["comparisons"].tolist() == [2, 2, 3, 0, 1, 1]
    assert effects["possible"].tolist() == [4, 4, 4, 2, 2, 2]
    assert np.isnan(effects.loc["a × b", "delta"]) and effects.loc["a × b", "verdict"] == "cannot tell"
    everything = rows(factorial_effects(posts, probs, settings))
    assert effects.loc["a", "delta"] == pytest.approx(2 * everything.loc["a", "delta"], abs=0.02)


def test_breakdown_goes_by_position_and_keeps_posts_without_a_value():
    by = pd.Series(["storm", "storm", "storm", None], index=[9, 7, 5, 3])
    probs = np.array([[0.9, 0.9, 0.9, 0.9], [0.9, 0.9, 0.1, 0.9]])
    found = rows(breakdown(np.array([1, 1, 0, 0]), {"full": probs}, by))
    assert found[["posts", "fake"]].T.to_dict("list") == {"storm": [3, 2], "(none)": [1, 0]}
    assert found["mean"].tolist() == pytest.approx([5 / 6, 0])


def test_a_difference_of_scores_has_an_interval_within_one():
    labels = np.arange(40) % 2
    right = np.where(labels, 0.9, 0.1)
    probs = {"full": np.stack([right, right]), "erratic": np.stack([right, 1 - right])}
    rows = compare(GroupedPosts(labels, np.arange(40)), probs, 0).query("variant == 'erratic'").set_index("metric")
    assert rows.loc["test_accuracy", ["ci_low", "ci_high"]].tolist() == [-1, 1]
    assert rows.loc["test_loss", "ci_high"] > 2
