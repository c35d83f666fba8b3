"""What every shipped model promises."""

import numpy as np
import pytest
import torch
from encoder_families import write_encoder
from support import THREE_CLASSES
from training_support import Bench, curve

from benchmarks.plain_loop import train_alone, train_step
from fusion_models.batch import Batch
from fusion_models.features.extraction import PostFeatures
from fusion_models.features.source import FeatureSource
from fusion_models.metrics import score
from fusion_models.models.registry import MODELS, Architecture
from fusion_models.training.feed import Feed
from fusion_models.training.trained import Trained, predict

CPU = torch.device("cpu")
every_model = pytest.mark.parametrize("model", MODELS)
_NOT_ARCHITECTURE = ("pretrain", "emotion_category", "use_features", "wait_for_loss")  # each has its own tests


def small(model):
    sizes = {"feature_dim": 16, "lstm_hidden": 16, "embedding_dim": 16, "region_grid": 2}
    return {name: size for name, size in sizes.items() if name in Architecture(model).config_class.model_fields}


def bench_on(model, tiny, tmp_path_factory):
    if model == "clip":
        paired = write_encoder("siglip", tmp_path_factory.getbasetemp() / "families")
        tiny = tiny | {"encoders": {"text": paired, "image": paired}}
    return Bench(model, **tiny, **small(model), epochs=3, patience=None, batch_size=32)


@pytest.fixture
def bench(model, tiny, workspace, tmp_path_factory):
    return bench_on(model, tiny, tmp_path_factory)


@pytest.mark.slow
@pytest.mark.parametrize("model", [name for name in MODELS if name != "clip"])  # which would download SigLIP
def test_learns_the_demo_signal_through_the_real_encoders(model):
    sizes = small(model) | ({"region_grid": 7} if "region_grid" in small(model) else {})
    bench = Bench(model, "demo", **sizes, epochs=6, lr=3e-3, standardize=True, patience=None)
    bench.train(member := bench.member())
    assert member.error is None
    assert member.metrics["val_auc"] > 0.65
    assert member.metrics["val_accuracy"] > 0.6


@every_model
def test_packed_equals_a_plain_loop(bench):
    members = [bench.member(lr=1e-3, dropout=0.3), bench.member(lr=3e-3, dropout=0.1, weight_decay=1e-3)]
    bench.train(*members)
    labels = bench.plan.dataset.labels[bench.plan.dataset.validation(0)]
    for member in members:
        alone = train_alone(member.run, bench.prepared)
        np.testing.assert_allclose(curve(member), score(labels, np.stack(alone))["loss"], atol=1e-4)
        np.testing.assert_allclose(member.val_probs, alone[member.best_epoch - 1], atol=1e-4)
    assert curve(members[0]) != curve(members[1])


@every_model
def test_saved_and_loaded_equals_live_whatever_the_batch(bench, tmp_path):
    bench.train(member := bench.member(standardize=True))
    member.best.save(tmp_path / "weights")
    loaded = Trained.load(tmp_path / "weights").model(member.run.recipe, CPU)
    feed = Feed(bench.prepared, member.run)
    together, _ = predict(loaded, feed.batch(feed.validation))
    one_by_one = [predict(loaded, feed.batch(feed.validation[[post]]))[0][0] for post in range(len(together))]
    np.testing.assert_allclose(together, member.val_probs, atol=1e-5)
    np.testing.assert_allclose(one_by_one, together, atol=1e-5)


@every_model
def test_empty_text_gives_a_probability(bench):
    bench.train(member := bench.member(epochs=1))
    features = PostFeatures(bench.plan.corpus.posts[:2].assign(text=["", "shocking hoax"]))
    specs = member.run.recipe.specs
    for job in features.missing(specs.values()):
        job.save(job())
    sources = {name: FeatureSource(features.table(specs[name]), member.best.preprocessor(name), CPU) for name in specs}
    for posts in ([0], [0, 1]):
        batch = Batch({name: source.gather(np.array(posts)) for name, source in sources.items()})
        probs, _ = predict(member.best.model(member.run.recipe, CPU), batch)
        assert 0 < probs[0] < 1


