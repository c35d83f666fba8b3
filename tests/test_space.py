import random
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML
from support import command

from fusion_models.errors import InputError
from search.space.document import bundled_spaces, read_document
from search.space.schema import parse_space
from search.space.variants import ablation_variants, full_variant
from search.study.plan import make_plan

pytestmark = pytest.mark.usefixtures("workspace")
PROPERTIES = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])


def parse(content, *assignments):
    Path("space.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    document = read_document("space.yaml", None, list(assignments))
    space = parse_space(document)
    full = full_variant(space, document)
    return space, full, ablation_variants(space.ablation, full, document) if space.ablation else []


@pytest.mark.parametrize(
    ("lines", "line", "words"),
    [
        ("serch: {}", 2, "Did you mean 'search'"),
        ("search:\n  trails: 3", 3, "Did you mean 'trials'"),
        ("search:\n  sampler: tpee", 3, "'tpe'"),
        ("search:\n  objective: test_accuracy", 3, "test split never guides"),
        ("params:\n  lr: 1\n  feature_dims: 3", 4, "Did you mean 'feature_dim'"),
        ("params:\n  lr: {low: 0.1, high: 0.01}", 3, "reversed"),
        ("params:\n  grl_lambda: {low: 0, high: 1, log: true}", 3, "log range cannot reach 0"),
        ("params:\n  lr: {low: 0.1, hihg: 1}", 3, "Did you mean 'high'"),
        ("params:\n  dropout: [0.1, 1.5]", 3, "less than 1"),
        ("params:\n  lr: 0,001", 3, "valid number"),
        ("params:\n  lr: .nan", 3, "finite"),
        ("params:\n  epochs: true", 3, "should be a number"),
        ("params:\n  feature_dim: []", 3, "empty"),
        ("params:\n  use_text: {low: 0, high: 1}", 3, "takes no range"),
        ("params:\n  use_text: false\n  use_image: false", 4, "would read nothing"),
        (
            "params:\n  lr: {choices: [1, 2], when: {epochs: 3}}\n  epochs: {choices: [3, 4], when: {lr: 1}}",
            2,
            "circle",
        ),
        ("params:\n  lr: 1\n  lr: 2", 4, "duplicate key"),
        ("params:\n\tlr: 1", 3, "indent with spaces"),
        ("data: no/such/folder", 2, "does not exist"),
        ("data:\n  path: demo\n  fold: 3", 4, "Did you mean 'folds'"),
        ("ablation:\n  switches: [bilinear]", 3, "Did you mean 'bilinear_"),
        ("ablation:\n  variants:\n    A: {model: eann, rank: 2}", 4, "no setting 'rank'"),
        ("ablation:\n  variants:\n    A: {model: bpfm}", 4, "Did you mean 'bpmf'"),
    ],
)
def test_bad_input_names_file_line_and_cure(lines, line, words):
    with pytest.raises(InputError, match=rf"space\.yaml, line {line}: .*{re.escape(words)}"):
        parse(f"model: bpmf\n{lines}\n")


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("params: {lr: [1, 2]}\nablation: {}", "line 2: params.lr: nothing would choose"),
        ("params: {lr: {low: 1, high: 2}}\nsearch: {sampler: grid}", "line 3: search.sampler: a grid needs a step"),
        ("params: {epochs: {low: 1, high: 1e9}}\nsearch: {sampler: grid}", "10,000 points at most"),
        ("encoders: {text: ./nowhere}", "line 2: encoders.text: .* does not exist"),
    ],
)
def test_a_space_that_cannot_run_is_refused_in_the_plan(lines, words, tiny):
    Path("space.yaml").write_text(f"model: bpmf\n{lines}\n")
    with pytest.raises(InputError, match=words):
        make_plan(read_document("space.yaml", tiny["data"], []))


def test_an_encoder_that_cannot_load_exits_with_2_before_anything_starts(tiny):
    Path("space.yaml").write_text(
        f"model: textual\ndata: {tiny['data']}\nencoders:\n  text: {tiny['encoders']['image']}\n"
    )
    done = command("launch", "space.yaml", check=False)
    assert done.returncode == 2
    assert re.fullmatch(r"error: space\.yaml, line 4: encoders\.text: .*cannot be loaded.*\n", done.stderr)
    assert not Path("mlflow.db").exists()


