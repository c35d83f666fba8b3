"""A member does not depend on its pack-mates."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from training_support import Bench, curve

from benchmarks.plain_loop import train_alone
from fusion_models.batch import Shapes
from fusion_models.features.encoders import Pinned, pin
from fusion_models.metrics import equalising_weights, score
from fusion_models.models.registry import Architecture
from fusion_models.training.learners import Single, Stack
from fusion_models.training.member import Member
from fusion_models.training.pack import Pack
from fusion_models.training.preparation import add_word_vectors
from fusion_models.training.recipe import Recipe, Run
from search.execution.packing import make_packs

TOLERANCE = 1e-4


@pytest.fixture
def bench(tiny, workspace):
    return Bench("bpmf", **tiny, epochs=4, patience=None, batch_size=32, standardize=True)


def assert_as_alone(bench, members):
    for member in members:
        assert member.error is None
        alone = train_alone(member.run, bench.prepared)
        np.testing.assert_allclose(member.val_probs, alone[member.best_epoch - 1], atol=TOLERANCE)


def losses_alone(bench, member):
    labels = bench.plan.dataset.labels[bench.plan.dataset.validation(0)]
    return score(labels, np.stack(train_alone(member.run, bench.prepared)))["loss"]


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
    pack = Pack(members, bench.prepared)
    assert [(type(learner), len(learner.members)) for learner in pack.learners] == [(Stack, 3), (Stack, 3)]
    pack.train()
    assert_as_alone(bench, members)


def test_seeds_share_a_stack_and_keep_their_own_batches(bench):
    members = [bench.member(seed, dropout=0.3) for seed in range(3)]
    bench.train(*members)
    assert_as_alone(bench, members)
    assert len({tuple(curve(member)) for member in members}) == 3


@pytest.fixture
def trimoon(tiny, workspace, monkeypatch):
    monkeypatch.setattr("fusion_models.layers.sequences._SPLIT_COST", 0)  # so that short posts are chunked too
    return Bench("trimoon", **tiny, feature_dim=8, lstm_hidden=4, region_grid=2, epochs=3, patience=None)


def test_sequence_models_stack_on_one_seed_and_match_solo_runs(trimoon):
    alike = [trimoon.member(lr=1e-3, dropout=0.3), trimoon.member(lr=3e-3, dropout=0), trimoon.member(lr=2e-3)]
    members = [*alike, trimoon.member(seed=1)]
    pack = Pack(members, trimoon.prepared)
    assert [(type(learner), len(learner.members)) for learner in pack.learners] == [(Stack, 3), (Single, 1)]
    pack.train()
    assert_as_alone(trimoon, members)


def test_a_member_moves_between_a_stack_and_training_alone(trimoon):
    trimoon.train(member := trimoon.member(), until=1)
    trimoon.train(mate := trimoon.member(lr=3e-3, epochs=2), until=1)
    assert [type(learner) for learner in Pack([member, mate], trimoon.prepared).learners] == [Stack]
    trimoon.train(member, mate)
    np.testing.assert_allclose(curve(member), losses_alone(trimoon, member), atol=1e-5)


@pytest.mark.parametrize("fixture", ["bench", "trimoon"])
def test_a_repeatable_member_gives_the_same_bits_among_other_recipes(fixture, request):
    bench = request.getfixturevalue(fixture)
    alone, *together = (replace(bench.member(lr=lr), repeatable=True) for lr in (1e-3, 1e-3, 2e-3, 3e-3))
    bench.train(alone)
    for pack in make_packs(together, lambda recipe: 1000, workers=1, limit=10**6):
        assert all(len(learner.members) == 1 for learner in Pack(pack, bench.prepared).learners)
        bench.train(*pack)
    assert together[0].history == alone.history


def test_members_with_different_word_vectors_each_start_from_their_own(tiny, workspace):
    bench, members = Bench("lstm", tiny["data"], epochs=1, embedding_dim=2), []
    for name, lines in {"one.txt": "hoax 3 -3\ncalm -3 3\n", "other.txt": "secret -3 -3\n"}.items():
        (workspace / name).write_text(lines)
        add_word_vectors(bench.plan.dataset, bench.plan.corpus.posts, vectors := pin(name, "word_vectors"))
        recipe = replace(bench.member().run.recipe, encoders={"word_vectors": vectors})
        members.append(Member(Run(recipe, 0), keep_best=True))
    for pack in make_packs(members, lambda recipe: 1000, workers=1, limit=10**6):
        bench.train(*pack)
    assert_as_alone(bench, members)
    assert np.abs(members[0].val_probs - members[1].val_probs).max() > 10 * TOLERANCE


def test_survivors_are_repacked_when_others_stop(bench):
    members = [bench.member(epochs=1), bench.member(epochs=4, lr=3e-3, lr_decay=0.5), bench.member(epochs=2)]
    sizes = []
    pack = Pack(members, bench.prepared)
    for epoch in range(4):
        sizes.append(sum(len(learner.members) for learner in pack.learners))
        pack.train(until=epoch + 1)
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


@pytest.mark.parametrize(("waits", "epochs"), [(True, 6), (False, 3)])
def test_a_run_at_a_constant_guess_goes_on_while_its_loss_falls(bench, waits, epochs):
    member, losses = bench.member(epochs=50, patience=2, wait_for_loss=waits), iter([0.7, 0.69, 0.68, 0.67, 0.6, 0.61])
    while not member.done:
        member.record({"train_loss": 0.7, "val_loss": next(losses), "val_f1_macro": 0.33})
    assert member.epoch == epochs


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


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from([8, 64, 256]), min_size=2, max_size=30), st.integers(2, 8))
def test_packs_keep_all_workers_busy_when_there_is_enough_work(widths, workers):
    bpmf, encoders = Architecture("bpmf"), {"text": Pinned("a", "1"), "image": Pinned("b", "1")}
    configs = [bpmf.config_class(feature_dim=width, lr=1e-3 + n * 1e-5) for n, width in enumerate(widths)]
    members = [Member(Run(Recipe.of(bpmf, config, encoders), 0)) for config in configs]
    packs = make_packs(members, lambda recipe: 10**6 * recipe.params["feature_dim"], workers, 10**12)
    loads = [0] * workers
    for pack in packs:
        loads[loads.index(min(loads))] += sum(member.run.recipe.params["feature_dim"] for member in pack)
    assert max(loads) <= sum(widths) / workers + max(widths) + 1