def parameters_without_gradient(bench, member):
    feed, recipe = Feed(bench.prepared, member.run), member.run.recipe
    model = recipe.build(feed.shapes, seed=0)
    posts = feed.training[:64]
    labels, events = torch.tensor(feed.dataset.labels[posts]), torch.tensor(feed.events[posts])
    train_step(model, torch.optim.Adam(model.parameters()), feed.batch(posts), labels, events)
    return [name for name, tensor in model.named_parameters() if tensor.grad is None or not tensor.grad.any()]


@every_model
def test_every_switch_changes_the_result_and_leaves_no_unused_parameter(bench, model):
    kind = Architecture(model).config_class
    bench.train(base := bench.member(epochs=1))
    assert parameters_without_gradient(bench, base) == []
    tried = 0
    for switch in set(kind.switches()) & set(base.run.recipe.params) - set(_NOT_ARCHITECTURE):
        if switch in ("use_text", "use_image") and len(base.run.recipe.specs) == 1:
            continue
        if switch == "standardize" and list(base.run.recipe.specs) == ["words"]:
            continue  # word ids have no scale
        if switch == "similarity_fusion" and model != "clip":
            continue  # idle on these encoders, and tested with the search over encoders
        bench.train(flipped := bench.member(epochs=1, **{switch: not base.run.recipe.params[switch]}))
        assert flipped.error is None, switch
        assert curve(flipped) != curve(base), switch
        assert parameters_without_gradient(bench, flipped) == [], switch
        tried += 1
    assert tried or model == "lstm"


@every_model
def test_three_classes_and_own_features_train_packed_as_alone(model, rich, workspace, tmp_path_factory):
    bench = bench_on(model, rich | {"data": rich["data"] | THREE_CLASSES}, tmp_path_factory)
    members = [bench.member(epochs=2, lr=1e-3, dropout=0.3), bench.member(epochs=2, lr=3e-3, dropout=0.1)]
    bench.train(*members)
    for member in members:
        alone = train_alone(member.run, bench.prepared)
        np.testing.assert_allclose(member.val_probs, alone[member.best_epoch - 1], atol=1e-4)
    assert member.val_probs.shape == (48, 3)
    assert {"meta", "clip"} <= set(member.best.widths)
    assert parameters_without_gradient(bench, member) == []
    feed, loaded = Feed(bench.prepared, member.run), Trained.from_bytes(member.best.to_bytes())
    probs, _ = predict(loaded.model(member.run.recipe, CPU), feed.batch(feed.validation))
    np.testing.assert_allclose(probs, member.val_probs, atol=1e-5)


@pytest.mark.parametrize("model", ["att_mfnn"])
def test_att_mfnn_depends_on_its_emotion_input(bench):
    bench.train(member := bench.member(standardize=True))
    trained, feed = member.best.model(member.run.recipe, CPU), Feed(bench.prepared, member.run)
    batch = feed.batch(feed.validation)
    before, _ = predict(trained, batch)
    batch.features["emotion"] = batch.features["emotion"]._replace(rows=batch.features["emotion"].rows.flip(0))
    assert np.abs(predict(trained, batch)[0] - before).max() > 1e-3


@pytest.mark.parametrize(
    ("model", "defaults"),
    [
        ("bpmf", {"feature_dim": 64, "lr": 1e-3, "batch_size": 128, "epochs": 100, "rank": 5, "grl_lambda": 1}),
        ("att_mfnn", {"feature_dim": 32, "batch_size": 32, "dropout": 0.5, "epochs": 100}),
        ("trimoon", {"feature_dim": 64, "heads": 4, "lstm_hidden": 64, "region_grid": 7}),
        ("pmfd", {"embedding_dim": 200, "lstm_hidden": 256, "region_grid": 14, "max_words": 75, "lr_decay": 0.8}),
    ],
)
def test_defaults_are_the_papers(model, defaults):
    assert defaults.items() <= Architecture(model).config_class().active().items()