def test_oversized_files_and_alias_bombs_are_refused():
    with pytest.raises(InputError, match="256 KB"):
        parse("model: bpmf\n" + "# padding\n" * 30_000)
    bomb = "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    for content in (bomb, "model: &loop [*loop]"):
        with pytest.raises(InputError, match="values at most"):
            parse(content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_typed_on_windows_means_the_same(encoding):
    typed = "# 实验\r\nmodel: BPMF\r\nparams:\r\n  lr: 1E-4\r\n  patience: None\r\n  use_image: no\r\n"
    typed += "search: {sampler: TPE}\r\n"
    space, full, _ = parse(typed.encode(encoding))
    config = full.params.config({})
    assert (config.lr, config.patience, config.use_image, space.search.sampler) == (1e-4, None, False, "tpe")


def test_overrides_apply_and_are_named_in_errors():
    space, full, _ = parse("model: bpmf", "search.trials=8", "params.feature_dim=[16,32]", "params.lr=1e-4")
    assert (space.search.trials, full.params.grid) == (8, [{"feature_dim": 16}, {"feature_dim": 32}])
    with pytest.raises(InputError, match=r"--set search.trials=many: "):
        parse("model: bpmf\nsearch: {trials: 3}", "search.trials=many")


def test_paths_start_at_the_space_file_and_a_base_is_merged():
    Path("elsewhere").mkdir()
    Path("elsewhere/posts.csv").touch()
    Path("elsewhere/base.yaml").write_text("model: bpmf\ndata: posts.csv\nparams: {lr: 0.5, epochs: 3}\n")
    space, _, _ = parse("base: elsewhere/base.yaml\nparams: {epochs: 7}\n")
    assert (space.data.path, space.params) == (str(Path("elsewhere/posts.csv").resolve()), {"lr": 0.5, "epochs": 7})


def test_idle_and_conditional_settings_are_not_sampled():
    _, full, _ = parse(
        "model: bpmf\nparams:\n  grl_lambda: [1, 2]\n  event_classifier: [true, false]\n"
        "  dropout: {choices: [0.3, 0.4], when: {event_classifier: false}}\n"
    )
    assert full.params.grid == [
        {"event_classifier": True, "grl_lambda": 1},
        {"event_classifier": True, "grl_lambda": 2},
        {"event_classifier": False, "dropout": 0.3},
        {"event_classifier": False, "dropout": 0.4},
    ]
    assert full.params.config(full.params.grid[0]).dropout == 0.1


@pytest.mark.parametrize(
    ("design", "names"),
    [
        ("leave_one_out", ["no_use_text", "no_event_classifier"]),
        ("add_one", ["none", "only_use_text", "only_event_classifier"]),
        ("factorial", ["all_on", "no_event_classifier", "no_use_text", "no_use_text+no_event_classifier"]),
    ],
)
def test_designs(design, names):
    _, _, variants = parse(f"model: bpmf\nablation: {{design: {design}, switches: [use_text, event_classifier]}}")
    assert [variant.name for variant in variants] == names


@pytest.mark.parametrize("name", bundled_spaces())
def test_bundled_spaces_are_valid(name, tiny):
    document = read_document(name, tiny["data"], [])
    space = parse_space(document)
    full = full_variant(space, document)
    variants = ablation_variants(space.ablation, full, document) if space.ablation else []
    assert [variant.why_impossible() for variant in variants] == [None] * len(variants)
    assert variants or full.params.searched


@PROPERTIES
@given(st.integers(1, 50), st.integers(1, 50), st.sampled_from([None, 1, 3]), st.booleans(), st.integers(0, 99))
def test_draws_lie_in_their_range(low, width, step, log, seed):
    extra = f"step: {step}" if step else f"log: {log}"
    span = f"{{low: {low}, high: {low + width}, {extra}}}"
    _, full, _ = parse(f"model: bpmf\nparams: {{feature_dim: {span}, lr: {span}}}")
    point = full.params.random_point(random.Random(seed))
    assert all(point[name] in full.params.searched[name] and low <= point[name] <= low + width for name in point)
    assert type(point["feature_dim"]) is int


_WORDS = "low high log step when choices lr feature_dim use_text patience rank trials sampler objective seeds design"
_WORDS += " switches variants model bpmf factorial path labels columns text params encoders"
_LEAVES = st.one_of(
    st.none(), st.booleans(), st.integers(-2, 9), st.floats(), st.sampled_from(_WORDS.split()), st.text(max_size=4)
)
_KEYS = st.one_of(st.sampled_from(_WORDS.split()), st.integers(0, 1))
_VALUES = st.recursive(_LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3))
_PLACES = "model data base encoders params params.lr params.patience params.lr.when search search.objective ablation"
_PLACES += " ablation.variants.A ablation.variants.A.lr ablation.variants.A.encoders data.labels"


@settings(PROPERTIES, max_examples=400)
@given(st.sampled_from(_PLACES.split()), _VALUES)
def test_any_value_anywhere_is_accepted_or_refused_with_a_message(place, value):
    for key in reversed(place.split(".")):
        value = {key: value}
    YAML().dump({"model": "bpmf"} | value, Path("drawn.yaml"))
    try:
        assert parse(Path("drawn.yaml").read_bytes())[1].params.examples
    except InputError as error:
        assert re.match(r"space\.yaml, line \d+: ", str(error))


@PROPERTIES
@given(st.text("model: bpmf\n-[]{}&*!|>'\"%@`#?,\t\x00 0", max_size=30) | st.binary(max_size=20))
def test_any_bytes_are_refused_with_a_message(content):
    with pytest.raises(InputError, match=r"space\.yaml"):
        parse(content)
