"""Scores an export on labelled posts, and finds those among them that it learned from."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from fusion_models.calibration import logits_of
from fusion_models.classes import FAKE_OR_REAL, Classes
from fusion_models.data.columns import NO, YES, find_column, usual_columns
from fusion_models.data.duplicates import Wordings
from fusion_models.data.links import attach_images, find_groups, find_links
from fusion_models.data.own_features import with_study_features
from fusion_models.data.raw_posts import Source, drop, label_numbers
from fusion_models.data.seen import SeenPosts
from fusion_models.data.settings import DataSpec
from fusion_models.data.unlabelled import read_like_study
from fusion_models.errors import InputError
from fusion_models.exported import SEEN, find_detector, read_card
from fusion_models.metrics import equalising_weights
from search.console.terminal import Terminal
from search.deploy.scoring import score_table
from search.space.data_options import data_spec
from search.statistics import GroupedPosts, intervals
from search.statistics.reliability import calibration_error

_SPLITS = ("train", "val", "test")


def _read(spec: DataSpec, card: dict[str, Any]) -> Source:
    """With the study's columns and labels, as far as they fit. Another published corpus has labels of its own."""
    named, inherited = card["label_column"], card["labels"]
    columns = card["columns"] | ({"label": named} if named else {})

    def read(labels: dict[str, str]) -> Source:
        return read_like_study(spec.model_copy(update={"labels": labels}), columns, card["header"], True)

    if spec.labels or not inherited:
        return read(spec.labels)
    source = read(inherited)
    has_column = not named or not card["header"] or find_column(list(source.posts["label_column"].unique()), named)
    if source.name != card["data"] or not has_column:
        if source.format != "table":
            return read({})
        # A column that every corpus has, such as 'label', does not show that the file is of the study's kind.
        if not named or not has_column or usual_columns([named], "label"):
            _require_one_meaning(source, inherited, read)
    source.notes.append("Labels are mapped as in the study.")
    return source


def _require_one_meaning(source: Source, inherited: dict[str, str], read: Callable[[dict[str, str]], Source]) -> None:
    """A word means the same in any corpus, but the 1 that was real in the study's may be fake in this one."""
    words = {key: meaning for key, meaning in inherited.items() if not key.isdigit() and key not in YES + NO}
    try:
        usual = source if words == inherited else read(words)
    except InputError:  # only the study's meanings fit
        return
    is_labelled = (source.posts["reason"] == "") & (usual.posts["reason"] == "")
    if len(differing := source.posts[is_labelled & (source.posts["label"] != usual.posts["label"])]):
        post = differing.iloc[0]
        mapping = ", ".join(f"{key}: {meaning}" for key, meaning in inherited.items())
        raise InputError(
            f"{post['file']}, line {post['row']}: this post is {post['label']} by the study's labels, but "
            f"{usual.posts['label'][differing.index[0]]} as column '{post['label_column']}' is usually read. "
            f"Say what this file's labels mean. For the study's meanings, give --set 'labels={{{mapping}}}'."
        )


def _keep_split(posts: pd.DataFrame, split: str, path: str) -> pd.DataFrame:
    if split not in _SPLITS:
        raise InputError(f"--split {split}: choose {', '.join(_SPLITS)}.")
    if not (posts["split"] == split).any():
        raise InputError(f"--split {split}: {path} gives no such split. Leave the option out to score all its posts.")
    return posts[posts["split"] == split].copy()


