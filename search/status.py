"""How far a study has come, which trials lead and what failed. Works while the study runs."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from search.command import run

if TYPE_CHECKING:
    from search.study.folder import StudyFolder

_MOST_REASONS = 5


def status(
    study: Annotated[Path, typer.Argument(metavar="DIR", help="A study's folder, such as runs/bpmf_dim.")],
    json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many leading trials to list.")] = 5,
) -> None:
    """Show a study's progress, leaders and failures. Works while the study runs."""
    from search.study.folder import StudyFolder, json_text

    folder = StudyFolder.open(study)
    found = study_status(folder, top)
    if json:
        print(json_text(found), end="")
    else:
        _show(folder, found)


def study_status(folder: "StudyFolder", top: int = 5) -> dict[str, Any]:
    from search.study.ledger import FITS, SEARCH, TUNING_PREFIX
    from search.study.ranking import ranked

    manifest, summary, ledger = folder.manifest, folder.summary, folder.ledger
    search, trials, fits = manifest["space"]["search"], ledger.entries(SEARCH), ledger.entries(FITS)
    tuning = [
        trial for book in ledger.books() if book.startswith(TUNING_PREFIX) for trial in folder.finished_trials(book)
    ]
    failed = defaultdict(list)
    for entry in (*trials, *tuning, *fits):
        if entry.state == "FAIL":
            name = f"{entry.facts.get('variant', '')} trial {entry.number}".strip()
            name = f"{entry.facts['role']} seed {entry.facts['seed']}" if entry.book == FITS else name
            failed[entry.outcome["error"]].append(name)
    states = Counter(trial.state for trial in trials)
    return {
        "name": manifest["name"],
        "state": "finished" if summary else "running" if folder.is_running else "stopped",
        "model": manifest["model"],
        "data": manifest["data"],
        "objective": search["objective"],
        "budget": {
            "trials": None if search["minutes"] and not search["trials"] else manifest["trials"],
            "minutes": search["minutes"],
        },
        "trials": {state: states[state] for state in ("COMPLETE", "PRUNED", "FAIL", "RUNNING")},
        "runs": {"tuning": len(tuning), "finalist": 0, "ablation": 0} | Counter(fit.facts["role"] for fit in fits),
        "leaders": [
            {"number": trial.number, "state": trial.state, "params": trial.point, "metrics": trial.metrics}
            for trial in ranked(trials, search["objective"])[:top]
        ],
        "failures": [
            {"error": error, "count": len(runs), "runs": runs}
            for error, runs in sorted(failed.items(), key=lambda item: -len(item[1]))
        ],
        "best": summary and {key: summary["best"][key] for key in ("trial", "params", "metrics", "intervals")},
    }


def progress_lines(found: dict[str, Any]) -> list[str]:
    """The search comes first, if the study has one."""
    from search.terminal import state_counts

    states, budget, lines = found["trials"], found["budget"], []
    if budget["trials"] != 0:
        done = sum(states.values()) - states["RUNNING"]
        planned = f" of {budget['trials']:,}" if budget["trials"] else ""
        minutes = f" (budget: {budget['minutes']:g} minutes)" if budget["minutes"] else ""
        unfinished = f"; {states['RUNNING']:,} {'in progress' if found['state'] == 'running' else 'interrupted'}"
        counts = f": {state_counts(states)}" * bool(done) + unfinished * bool(states["RUNNING"])
        noun = "trial" if (budget["trials"] or done) == 1 else "trials"
        lines.append(f"{done:,}{planned} {noun} finished{minutes}{counts}.")
    runs = ", ".join(f"{count:,} {role}" for role, count in found["runs"].items() if count)
    return lines + [f"Other runs finished: {runs}."] * bool(runs) or ["No run has finished yet."]


def _show(folder: "StudyFolder", found: dict[str, Any]) -> None:
    from search.announcements import show_outcome
    from search.terminal import Terminal, shown, shown_point, text_table

    terminal, objectives, failures = Terminal(), found["objective"], found["failures"]
    terminal.say(f"{found['name']}: {found['state']}; {found['model']} on {found['data']['name']}", "bold")
    for line in progress_lines(found):
        terminal.say(line)
    rows = [
        [
            str(trial["number"]),
            trial["state"].lower(),
            *(shown(trial["metrics"][name]) for name in objectives),
            shown_point(trial["params"]),
        ]
        for trial in found["leaders"]
    ]
    if rows:
        terminal.say(text_table(["trial", "state", *objectives, "settings"], rows))
    for failure in failures[:_MOST_REASONS]:
        more = f" and {failure['count'] - 1:,} more" * (failure["count"] > 1)
        terminal.say(f"Failed: {failure['runs'][0]}{more}: {failure['error']}", "yellow")
    if len(failures) > _MOST_REASONS:
        terminal.say(f"--json lists all {len(failures):,} reasons.")
    if found["state"] == "finished":
        show_outcome(folder, terminal)
    elif found["state"] == "stopped":
        terminal.say("The same launch command goes on from here.")


if __name__ == "__main__":
    run(status)
