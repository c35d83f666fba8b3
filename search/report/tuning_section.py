"""The trials that tuned an ablation's variants."""

from collections import Counter, defaultdict
from typing import Any

from search.console.terminal import shown, shown_point, state_counts
from search.records.folder import StudyFolder
from search.records.ledger import FITS, Entry
from search.records.ranking import ranked
from search.report.parts import BLUE, GREY, MISSING, Figure, Section, Table, axis, dots, named_rows, thinned

_MOST_LISTED, _MOST_DOTS = 300, 100


def _name(trial: Entry) -> str:
    return str(trial.facts["variant"]) + ("" if trial.test_fold is None else f", test fold {trial.test_fold}")


def _figure(searches: list[tuple[str, list[Entry]]], objective: str) -> Figure:
    traces = []
    for state, marker in (("PRUNED", {"color": GREY, "symbol": "circle-open"}), ("COMPLETE", {"color": BLUE})):
        drawn = [
            (place, trial)
            for place, (_, trials) in enumerate(searches)
            for trial in thinned(ranked(trials, [objective]), _MOST_DOTS)
            if trial.state == state
        ]
        hover = [f"trial {trial.number}: {shown_point(trial.point)}" for _, trial in drawn]
        scores, places = [trial.metrics[objective] for _, trial in drawn], [place for place, _ in drawn]
        traces += [dots(state.lower(), scores, places, hover, opacity=0.75, **marker)] if drawn else []
    layout = named_rows([name for name, _ in searches]) | {"xaxis": axis(objective)}
    return Figure(
        "Tuning trials by variant", "Each trial's score at its best epoch, on one seed.", traces, layout, wide=True
    )


def tuning_section(folder: StudyFolder, summary: dict[str, Any] | None) -> Section:
    section = Section("Tuning")
    every = [trial for trial in (*folder.tuning_trials(), *folder.fold_trials()) if "variant" in trial.facts]
    if not every:
        return section
    objective = folder.manifest["space"]["search"]["objective"][0]
    by_search = defaultdict(list)
    for trial in every:
        by_search[trial.study_name].append(trial)
    searches = [(_name(trials[0]), trials) for trials in by_search.values()]
    section.lead.append(
        "Each variant searched its ranges before it was trained. All scores here are on validation data."
    )
    section.blocks.append(_figure(searches, objective))

    variants = ((summary or {}).get("ablation") or {}).get("variants", {})
    fits = {fit for variant in variants.values() for fit in folder.fits_behind(variant["fits"][0])}
    fits.update(summary["best"]["exported_fits"] if summary and summary["test_folds"] else ())
    used = {(fit.facts["key"], fit.test_fold) for fit in folder.finished_trials(FITS) if fit.fit in fits}
    rows = []
    for name, trials in searches:
        states = state_counts(Counter(trial.state for trial in trials))
        chosen = next((trial for trial in trials if (trial.facts["key"], trial.test_fold) in used), None)
        rows.append([name, states, *(_cells(chosen, objective) if chosen else [MISSING] * 3)])
    header = ["trial", objective, "settings"]
    section.blocks.append(Table("Chosen trials", ["variant", "trials", *header], rows, wide=True, prose=True))

    rows = [[_name(trial), trial.state.lower(), *_cells(trial, objective)] for trial in every[:_MOST_LISTED]]
    note = f"The first {_MOST_LISTED} of {len(every):,}; trials.csv has all." if len(every) > _MOST_LISTED else ""
    header = ["variant", "state", *header]
    section.blocks.append(Table("All tuning trials", header, rows, note, wide=True, folded=True, prose=True))
    return section


def _cells(trial: Entry, objective: str) -> list[Any]:
    return [trial.number, shown(trial.metrics[objective]) if trial.metrics else MISSING, shown_point(trial.point)]
