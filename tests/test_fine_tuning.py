"""The text encoder's top layers train on cached states, beneath any model."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from encoder_families import write_encoder
from support import quick_study
from training_support import Bench, curve

from benchmarks.fine_tuning import train_whole
from benchmarks.plain_loop import train_alone
from benchmarks.whole_encoder import WholeEncoder
from fusion_models.errors import InputError
from fusion_models.features.extractor import release_encoders
from fusion_models.models.registry import MODELS
from fusion_models.training.feed import Feed
from fusion_models.training.learners import Stack
from fusion_models.training.schedule import rate_factor
from fusion_models.training.trained import predict
from search.api import predict as predict_file

TOLERANCE = 1e-4  # as docs/encoders.md states it
QUICK = {"epochs": 3, "patience": None, "batch_size": 32, "lr": 3e-3}
TUNED = {"tune_layers": 1, "encoder_lr": 2e-3}
OWN_MODEL = """
from torch import nn
from fusion_models.config import ModelConfig

class Plain(nn.Module):
    class Config(ModelConfig):
        pass

    def __init__(self, config, shapes):
        super().__init__()
        self.text, self.image = nn.Linear(shapes["text"], 1), nn.Linear(shapes["image"], 1)

    def forward(self, batch):
        return self.text(batch["text"]) + self.image(batch["image"])
