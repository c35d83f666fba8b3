"""Everything that is settled before training starts. Bad input is refused here."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from fusion_models.config import ModelConfig, PretrainSettings, common_setting
from fusion_models.data.corpus import Corpus, load_corpus
from fusion_models.errors import InputError
from fusion_models.features.encoders import Pinned
from fusion_models.features.kinds import parts_read
from fusion_models.features.precision import default_precision
from fusion_models.features.spec import FLOAT32, FeatureSpec, feature_spec
from fusion_models.formats import former_values, with_former_defaults
from fusion_models.training.dataset import Dataset
from fusion_models.training.preparation import build_dataset, largest_half_of_domains
from search.records.migrations import FORMAT_VERSION
from search.space.document import Document, Key
from search.space.params import MAX_GRID, Impossible
from search.space.schema import Space, parse_space
from search.space.variants import Variant, ablation_variants, full_variant
from search.study.template import Binder, Template


@dataclass(frozen=True)
class Plan:
    document: Document
    space: Space
    corpus: Corpus
    dataset: Dataset
    needs_images: bool
    source_domains: list[str]
    full: Template
    variants: list[Template]
    impossible: dict[str, str]  # variant -> why
    specs: list[FeatureSpec]
    event_spec: FeatureSpec | None  # the text feature to discover events in, if that is needed
    event_role: str  # the key of `encoders` that fixes its encoder
    encoder_places: dict[Pinned, Key]  # where each is named
    first_format: int  # a study that began in format 1 keeps its defaults
    encoder_precision: str  # of every variant that names none

    @property
    def counts(self) -> dict[str, int]:
        dataset = self.dataset
        return {
            "train": len(dataset.training(0)),
            "val": len(dataset.validation(0)),
            "test": len(dataset.tested()),
        }

    @cached_property
    def trial_count(self) -> int:
        """The most trials that the search can run."""
        params, budget = self.full.variant.params, self.space.search.budget
        if not self.space.searches:
            return 0
        if params.grid is None:
            return budget
        distinct: set[str] = set()
        for point in params.grid:
            with suppress(Impossible):
                distinct.add(self.full.recipe(point).key)
            if len(distinct) == budget:
                break
        return len(distinct)


def make_plan(
    document: Document, first_format: int = FORMAT_VERSION, precision: str | None = None, on_cluster: bool = False
) -> Plan:
    """`first_format` and `precision` are those that a study keeps once it has begun."""
    space = parse_space(document)
    if first_format == 1:
        space = with_former_defaults(space)
    full = full_variant(space, document)
    others = ablation_variants(space.ablation, full, document) if space.ablation else []
    impossible = {variant.name: reason for variant in others if (reason := variant.why_impossible())}
    variants = [full, *(variant for variant in others if variant.name not in impossible)]
    _check_searchable(space, variants, document)

    # All variants see the same posts, so what one of them needs holds for all.
    configs = [config for variant in variants for config in variant.params.examples]
    of_images = [config for config in configs if "image" in parts_read(config.reads())]
    have_stand_ins = all(common_setting(config, "image_stand_in") for config in of_images)
    needs_images = space.data.only_posts_with_images or not have_stand_ins
    corpus = load_corpus(space.data, needs_images)
    if of_images and (corpus.posts["image"] == "").all():
        load_corpus(space.data, needs_images=True)  # which refuses, and says where it looked
    source_domains = space.data.source_domains
    if source_domains is None:
        can_pretrain = any(isinstance(config, PretrainSettings) for config in configs)
        source_domains = largest_half_of_domains(corpus.posts) if can_pretrain else []
    try:
        dataset = build_dataset(corpus.posts, source_domains, corpus.inner_folds, space.data.score_by == "groups")
    except InputError as error:
        raise document.error(("data", "source_domains"), str(error)) from None
    dataset.classes, dataset.own_features = corpus.classes, corpus.features

    binder = Binder(document, full.model, space.search.monitor, corpus, dataset)
    if first_format == 1:
        variants = list(map(_with_former_params, variants))
    templates = [binder.template(variant) for variant in variants]
    examples = [recipe for template in templates for recipe in template.examples]
    used = [encoder for recipe in examples for role, encoder in recipe.encoders.items() if role in ("text", "image")]
    event_role, event_encoder = "text", None
    if (dataset.events < 0).all() and any(recipe.params.get("event_classifier") for recipe in examples):
        event_role, event_encoder = binder.event_encoder(full)
        used.append(event_encoder)
    precision = _encoder_precision(space, full, used, precision, on_cluster)
    templates = [template.with_precision(precision) for template in templates]
    recipes = [recipe for template in templates for recipe in template.examples]
    specs = list(dict.fromkeys(spec for recipe in recipes for spec in recipe.specs.values()))
    event_spec = None
    if event_encoder:
        settings = ModelConfig.model_validate({"encoder_precision": precision})
        event_spec = feature_spec("text", settings, {"text": event_encoder})
        specs.append(event_spec)
    return Plan(
        document,
        space,
        corpus,
        dataset,
        needs_images,
        source_domains,
        templates[0],
        templates[1:],
        impossible,
        specs,
        event_spec,
        event_role,
        binder.places,
        first_format,
        precision,
    )


def _encoder_precision(space: Space, full: Variant, used: list[Pinned], kept: str | None, on_cluster: bool) -> str:
    """One for the whole study, so that its variants differ in nothing but what they change."""
    if "encoder_precision" in full.params.axes:
        return str(common_setting(full.params.examples[0], "encoder_precision"))
    encodes_on_this_cpu = not on_cluster and (space.search.device == "cpu" or not torch.cuda.is_available())
    return kept or (default_precision(encoder.name for encoder in used) if encodes_on_this_cpu else FLOAT32)


def _with_former_params(variant: Variant) -> Variant:
    params = variant.params
    return replace(variant, params=params.with_defaults(**former_values(params.architecture.config_class)))


def _check_searchable(space: Space, variants: list[Variant], document: Document) -> None:
    tunes = bool(space.ablation and space.ablation.tune)
    for variant in variants:
        key: Key = ("params",) if variant is variants[0] else ("ablation", "variants", variant.name)
        searched = [name for name in variant.params.searched if variant is variants[0] or name in variant.own_settings]
        if searched and not tunes and not (space.searches and variant is variants[0]):
            cure = "Fix it to one value, or set ablation.tune" + (" or add a search block." if len(key) == 1 else ".")
            is_encoder = searched[0] in variant.params.encoders.searched
            place = (*(() if is_encoder and len(key) == 1 else key), *searched[0].split("."))
            raise document.error(place, f"nothing would choose among these values. {cure}")
        if space.search.sampler == "grid" and variant.params.grid is None:
            raise document.error(
                ("search", "sampler"),
                f"a grid needs a step on every range, and may have {MAX_GRID:,} points at most. "
                "Give fewer values, or use sampler: tpe.",
            )
