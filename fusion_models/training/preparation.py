"""Builds a study's `Dataset` from its posts, and adds what each recipe reads."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from fusion_models.errors import InputError, nearest_name
from fusion_models.features.encoders import Pinned
from fusion_models.features.events import discover_events
from fusion_models.features.store import FeatureTable
from fusion_models.features.words import read_word_vectors, split_words, word_hashes
from fusion_models.training.dataset import Dataset


def _codes(values: pd.Series) -> np.ndarray:
    """A number per distinct value; -1 for an empty one."""
    return pd.factorize(values.where(values != ""), sort=True)[0]


def largest_half_of_domains(posts: pd.DataFrame) -> list[str]:
    development = posts.loc[(posts["split"] != "test") & (posts["domain"] != ""), "domain"]
    sizes = development.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return list(sizes.index[: len(sizes) // 2])


def build_dataset(posts: pd.DataFrame, source_domains: Iterable[str] = ()) -> Dataset:
    source_domains, domains = list(source_domains), set(posts["domain"]) - {""}
    for domain in source_domains:
        if domain not in domains:
            cure = nearest_name(domain, domains) if domains else "The data has no domain column."
            raise InputError(f"source_domains: the data has no domain '{domain}'. {cure}")
    is_test = (posts["split"] == "test").to_numpy()
    images, groups = _codes(posts["image_hash"]), posts["group"].to_numpy()
    dataset = Dataset(
        labels=np.where(is_test, -1, posts["label"]),
        folds=posts["fold"].to_numpy(),
        groups=groups,
        image_groups=np.where(images >= 0, images, len(posts) + groups),
        events=np.where(is_test, -1, _codes(posts["event"])),
        in_source_domain=posts["domain"].isin(source_domains).to_numpy(),
    )
    for on_source in (False, True) if source_domains else ():
        for fold in range(dataset.fold_count):
            parts = dataset.training(fold, on_source), dataset.validation(fold, on_source)
            if any(len(set(dataset.labels[part])) < 2 for part in parts) or not len(dataset.test()):
                raise InputError(
                    f"with the source domains {', '.join(source_domains)}, a split lacks fake or real posts. "
                    "Choose others as data.source_domains, or [] to use every post without pretraining."
                )
    return dataset


def add_discovered_events(dataset: Dataset, text: FeatureTable) -> None:
    posts = np.flatnonzero(dataset.labels >= 0) if dataset.fold_count > 1 else dataset.fitting(0)
    dataset.events[posts] = discover_events(text.read(text.item_of_post[posts]).numpy())


def add_word_vectors(dataset: Dataset, posts: pd.DataFrame, source: Pinned) -> None:
    wanted = {word for text in set(posts["text"][dataset.labels >= 0]) for word in split_words(text)}
    words, vectors = read_word_vectors(Path(source.name), wanted)
    if not words:
        raise InputError(f"{source.name} holds no word of these posts. Name vectors of their language.")
    dataset.word_vectors[source] = word_hashes(words), vectors