"""


@pytest.mark.parametrize(("model", "params"), [("textual", {}), ("trimoon", {"use_image": False, "lstm_hidden": 8})])
def test_training_from_the_cache_equals_training_the_whole_encoder(model, params, tiny, workspace):
    bench = Bench(model, **tiny, **QUICK, **params)
    bench.train(tuned := bench.member(**TUNED))
    bench.train(frozen := bench.member())
    whole = WholeEncoder(tuned.run, bench.plan.corpus.posts["text"].tolist())
    expected = train_whole(whole, tuned.run, Feed(bench.prepared, tuned.run))[tuned.best_epoch - 1]
    np.testing.assert_allclose(tuned.val_probs, expected, atol=TOLERANCE)
    assert np.abs(frozen.val_probs - expected).max() > 20 * TOLERANCE


@pytest.mark.parametrize(
    ("family", "params"),
    [
        ("bert", {"standardize": True, "text_pooling": "mean_max"}),
        ("bert", {"text_layer": 2}),
        ("gpt2", {"lora_rank": 2, "text_pooling": "last"}),
        ("siglip", {}),
        ("clip", {"lora_rank": 2}),
    ],
)
def test_a_tuned_model_starts_as_the_frozen_one(family, params, tiny, workspace):
    bench = Bench("textual", tiny["data"], {"text": write_encoder(family, workspace)}, **params)
    probs = []
    for run in (bench.member().run, bench.member(tune_layers=2).run):
        feed = Feed(bench.prepared, run)
        probs.append(predict(feed.build(run).eval(), feed.batch(feed.validation))[1])
    np.testing.assert_allclose(*probs, atol=1e-4)


@pytest.mark.parametrize("model", [name for name, kind in MODELS.items() if kind.Config.has_use_for("tune_layers")])
def test_every_model_on_a_text_encoder_trains_its_top(model, tiny, workspace):
    bench = Bench(model, **tiny, epochs=1, **({"similarity_fusion": False} if model == "clip" else {}))
    bench.train(member := bench.member(**TUNED))
    start = Feed(bench.prepared, member.run).build(member.run).encoder.state_dict(prefix="encoder.")
    unmoved = [name for name, tensor in start.items() if np.array_equal(member.best.weights[name], tensor)]
    assert len(unmoved) <= 1 < len(start)  # softmax cancels the bias of the keys


@pytest.mark.parametrize("rank", [0, 2])
def test_only_trained_weights_are_kept_and_the_shared_encoder_is_untouched(rank, tiny, workspace):
    bench = Bench("textual", **tiny, **QUICK, **TUNED, lora_rank=rank)
    first, mate, again = bench.member(), bench.member(encoder_lr=1e-2), bench.member()
    bench.train(first, mate)
    release_encoders()
    bench.train(again, until=1)
    bench.train(again := pickle.loads(pickle.dumps(again)))
    assert curve(again) == curve(first) != curve(mate)
    np.testing.assert_allclose(first.val_probs, train_alone(first.run, bench.prepared)[first.best_epoch - 1], atol=1e-4)

    layer = transformers.AutoModel.from_pretrained(tiny["encoders"]["text"]).encoder.layer[-1]
    maps = [module for module in layer.modules() if isinstance(module, torch.nn.Linear)]
    adapters = sum(rank * (module.in_features + module.out_features) for module in maps)
    kept = sum(array.size for name, array in first.best.weights.items() if not name.startswith("model."))
    assert kept == (adapters or sum(parameter.numel() for parameter in layer.parameters()))


@pytest.mark.parametrize(("model", "params"), [("own.py:Plain", {"lora_rank": 2}), ("bpmf", {"standardize": True})])
def test_a_tuned_export_agrees_with_its_study(model, params, tiny, workspace, monkeypatch):
    Path("own.py").write_text(OWN_MODEL)
    encoders = {role: shutil.copytree(path, role) for role, path in tiny["encoders"].items()}
    space = {"model": model, "encoders": encoders, "params": QUICK | TUNED | params, "search": {"confirm_seeds": 1}}
    study = quick_study(tiny | space)
    expected = study.predictions
    study.export("export", quiet=True)
    for folder in ("study", *encoders):
        shutil.rmtree(folder)
    release_encoders()
    monkeypatch.setenv("FUSION_SEARCH_CACHE", str(workspace / "empty"))
    scores = predict_file("export", tiny["data"], quiet=True).set_index("id")
    np.testing.assert_allclose(scores.prob_fake[expected.id], expected.prob_fake, atol=TOLERANCE)
    assert ("peft==" in Path("export/model/requirements.txt").read_text()) == ("lora_rank" in params)


@pytest.mark.parametrize(
    ("model", "params", "cause"),
    [
        ("textual", {"tune_layers": 3}, "has 2 layers. Lower tune_layers"),
        ("textual", {"tune_layers": 2, "text_layer": 1}, "more than lie below text_layer 1"),
        ("textual", {"tune_layers": 2, "text_layer": 3}, "text_layer 3: .* has layers 0 to 2"),
        ("lstm", {"tune_layers": 1}, "params.tune_layers: .*reads no"),
    ],
)
def test_layers_that_do_not_exist_are_refused_before_training(model, params, cause, tiny, workspace):
    with pytest.raises(InputError, match=cause):
        quick_study(tiny | {"model": model, "params": params})


def test_first_pooling_of_a_tuned_causal_model_is_refused_even_with_its_states_cached(tiny, workspace):
    encoders = {"text": write_encoder("gpt2", workspace)}
    Bench("textual", tiny["data"], encoders, **TUNED).member()
    space = {"model": "textual", "encoders": encoders, "params": TUNED | {"text_pooling": ["last", "first"]}}
    with pytest.raises(InputError, match=r"encoders\.text: text_pooling first.*causal"):
        quick_study(tiny | space)
    assert not Path("study/study.json").exists()


@pytest.mark.parametrize("schedule", ["constant", "linear", "cosine"])
def test_schedules_are_those_of_transformers_with_no_idle_first_step(schedule):
    adam = torch.optim.Adam([torch.nn.Parameter(torch.zeros(1))])
    name = "constant_with_warmup" if schedule == "constant" else schedule
    (theirs,) = transformers.get_scheduler(name, adam, 10, 40).lr_lambdas
    expected = [theirs(step + (step < 10)) for step in range(40)]
    assert [rate_factor(step, 40, 0.25, schedule) for step in range(40)] == pytest.approx(expected)


def test_members_of_one_stack_keep_their_own_optimizer_and_schedule_across_a_pause(tiny, workspace):
    bench = Bench("bdann", **tiny, **QUICK, weight_decay=0.5)
    settings = [{}, {"optimizer": "adamw"}, {"schedule": "linear"}, {"schedule": "cosine"}, {"warmup": 0.5}]
    members = [bench.member(**params) for params in settings]
    assert [type(learner) for learner in bench.train(*members, until=1).learners] == [Stack]
    bench.train(*members)
    for member in members:
        alone = train_alone(member.run, bench.prepared)
        np.testing.assert_allclose(member.val_probs, alone[member.best_epoch - 1], atol=1e-5)
    assert len({tuple(curve(member)) for member in members}) == len(settings)
