"""How the winner learned, and where it errs on the test split."""

import math
from itertools import cycle, islice
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from fusion_models.classes import FAKE_OR_REAL, Classes
from search.records.folder import StudyFolder, fused_stride
from search.records.ledger import Entry
from search.report.calibration_figure import reliability_figure
from search.report.parts import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RED,
    Figure,
    Section,
    Table,
    amount,
    axis,
    counted,
    dots,
    line,
    off_scale_marker,
    plain,
    spread,
)
from search.statistics import GroupedPosts, breakdown

_COLOURS = (BLUE, RED, GREEN, ORANGE, GREY, "#cc79a7", "#56b4e9")
_SYMBOLS = ("circle", "x", "square", "diamond", "triangle-up", "star")
_MOST_WRITTEN = 10  # classes whose confusion matrix has room for numbers
_LOSSES = {"train_loss": BLUE, "val_loss": ORANGE}
_FAR_OFF = 4
_MOST_EMBEDDED, _FEWEST_EMBEDDED = 300, 10
_MOST_SUBSETS, _MOST_VARIANTS = 40, 6


def _curves(title: str, fits: list[Entry], colours: dict[str, str], measure: str, note: str, top: float) -> Figure:
    """The first fit is drawn bold. Values above `top` are marked at the upper edge."""
    traces, on_scale, off_scale = [], [], []
    for name, colour in colours.items():
        for fit in fits:
            curve, is_first = fit.outcome["curves"][name], fit is fits[0]
            trace = line(name, range(1, len(curve) + 1), curve, color=colour, width=2.5 if is_first else 1)
            traces.append(trace | {"showlegend": is_first, "legendgroup": name, "opacity": 1 if is_first else 0.4})
            on_scale += [value for value in curve if value <= top]
            off_scale += [(value, at, name, fit.facts["seed"]) for at, value in enumerate(curve, 1) if value > top]
    yaxis = axis(measure)
    if off_scale:
        top = 1.08 * max(on_scale)
        yaxis["range"] = [0, 1.04 * top]
        hover = [f"seed {seed}, epoch {at}: {name} {amount(value)}" for value, at, name, seed in off_scale]
        marker = off_scale_marker(GREY, is_above=True)
        traces.append(dots("off the scale", [at for _, at, _, _ in off_scale], [top] * len(hover), hover, **marker))
        value, _, name, seed = max(off_scale)
        note += f" Triangles mark values off the scale: seed {seed} reaches a {name} of {amount(value)}."
    epoch = fits[0].outcome["best_epoch"]
    kept = [fits[0].outcome["curves"][name][epoch - 1] for name in colours]
    hover, heights = [f"epoch {epoch}: {amount(value)}" for value in kept], [min(value, top) for value in kept]
    traces.append(dots("epoch kept", [epoch] * len(kept), heights, hover, color=RED, size=10, symbol="diamond"))
    epochs = max(fit.outcome["epochs_run"] for fit in fits)
    return Figure(title, note, traces, {"xaxis": axis("epoch", dtick=1 if epochs < 8 else None), "yaxis": yaxis})


def _highest_legible_loss(fits: list[Entry]) -> float:
    """A multiple of the calmest run's usual loss, or of a coin's."""
    calmest = min(max(median(fit.outcome["curves"][name]) for name in _LOSSES) for fit in fits)
    return _FAR_OFF * max(calmest, math.log(2))


def curve_figures(fits: list[Entry], folds: int) -> list[Figure]:
    note = f"Bold: seed {fits[0].facts['seed']}" + ("; faint: the other seeds." if len(fits) > 1 else ".")
    note += f" Means over {folds} folds." if folds > 1 else ""
    monitor = fits[0].facts["recipe"]["monitor"]
    monitor = "val_f1_macro" if monitor == "val_loss" else monitor
    return [
        _curves("Loss curves", fits, _LOSSES, "loss", note, _highest_legible_loss(fits)),
        _curves("Validation score by epoch", fits, {monitor: ORANGE}, monitor, note, math.inf),
    ]


def confusion(labels: np.ndarray, probs: np.ndarray, classes: Classes = FAKE_OR_REAL) -> Figure:
    size = len(classes)
    counts = np.bincount(size * labels + classes.called(probs), minlength=size**2).reshape(size, size)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    # Rectangles, not a heat map, which Plotly would save as pixels.
    cells, texts = [], []
    for (label, called), share in np.ndenumerate(shares):
        corners = {"x0": called - 0.49, "x1": called + 0.49, "y0": label - 0.485, "y1": label + 0.485}
        if share or size <= _MOST_WRITTEN:
            cells.append(corners | {"fillcolor": BLUE, "opacity": 0.06 + 0.6 * share, "line": {"width": 0}})
        if size <= _MOST_WRITTEN:
            text, font = f"<b>{counts[label, called]:,}</b><br>{share:.0%}", {"size": 17 if size <= 3 else 11}
            texts.append({"x": called, "y": label, "text": text, "font": font, "showarrow": False})
    ticks = {"tickvals": list(range(size)), "ticktext": [plain(name, 20) for name in classes.names]}
    style, ends = ticks | {"showgrid": False, "showline": False, "fixedrange": True}, [-0.5, size - 0.5]
    height = {"height": 200 + (40 if size <= _MOST_WRITTEN else 16) * size} if size > 4 else {}
    return Figure(
        "Confusion matrix",
        f"The export on {counted(len(labels), 'test post')}, each counted once. Shares are of each row.",
        [],
        {"xaxis": axis("predicted", range=ends, **style), "yaxis": axis("label", range=ends[::-1], **style)}
        | {"shapes": cells, "annotations": texts, **height},
        wide=size > 6,
    )


