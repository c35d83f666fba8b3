"""Words for an ablation's rows: what each is called, and what it changed."""

import re
from pathlib import Path
from typing import Any

from fusion_models.features.encoders import Pinned
from fusion_models.training.recipe import Recipe
from search.console.terminal import shown
from search.records.model_names import model_name
from search.space.variants import UNIMODAL, Variant

_WORDS = {"lr": "learning rate", "dim": "dimension", "grl": "GRL", "lstm": "LSTM", "bilstm": "BiLSTM"}


def encoder_name(encoder: Pinned) -> str:
    return Path(encoder.name).name if Path(encoder.name).is_absolute() else encoder.name


def in_words(setting: str) -> str:
    if setting == "use_features":
        return "own features"
    if setting.startswith("encoders."):
        return f"{setting.removeprefix('encoders.')} encoder"
    words = setting.removeprefix("use_").replace("co_attention", "co-attention").split("_")
    return " ".join(_WORDS.get(word, word) for word in words)


def designed_label(variant: Variant) -> str:
    """For a variant that a design named, not the user."""
    if variant.name in UNIMODAL:
        return in_words(variant.name).capitalize()
    if variant.name.startswith("only_"):
        return f"Only {in_words(variant.name.removeprefix('only_'))}"
    off = [in_words(switch) for switch, is_on in variant.changes.items() if not is_on]
    return f"w/o {', '.join(off)}" if off else "All stages"


def change(variant: Variant, recipe: Recipe, full: Recipe) -> str:
    """What the space file changed, and any other encoder. What tuning chose is in `chosen_settings`."""
    parts = []
    if recipe.architecture != full.architecture:
        name = model_name(recipe.architecture.name)
        parts.append("another model" if name.lower() == variant.name.lower() else f"the {name} model")
    for setting, typed in variant.changes.items():
        value = recipe.params.get(setting, typed)
        if setting in variant.params.searched:
            parts.append(f"{in_words(setting)} tuned over {variant.params.searched[setting]}")
        elif recipe.architecture != full.architecture or value != full.params.get(setting):
            parts.append(_changed_setting(setting, value, recipe))
    parts += [
        f"{in_words(role)} encoder {encoder_name(encoder)}"
        for role, encoder in recipe.encoders.items()
        if encoder != full.encoders.get(role, encoder)
    ]
    stage = "similarity_fusion"  # it goes by itself with encoders that are no pair
    is_lost = recipe.architecture == full.architecture and full.params.get(stage) and recipe.params.get(stage) is False
    if is_lost and stage not in variant.changes:
        parts.append(_changed_setting(stage, False, recipe))
    return "; ".join(parts)


def _changed_setting(setting: str, value: Any, recipe: Recipe) -> str:
    if not isinstance(value, bool):
        return f"{in_words(setting)} {shown(value)}"
    description = recipe.architecture.config_class.model_fields[setting].description or ""
    if not value and (instead := re.search(r"; off: ([^(;]+)", description)):
        return f"{in_words(setting)} replaced: {instead[1].strip()}"
    return f"{in_words(setting)} {'on' if value else 'removed'}"


def chosen_settings(variant: Variant, recipe: Recipe) -> dict[str, Any]:
    encoders = variant.params.encoders
    roles = sorted({role for setting in encoders.searched for role in encoders.roles(setting)} & set(recipe.encoders))
    settings = {name: recipe.params[name] for name in variant.params.searched if name in recipe.params}
    return settings | {f"encoders.{role}": encoder_name(recipe.encoders[role]) for role in roles}