def _scores(posts: pd.DataFrame, card: dict[str, Any], score_by: str) -> dict[str, Any]:
    classes = Classes.of(card["classes"])
    labels, groups, probs = posts["label"].to_numpy(), posts["group"].to_numpy(), classes.from_columns(posts)
    weights = equalising_weights(groups) if score_by == "groups" else None
    grouped = GroupedPosts(labels, groups, weights, classes=classes)
    # The metrics cut at 0.5, so the export's threshold is moved there. The loss is of the true probabilities.
    moved = expit(logits_of(probs) - logits_of(np.array(card["threshold"]))) if len(classes) == 2 else probs
    metrics = grouped.score(moved) | {"loss": grouped.score(probs)["loss"]}
    commonest = classes.commonest(labels, grouped.weights)
    share = float(np.average(labels == commonest, weights=grouped.weights))
    return {
        "posts": len(posts),
        **({"fake": int(labels.sum())} if classes == FAKE_OR_REAL else {}),
        "labels": classes.counts(labels),
        "groups": len(set(groups)),
        "metrics": {name: float(value) for name, value in metrics.items()},
        "intervals": intervals(grouped, moved[None]) | {"loss": intervals(grouped, probs[None])["loss"]},
        "calibration_error": calibration_error(labels, probs, grouped.weights),
        "baseline": {"always": classes.names[commonest], "accuracy": share},
    }


def evaluate_export(
    model: Path, settings: dict[str, Any], assignments: list[str], split: str | None, terminal: Terminal
) -> dict[str, Any]:
    """`settings` and `assignments` are data settings, the latter as `--set` takes them."""
    detector = find_detector(model)
    card = read_card(detector)
    spec, classes = data_spec(settings | {"classes": card["classes"]}, assignments), Classes.of(card["classes"])
    if spec.task != classes:
        raise InputError(f"--set classes: the model's are {', '.join(classes.listed)}. Map others with --set labels.")
    score_by = spec.score_by if "score_by" in spec.model_fields_set else card["score_by"]
    source = _read(with_study_features(spec, card["features"]), card)
    read = _keep_split(source.posts, split, spec.path) if split else source.posts
    images = attach_images(read)
    if (read["reason"] != "").all():
        raise InputError(f"{spec.path}: no post has a label. For posts without labels, use search.predict.")
    scored = score_table(detector, read[read["reason"] == ""], source.features, terminal)
    drop(read, scored["label"] == "", scored["problem"])
    posts = read[read["reason"] == ""].join(scored[classes.columns])
    if posts.empty:
        raise InputError(
            f"{spec.path}: the model can score none of these posts. Name their images' folder with --images."
        )
    posts["label"] = label_numbers(posts["label"], classes)
    posts["group"] = find_groups(posts.index, find_links(posts, images, spec, Wordings(posts["text"])))

    overlap = unseen = None
    if (detector / SEEN).exists():
        repeats = SeenPosts.load(detector / SEEN).repeated_by(posts)
        is_seen = repeats.any(axis=1).to_numpy()
        overlap = {"posts": int(is_seen.sum())} | {part: int(repeats[part].sum()) for part in repeats}
        if is_seen.any() and not is_seen.all():
            unseen = _scores(posts[~is_seen], card, score_by)
    result = {
        "study": card["study"],
        "trained_on": card["data"],
        "data": source.name,
        "classes": list(classes.names),
        "score_by": score_by,
        "threshold": card["threshold"],
        **_scores(posts, card, score_by),
        "skipped": read["reason"][read["reason"] != ""].value_counts().to_dict(),
        "overlap": overlap,
        "without_overlap": unseen,
        "notes": source.notes,
    }
    return result | {"warnings": _warnings(result)}


def _warnings(result: dict[str, Any]) -> list[str]:
    warnings, overlap = [], result["overlap"]
    if overlap is None:
        warnings.append(
            "This export holds no record of its training posts, so any overlap with them goes unnoticed. "
            "Launch its study again, which retrains nothing, and export again."
        )
    elif overlap["posts"]:
        cure = "Quote the scores without them." if result["without_overlap"] else "These scores are no test."
        warnings.append(
            f"{overlap['posts']:,} of {result['posts']:,} posts overlap those that the model was trained or validated "
            f"on ({overlap['text']:,} by text, {overlap['image']:,} by image), which flatters it. {cure}"
        )
    if result["posts"] in result["labels"].values():
        warnings.append(f"Every post is {result['baseline']['always']}, so only that class's recall means anything.")
    elif result["intervals"]["auc"][1] < 0.5:
        warnings.append(
            "The model ranks these posts worse than chance. If their labels are read the wrong way round, "
            "say what each means with --set 'labels={LABEL: CLASS, ...}'. The notes say how they were read."
        )
    return warnings