def embedding(folder: StudyFolder, posts: pd.DataFrame, name: str, fit: str) -> Figure | None:
    fused, whose = np.load(folder.fused_file(folder.fits_behind(fit)[0])), "test posts"
    if "test_fold" in posts:  # each fold's model has a space of its own
        posts, whose = posts[posts["test_fold"] == 1], "posts of test fold 1"
    rows = np.random.default_rng(0).permutation(len(fused))[:_MOST_EMBEDDED]
    features = np.nan_to_num(fused[rows].astype(np.float32))
    if len(rows) < _FEWEST_EMBEDDED or features.shape[1] < 2 or not np.ptp(features, axis=0).any():
        return None
    from sklearn.manifold import TSNE

    tsne = TSNE(perplexity=min(30, (len(rows) - 1) / 3), max_iter=400, angle=0.8, random_state=0)
    places = tsne.fit_transform(features / np.abs(features).max()).astype(float).round(3)
    drawn = posts.iloc[:: fused_stride(len(posts))].iloc[rows]
    traces = []
    for label, (own, colour, symbol) in enumerate(zip(folder.classes.names, cycle(_COLOURS), cycle(_SYMBOLS))):
        chosen = (drawn["label"] == label).to_numpy()
        x, y = places[chosen].T.tolist()
        hover = [" ".join(text[:200].split()) for text in drawn["text"][chosen]]
        traces.append(dots(plain(own), x, y, hover, opacity=0.7, color=colour, symbol=symbol))
    bare = {"showticklabels": False, "showgrid": False, "ticks": "", "mirror": True}
    return Figure(
        f"t-SNE of the fused features: {name}",
        f"{len(rows):,} of {len(posts):,} {whose}, one seed. Distances between clusters mean little.",
        traces,
        {"xaxis": bare, "yaxis": bare},
    )


def _subsets(folder: StudyFolder, posts: pd.DataFrame, fits: dict[str, list[str]]) -> list[Table]:
    tables, classes = [], folder.classes
    sizes_shown = ["posts", "fake"] if classes == FAKE_OR_REAL else ["posts"]
    names, weights = list(fits)[:_MOST_VARIANTS], GroupedPosts.of(posts).weights
    probs = {name: np.stack([folder.test_probs(fit) for fit in fits[name]]) for name in names}
    for column in ("domain", "event"):
        sizes = posts[column].value_counts()
        if len(sizes) < 2:
            continue
        chosen = posts[column].isin(sizes.index[:_MOST_SUBSETS]).to_numpy()
        some = {name: seeds[:, chosen] for name, seeds in probs.items()}
        scores = breakdown(posts["label"].to_numpy()[chosen], some, posts[column][chosen], weights[chosen], classes)
        rows = [
            [*subset, *map(spread, part.to_dict("records"))]
            for subset, part in scores[scores["metric"] == "test_accuracy"].groupby(
                ["subset", *sizes_shown], sort=False
            )
        ]
        note = f"Mean ± standard deviation over seeds. by_{column}.csv has every {column}, variant and metric."
        header = [column, *sizes_shown, *names]
        tables.append(Table(f"Test accuracy by {column}", header, rows, note, wide=True, folded=len(rows) > 12))
    return tables


def winner_section(folder: StudyFolder, summary: dict[str, Any], posts: pd.DataFrame) -> Section:
    best, variants = summary["best"], (summary["ablation"] or {}).get("variants", {})
    entries = folder.trained()
    # Pooled predictions are no fit of their own, and have no curves.
    seeds = [entries[fit] for fit in dict.fromkeys(best["exported_fits"] + best["fits"]) if fit in entries]
    section = Section("The model up close", blocks=[*curve_figures(seeds, summary["data"]["folds"])])
    fits = {name: variant["fits"] for name, variant in variants.items()} or {
        "winner": best["fits"] if summary["test_folds"] else [fit.fit for fit in seeds]
    }
    # The full model comes first; beside it goes the next variant that has fused features.
    embeddings = (embedding(folder, posts, name, keys[0]) for name, keys in fits.items())
    section.blocks += islice(filter(None, embeddings), 2)
    probs, is_calibrated = folder.export_test_probs(), folder.manifest["space"]["search"]["calibrate"]
    if summary["test_folds"]:
        section.lead.append("The curves are the export's. Each post's test prediction is from its fold's export.")
    section.blocks.append(confusion(posts["label"].to_numpy(), probs, folder.classes))
    section.blocks.append(reliability_figure(posts, probs, is_calibrated, folder.classes))
    section.blocks += _subsets(folder, posts, fits)
    return section
