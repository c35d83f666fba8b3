"""Says exactly which numbers a model's feature holds, so that the store can be keyed by it."""

import hashlib
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

from fusion_models.config import EmotionSettings, ModelConfig, PooledTextSettings, WordSettings
from fusion_models.errors import InputError, nearest_name
from fusion_models.features.encoders import Encoders, Pinned

# Raise this when the same spec would give other numbers.
FEATURE_VERSION = 1

IMAGE_FEATURES = frozenset({"image", "regions", "tags"})
SEQUENCE_FEATURES = frozenset({"tokens", "words", "regions", "tags"})
SYMBOL_FEATURES = frozenset({"words", "tags"})
ROLES = {
    "text": ("text",),
    "tokens": ("text",),
    "words": (),
    "emotion": ("lexicon",),
    "image": ("image",),
    "regions": ("image",),
    "tags": ("image",),
}


@dataclass(frozen=True)
class FeatureSpec:
    name: str
    layer: int = -1
    pooling: str = ""
    clean: bool = False
    limit: int = 0  # tokens or words read
    grid: int = 0
    groups: tuple[str, ...] = ()
    sources: tuple[Pinned, ...] = ()

    @cached_property
    def key(self) -> str:
        facts = FEATURE_VERSION, astuple(self)[:-1], [source.revision for source in self.sources]
        return f"{self.name}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:20]}"


def encoder_roles(config: ModelConfig) -> list[str]:
    """The encoders that a config can use."""
    reads = config.reads()
    for name in reads:
        if name not in ROLES:
            raise InputError(f"the model reads an unknown feature '{name}'. {nearest_name(name, ROLES)}")
    roles = [role for name in reads for role in ROLES[name]]
    if "words" in reads:
        roles.append("word_vectors")
    if getattr(config, "emotion_category", False):
        roles.append("emotion_classifier")
    return list(dict.fromkeys(roles))


def feature_specs(config: ModelConfig, encoders: Encoders) -> dict[str, FeatureSpec]:
    return {name: feature_spec(name, config, encoders) for name in config.reads()}


def feature_spec(name: str, config: ModelConfig, encoders: Encoders) -> FeatureSpec:
    def setting(key: str, group: type[ModelConfig] = PooledTextSettings) -> Any:
        # A user's config may read a feature without declaring its settings.
        return getattr(config, key, group.model_fields[key].default)

    sources = tuple(encoders[role] for role in ROLES[name])
    if name in ("text", "tokens"):
        pooling = setting("text_pooling") if name == "text" else ""
        return FeatureSpec(
            name,
            setting("text_layer"),
            pooling,
            setting("clean_text"),
            setting("max_tokens"),
            sources=sources,
        )
    if name == "words":
        return FeatureSpec(name, limit=setting("max_words", WordSettings))
    if name == "emotion":
        groups = (config if isinstance(config, EmotionSettings) else EmotionSettings()).emotion_groups()
        classifier = (encoders["emotion_classifier"],) if "category" in groups else ()
        return FeatureSpec(name, groups=groups, sources=sources + classifier)
    return FeatureSpec(name, grid=getattr(config, "region_grid", 7) if name == "regions" else 0, sources=sources)
