"""Encoders in bfloat16: when it is the default, and what a study, its cache and its export then hold."""

import shutil

import pytest
from support import quick_study

from fusion_models.errors import InputError
from fusion_models.features import precision
from fusion_models.features.encoders import DEFAULT_IMAGE, DEFAULT_TEXT
from search.api import predict
from search.console.terminal import Terminal
from search.records.folder import StudyFolder
from search.records.ledger import FITS
from search.space.document import read_document
from search.study.features import StudyFeatures
from search.study.plan import make_plan

pytestmark = pytest.mark.usefixtures("workspace")


@pytest.fixture
def machine(tiny, monkeypatch):
    """Sets whether the processor has bfloat16. The tiny encoders count as measured."""
    monkeypatch.setattr(precision, "_MEASURED", {*precision._MEASURED, *tiny["encoders"].values()})

    def set_up(has_bfloat16):
        monkeypatch.setattr(precision, "_has_bfloat16", lambda device: has_bfloat16)

    set_up(True)
    return set_up


@pytest.fixture
def space(tiny):
    params = {"epochs": 2, "feature_dim": 8, "lr": [0.01, 0.02, 0.03]}
    return tiny | {"model": "bpmf", "params": params, "search": {"trials": 2, "confirm_seeds": 1, "device": "cpu"}}


def precisions(plan):
    return {spec.precision for spec in plan.specs if spec.kind.method.runs_encoder}


def test_it_is_the_default_only_for_measured_encoders_on_a_processor_that_has_it(machine):
    usual = [DEFAULT_TEXT["en"], DEFAULT_IMAGE]
    assert precision.default_precision(usual) == "bfloat16"
    assert precision.default_precision([*usual, "google-t5/t5-small"]) == "float32"
    machine(False)
    assert precision.default_precision(usual) == "float32"


def test_variants_and_events_share_the_studys_precision(machine, space):
    space |= {"ablation": {"variants": {"other": {"model": "textual"}}}}
    assert precisions(make_plan(read_document(space, None, []))) == {"bfloat16"}
    assert precisions(make_plan(read_document(space, None, ["params.encoder_precision=float32"]))) == {"float32"}
    assert precisions(make_plan(read_document(space, None, []), on_cluster=True)) == {"float32"}
    assert precisions(make_plan(read_document(space, None, []), first_format=1, precision="float32")) == {"float32"}
    with pytest.raises(InputError, match="cannot be searched"):
        make_plan(read_document(space, None, ["params.encoder_precision=[float32, bfloat16]"]))


def test_the_encoder_that_finds_the_events_must_be_measured_too(machine, space, tmp_path):
    other = shutil.copytree(space["encoders"]["text"], tmp_path / "other")
    plan = make_plan(read_document(space, None, [f"encoders.events={other}", "data.columns.event=null"]))
    assert plan.event_spec.sources[0].name == str(other)
    assert precisions(plan) == {"float32"}


def test_tags_are_never_rounded(machine, tiny):
    plan = make_plan(read_document(tiny | {"model": "m_model", "search": {"device": "cpu"}}, None, []))
    found = {spec.name: spec.precision for spec in plan.specs}
    assert (found["regions"], found["tags"]) == ("bfloat16", "float32")


def test_rounded_features_are_close_and_have_a_cache_of_their_own(machine, space):
    rows = {}
    for name in ("float32", "bfloat16"):
        plan = make_plan(read_document(space, None, [f"params.encoder_precision={name}"]))
        features = StudyFeatures(plan, Terminal(quiet=True))
        features.extract(features.missing(plan.specs))
        tables = {spec.name: features.posts.table(spec) for spec in plan.specs}
        rows[name] = {kind: table.read(table.item_of_post) for kind, table in tables.items()}
    for kind, exact in rows["float32"].items():
        assert 0 < (rows["bfloat16"][kind] - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_a_study_keeps_its_precision_on_another_machine(machine, space, has_bfloat16):
    machine(has_bfloat16)
    study = quick_study(space)
    machine(not has_bfloat16)
    quick_study(space, **{"search.trials": 3})
    folder, again = StudyFolder(study.path), quick_study(study.path / "best.yaml", "again")
    recipes = [entry.facts["recipe"] for entry in folder.finished_trials() + folder.finished_trials(FITS)]
    assert {recipe["params"]["encoder_precision"] for recipe in recipes} == {"bfloat16" if has_bfloat16 else "float32"}
    assert again.predictions.equals(study.predictions)


def test_an_export_rounds_as_its_study_did_where_the_processor_can(machine, space, monkeypatch):
    study = quick_study(space)
    model, posts = study.export(quiet=True), study.predictions
    monkeypatch.setenv("FUSION_SEARCH_CACHE", "empty")
    gaps = []
    for has_bfloat16 in (True, False):
        machine(has_bfloat16)
        gaps.append((predict(model, posts[["text", "image"]], quiet=True).prob_fake - posts.prob_fake).abs().mean())
    assert gaps[0] < gaps[1] < 0.01
