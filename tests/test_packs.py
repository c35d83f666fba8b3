"""A member does not depend on its pack-mates."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from training_support import Bench, curve

from benchmarks.plain_loop import train_alone
from fusion_models.batch import Shapes
from fusion_models.features.encoders import Pinned
from fusion_models.models.registry import Architecture
from fusion_models.training.dataset import equalising_weights
from fusion_models.training.learners import Stack
from fusion_models.training.member import Member
from fusion_models.training.pack import Pack
from fusion_models.training.recipe import Recipe, Run
from search.execution.packing import make_packs

TOLERANCE = 1e-4


@pytest.fixture
def bench(tiny, workspace):
    return Bench("bpmf", **tiny, epochs=4, patience=None, batch_size=32, standardize=True)


def assert_as_alone(bench, members):
    for member in members:
        assert member.error is None
        alone = train_alone(member.run, bench.pantry)
        np.testing.assert_allclose(member.val_probs, alone[member.best_epoch - 1], atol=TOLERANCE)


def test_mixed_widths_rates_and_dropout_match_solo_runs(bench):
    members = [
        bench.member(feature_dim=width, lr=lr, dropout=dropout, grl_lambda=strength, loss_weighting=weighting)
        for width in (8, 24)
        for lr, dropout, strength, weighting in (
            (1e-3, 0.5, 1, "none"),
            (5e-3, 0, 0.2, "class"),
            (2e-3, 0.1, 2, "image_group"),
        )
    ]
    pack = Pack(members, bench.pantry)
    assert [(type(learner), len(learner.members)) for learner in pack.learners] == [(Stack, 3), (Stack, 3)]
    pack.train()
    assert_as_alone(bench, members)


def test_seeds_share_a_stack_and_keep_their_own_batches(bench):
    members = [bench.member(seed, dropout=0.3) for seed in range(3)]
    bench.train(*members)
    assert_as_alone(bench, members)
    assert len({tuple(curve(member)) for member in members}) == 3


def test_survivors_are_repacked_when_others_stop(bench):
    members = [bench.member(epochs=1), bench.member(epochs=4, lr=3e-3, lr_decay=0.5), bench.member(epochs=2)]
    sizes = []
    Pack(members, bench.pantry).train(on_epoch=lambda count: not sizes.append(count))
    assert sizes == [3, 2, 1, 1]
    assert_as_alone(bench, members)


@pytest.mark.parametrize("model", ["bpmf", "vqa"])
def test_a_member_goes_on_in_another_pack_as_if_never_stopped(model, tiny, workspace):
    bench = Bench(model, **tiny, epochs=4, patience=None)
    bench.train(whole := bench.member())
    bench.train(paused := bench.member(), bench.member(lr=0.01), until=2)
    assert paused.epoch == 2
    bench.train(moved := pickle.loads(pickle.dumps(paused)))
    np.testing.assert_allclose(curve(moved), curve(whole), atol=1e-5)


def test_a_diverging_member_fails_alone(bench):
    members = [bench.member(lr=1e-3), bench.member(lr=1e30), bench.member(lr=2e-3)]
    bench.train(*members)
    assert "diverged" in members[1].error
    assert_as_alone(bench, members[::2])


def test_patience_counts_epochs_without_a_gain(bench):
    bench.train(member := bench.member(epochs=50, patience=2, lr=1e-9))
    assert (member.best_epoch, member.epoch) == (1, 3)


def test_variants_start_from_the_weights_they_have_in_common():
    bpmf, shapes = Architecture("bpmf"), Shapes({"text": 8, "image": 8}, events=3)
    full, other, reseeded = (
        bpmf.build(bpmf.config_class(use_text=text), shapes, seed).state_dict()
        for text, seed in ((True, 0), (False, 0), (True, 1))
    )
    name = "inputs.image.0.linear.weight"
    assert torch.equal(full[name], other[name])
    assert not torch.equal(full[name], reseeded[name])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=40))
def test_equalising_weights_give_each_group_the_same_total(groups):
    groups = np.array(groups)
    totals = [equalising_weights(groups)[groups == group].sum() for group in set(groups)]
    np.testing.assert_allclose(totals, len(groups) / len(totals), rtol=1e-5)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sets(st.tuples(st.sampled_from([8, 64, 256]), st.sampled_from([32, 64]), st.integers(1, 6), st.integers(0, 2))),
    st.integers(1, 6),
    st.integers(100, 5000),
)
def test_every_member_lands_in_exactly_one_pack_of_its_stream(choices, workers, limit):
    bpmf, encoders = Architecture("bpmf"), {"text": Pinned("a", "1"), "image": Pinned("b", "1")}
    members = [
        Member(Run(Recipe.of(bpmf, bpmf.config_class(feature_dim=width, batch_size=size, lr=lr), encoders), seed))
        for width, size, lr, seed in sorted(choices)
    ]
    packs = make_packs(members, lambda recipe: recipe.params["feature_dim"], workers, limit)
    assert sorted(id(member) for pack in packs for member in pack) == sorted(map(id, members))
    assert all(len({member.run.stream for member in pack}) == 1 for pack in packs)
