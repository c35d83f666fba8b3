"""Settings that format 1 lacked leave its recipes, weights and studies as they were."""

import json
from pathlib import Path
from unittest import mock

import torch
from support import quick_study

from fusion_models.batch import Shapes
from fusion_models.formats import Added, former_values
from fusion_models.layers.heads import Detector
from fusion_models.models.registry import MODELS, Architecture
from fusion_models.training.recipe import Recipe
from search.records.folder import StudyFolder

RELEASED_RECIPE = {
    "model": "bpmf",
    "source": None,
    "params": {
        "use_text": True,
        "use_image": True,
        "lr": 0.005481212761504519,
        "batch_size": 128,
        "epochs": 20,
        "patience": 5,
        "dropout": 0.1,
        "weight_decay": 0.0,
        "lr_decay": 1.0,
        "standardize": False,
        "loss_weighting": "none",
        "clean_text": False,
        "text_layer": -1,
        "max_tokens": 256,
        "text_pooling": "mean",
        "event_classifier": True,
        "grl_lambda": 0.8434563832075275,
        "feature_dim": 16,
        "bilinear_fusion": True,
        "rank": 5,
        "bilinear_dim": None,
        "bilinear_norm": False,
    },
    "encoders": {
        "text": ["google-bert/bert-base-multilingual-cased", "3f076fdb1ab68d5b2880cb87a0886f315b8146f8"],
        "image": ["timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"],
    },
    "monitor": "val_f1_macro",
}


def test_a_released_recipe_keeps_its_key_and_behaviour():
    recipe = Recipe.from_dict(RELEASED_RECIPE)
    assert recipe.key == "094e79c728f593b7"
    assert recipe.params["normalize_fused"] is recipe.config.normalize_fused is False
    assert Recipe.of(recipe.architecture, recipe.config, recipe.encoders).params == recipe.params
    today = recipe.architecture.config_class(**RELEASED_RECIPE["params"])
    assert Recipe.of(recipe.architecture, today, recipe.encoders).key != recipe.key


def test_no_model_loses_the_mark_of_an_added_setting_by_overriding_it():
    for name in MODELS:
        kind = Architecture(name).config_class
        inherited = {key for base in kind.__bases__ for key in former_values(base, Added)}
        assert inherited <= set(former_values(kind, Added)), name


def test_larger_fused_features_sway_neither_head():
    fused = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))
    for normalize in (True, False):
        config = Architecture("bpmf").config_class(normalize_fused=normalize, dropout=0)
        head = Detector(8, config, Shapes({}, 3))
        for part in ("logit", "event_logits"):
            small, large = (getattr(head(scale * fused), part) for scale in (5, 100))
            assert torch.allclose(small, large, atol=1e-4) == normalize


def test_a_study_of_format_1_goes_on_with_its_own_defaults(workspace, tiny):
    space = tiny | {"model": "bpmf", "params": {"lr": {"low": 1e-3, "high": 1e-2}, "epochs": 1}}
    space["search"] = {"trials": 1, "confirm_seeds": 1, "workers": 0}
    assert quick_study(space, "new").summary["best"]["params"]["normalize_fused"] is True
    with mock.patch("search.records.folder.StudyFolder.kept_defaults", return_value=(1, "float32")):
        quick_study(space)
    file = Path("study/study.json")
    manifest = json.loads(file.read_text()) | {"format": 1}
    del manifest["first_format"], manifest["encoder_precision"]
    file.write_text(json.dumps(manifest))
    assert StudyFolder("study").kept_defaults() == (1, "float32")

    for trials in (2, 3):  # the second launch finds the folder in format 2
        study = quick_study(space, **{"search.trials": trials})
        assert not study.trials[["params.normalize_fused", "params.wait_for_loss"]].iloc[-1].any()
    assert json.loads(file.read_text()).items() >= {"format": 2, "first_format": 1, "id": manifest["id"]}.items()
