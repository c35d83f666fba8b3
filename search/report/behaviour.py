"""How the winner learned, and where it errs on the test split."""

from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fusion_models.metrics import THRESHOLD
from search.records.folder import StudyFolder, fused_stride
from search.records.ledger import FITS, SEARCH, Entry
from search.report.parts import (
    BLUE,
    INK,
    ORANGE,
    RED,
    Figure,
    Section,
    Table,
    axis,
    counted,
    dots,
    line,
    spread,
)
from search.statistics import breakdown

_CLASSES = ("real", "fake")
_MOST_EMBEDDED, _FEWEST_EMBEDDED = 300, 10
_MOST_SUBSETS, _MOST_VARIANTS = 40, 6


def _curves(title: str, fits: list[Entry], colours: dict[str, str], measure: str, note: str) -> Figure:
    """The first fit is drawn bold."""
    traces = []
    for name, colour in colours.items():
        for fit in fits:
            curve, is_first = fit.outcome["curves"][name], fit is fits[0]
            trace = line(name, range(1, len(curve) + 1), curve, color=colour, width=2.5 if is_first else 1)
            traces.append(trace | {"showlegend": is_first, "legendgroup": name, "opacity": 1 if is_first else 0.4})
    epoch = fits[0].outcome["best_epoch"]
    kept = [fits[0].outcome["curves"][name][epoch - 1] for name in colours]
    hover = [f"epoch {epoch}: {value:.4g}" for value in kept]
    traces.append(dots("epoch kept", [epoch] * len(kept), kept, hover, color=RED, size=10, symbol="diamond"))
    epochs = max(fit.outcome["epochs_run"] for fit in fits)
    return Figure(
        title, note, traces, {"xaxis": axis("epoch", dtick=1 if epochs < 8 else None), "yaxis": axis(measure)}
    )


def curve_figures(fits: list[Entry], folds: int) -> list[Figure]:
    note = f"Bold: seed {fits[0].facts['seed']}" + "; faint: the other seeds" * (len(fits) > 1) + "."
    note += f" Means over {folds} folds." * (folds > 1)
    monitor = fits[0].facts["recipe"]["monitor"]
    monitor = "val_f1_macro" if monitor == "val_loss" else monitor
    return [
        _curves("Loss curves", fits, {"train_loss": BLUE, "val_loss": ORANGE}, "loss", note),
        _curves("Validation score by epoch", fits, {monitor: ORANGE}, monitor, note),
    ]


def confusion(labels: np.ndarray, probs: np.ndarray) -> Figure:
    counts = np.bincount(2 * labels + (probs >= THRESHOLD), minlength=4).reshape(2, 2)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    # Rectangles, not a heat map, which Plotly would save as pixels.
    cells, texts = [], []
    for (label, called), share in np.ndenumerate(shares):
        corners = {"x0": called - 0.49, "x1": called + 0.49, "y0": label - 0.485, "y1": label + 0.485}
        cells.append(corners | {"fillcolor": BLUE, "opacity": 0.06 + 0.94 * share, "line": {"width": 0}})
        text = f"<b>{counts[label, called]:,}</b><br>{share:.0%}"
        font = {"size": 17, "color": "white" if share > 0.65 else INK}
        texts.append({"x": called, "y": label, "text": text, "font": font, "showarrow": False})
    ticks = {"tickvals": [0, 1], "ticktext": _CLASSES, "showgrid": False, "showline": False, "fixedrange": True}
    return Figure(
        "Confusion matrix",
        f"The exported model on {counted(len(labels), 'test post')}. Shares are of each row.",
        [],
        {"xaxis": axis("predicted", range=[-0.5, 1.5], **ticks), "yaxis": axis("label", range=[1.5, -0.5], **ticks)}
        | {"shapes": cells, "annotations": texts},
    )


def embedding(folder: StudyFolder, posts: pd.DataFrame, name: str, fit: str) -> Figure | None:
    fused = np.load(folder.fused_file(fit))
    rows = np.random.default_rng(0).permutation(len(fused))[:_MOST_EMBEDDED]
    features = np.nan_to_num(fused[rows].astype(np.float32))
    if len(rows) < _FEWEST_EMBEDDED or features.shape[1] < 2 or not np.ptp(features, axis=0).any():
        return None
    from sklearn.manifold import TSNE

    tsne = TSNE(perplexity=min(30, (len(rows) - 1) / 3), max_iter=400, angle=0.8, random_state=0)
    places = tsne.fit_transform(features / np.abs(features).max()).astype(float).round(3)
    drawn = posts.iloc[:: fused_stride(len(posts))].iloc[rows]
    traces = []
    for label, marker in enumerate(({"color": BLUE}, {"color": RED, "symbol": "x"})):
        chosen = (drawn["label"] == label).to_numpy()
        x, y = places[chosen].T.tolist()
        traces.append(dots(_CLASSES[label], x, y, [*drawn["text"][chosen].str[:200]], opacity=0.7, **marker))
    bare = {"showticklabels": False, "showgrid": False, "ticks": "", "mirror": True}
    return Figure(
        f"t-SNE of the fused features: {name}",
        f"{len(rows):,} of {len(posts):,} test posts, one seed. Distances between clusters mean little.",
        traces,
        {"xaxis": bare, "yaxis": bare},
    )


def _subsets(folder: StudyFolder, posts: pd.DataFrame, fits: dict[str, list[str]]) -> list[Table]:
    tables = []
    names = list(fits)[:_MOST_VARIANTS]
    probs = {name: np.stack([folder.test_probs(fit) for fit in fits[name]]) for name in names}
    for column in ("domain", "event"):
        sizes = posts[column].value_counts()
        if len(sizes) < 2:
            continue
        chosen = posts[column].isin(sizes.index[:_MOST_SUBSETS]).to_numpy()
        some = {name: seeds[:, chosen] for name, seeds in probs.items()}
        scores = breakdown(posts["label"].to_numpy()[chosen], some, posts[column][chosen])
        rows = [
            [*subset, *map(spread, part.to_dict("records"))]
            for subset, part in scores[scores["metric"] == "test_accuracy"].groupby(
                ["subset", "posts", "fake"], sort=False
            )
        ]
        note = f"Mean ± standard deviation over seeds. by_{column}.csv has every {column}, variant and metric."
        header = [column, "posts", "fake", *names]
        tables.append(Table(f"Test accuracy by {column}", header, rows, note, wide=True, folded=len(rows) > 12))
    return tables


def winner_section(folder: StudyFolder, summary: dict[str, Any], posts: pd.DataFrame) -> Section:
    best, variants = summary["best"], (summary["ablation"] or {}).get("variants", {})
    entries = {entry.fit: entry for book in (SEARCH, FITS) for entry in folder.finished_trials(book)}
    seeds = [entries[fit] for fit in dict.fromkeys(best["exported_fits"] + best["fits"])]
    section = Section("The model up close", blocks=[*curve_figures(seeds, summary["data"]["folds"])])
    fits = {name: variant["fits"] for name, variant in variants.items()} or {"winner": [fit.fit for fit in seeds]}
    # The full model comes first; beside it goes the next variant that has fused features.
    embeddings = (embedding(folder, posts, name, keys[0]) for name, keys in fits.items())
    section.blocks += islice(filter(None, embeddings), 2)
    section.blocks.append(confusion(posts["label"].to_numpy(), folder.mean_test_probs(best["exported_fits"])))
    section.blocks += _subsets(folder, posts, fits)
    return section
