"""The winners of finished studies, grouped by the posts that they were tested on."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusion_models.errors import InputError
from fusion_models.metrics import equalising_weights
from search.records.folder import StudyFolder
from search.records.looks import count_looks
from search.records.model_names import model_name
from search.statistics import GroupedPosts, against_first


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame  # a row for each study and metric; `test_set` is shared by the studies that are paired
    notes: list[str]


@dataclass(frozen=True)
class _Tested:
    name: str
    folder: StudyFolder
    summary: dict[str, Any]
    posts: pd.DataFrame  # indexed by what makes a post the same in any study, and sorted by it
    probs: np.ndarray  # [seeds, posts]
    score_by: str

    def on(self, posts: pd.Index) -> "_Tested":
        return replace(self, posts=self.posts.loc[posts], probs=self.probs[:, self.posts.index.get_indexer(posts)])


def _names(paths: Sequence[Path]) -> list[str]:
    """Each folder's name, with as many of its parents as tell them apart."""
    whole = [path.resolve() for path in paths]
    if repeated := [path for path, count in Counter(whole).items() if count > 1]:
        raise InputError(f"{repeated[0]} is named twice. Name each study once.")
    depth = 1
    while len({path.parts[-depth:] for path in whole}) < len(whole):
        depth += 1
    return [str(Path(*path.parts[-depth:])) for path in whole]


def _open(path: Path, name: str, score_by: str | None) -> _Tested:
    folder = StudyFolder.open(path)
    summary = folder.finished_summary()
    try:
        posts, probs = folder.test_posts(), np.stack([*map(folder.test_probs, summary["best"]["fits"])])
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} is missing. Launch that study again, which restores it.") from None
    posts.index = pd.Index(pd.util.hash_pandas_object(posts[["id", "text", "label"]], index=False))
    own_unit = "groups" if "weight" in posts else "posts"
    return _Tested(name, folder, summary, posts, probs, score_by or own_unit).on(posts.index.sort_values())


def _rows(studies: list[_Tested], is_cut: bool) -> pd.DataFrame:
    """Of studies on the same posts. Groups are the first one's, and test folds each one's own."""
    first = studies[0]
    groups = first.posts["group"].to_numpy()
    weights = equalising_weights(groups) if first.score_by == "groups" else None
    classes = first.folder.classes

    def posts_of(study: _Tested) -> GroupedPosts:
        folds = study.posts["test_fold"].to_numpy() if "test_fold" in study.posts else None
        return GroupedPosts(first.posts["label"].to_numpy(), groups, weights, folds, classes)

    table = against_first({own.name: (posts_of(own), own.summary["best"]["seeds"], own.probs) for own in studies})
    facts = {
        study.name: {
            "model": model_name(study.summary["best"]["recipe"]["model"]),
            "encoders": ", ".join(Path(name).name for name, _ in study.summary["best"]["recipe"]["encoders"].values()),
            "parameters": round(study.summary["best"]["over_seeds"].get("parameters", {}).get("mean", math.nan)),
            "data": study.summary["data"]["name"],
            "posts": len(groups),
            "score_by": study.score_by,
        }
        for study in studies
    }
    splits = {study.summary["data"]["split"].rpartition(", ")[0] for study in studies}
    parts = [first.summary["data"]["name"], *(splits if len(splits) == 1 else ())]
    parts += [f"{len(classes)} classes"] if len(classes) > 2 else []
    parts += [f"{len(groups):,} {'shared' if is_cut else 'test'} posts"]
    parts += ["each group counted once"] if weights is not None else []
    return table.join(pd.DataFrame.from_dict(facts, orient="index"), on="study").assign(test_set=", ".join(parts))


def _notes(blocks: list[list[_Tested]]) -> list[str]:
    notes = []
    for (one, *_), (other, *_) in combinations(blocks, 2):
        if one.folder.classes != other.folder.classes:
            notes.append(f"{one.name} and {other.name} have other classes, or list them in another order.")
        elif one.posts.index.equals(other.posts.index):
            notes.append(f"{one.name} and {other.name} count their posts differently. --score-by pairs them.")
        elif common := len(one.posts.index.intersection(other.posts.index)):
            notes.append(f"{one.name} and {other.name} share {common:,} test posts. --shared pairs them on those.")
    for study in (study for block in blocks for study in block):
        if study.summary["data"]["synthetic"]:
            notes.append(f"{study.name} is on synthetic posts: its scores say nothing about real news.")
        if earlier := count_looks(study.folder, study.summary)["earlier"]:
            notes.append(f"{study.name} took looks at its test posts that its results do not show: {len(earlier)}.")
    return notes


def compare_studies(paths: Sequence[Path], shared: bool = False, score_by: str | None = None) -> Comparison:
    if score_by not in (None, "posts", "groups"):
        raise InputError(f"--score-by {score_by}: choose posts or groups.")
    if not paths:
        raise InputError("name the folders of the studies to compare.")
    studies = [_open(path, name, score_by) for path, name in zip(paths, _names(paths), strict=True)]
    common = studies[0].posts.index
    for study in studies if shared else ():
        if study.folder.classes != studies[0].folder.classes:
            raise InputError(f"--shared: {study.name} has other classes than {studies[0].name}. Leave one of them out.")
        if (common := common.intersection(study.posts.index)).empty:
            raise InputError(f"--shared: {study.name} has no test post that all before it have. Leave one of them out.")
    is_cut = shared and any(len(study.posts) > len(common) for study in studies)

    by_posts: dict[object, list[_Tested]] = {}
    for study in [study.on(common) for study in studies] if shared else studies:
        by_posts.setdefault((study.posts.index.to_numpy().tobytes(), study.score_by, study.folder.classes), []).append(
            study
        )
    tables = [_rows(block, is_cut) for block in by_posts.values()]
    # Two draws of one split have the same description, and must not pass for one test set.
    alike = Counter(table["test_set"].iloc[0] for table in tables)
    for table in tables:
        if alike[table["test_set"].iloc[0]] > 1:
            table["test_set"] += f" (those of {table['study'].iloc[0]})"
    return Comparison(pd.concat(tables, ignore_index=True), _notes(list(by_posts.values())))
