"""Where an export may be written, and what becomes of the one that was there."""

import re
from pathlib import Path

from fusion_models.errors import InputError
from fusion_models.exported import CARD, DETECTOR, read_card
from search.records.folder import StudyFolder

OTHER_EXPORTS = "exports"  # within a study, for all but the winner
_MODEL_PARTS = {"MLmodel", "code", "conda.yaml", "data", "python_env.yaml", "requirements.txt"}


def _is_export(model: Path) -> bool:
    return (model / DETECTOR / CARD).is_file()


def require_free_for_config(file: Path) -> None:
    if file.exists() and not (
        file.is_file() and re.match(rb"# (The winner|Trial \d+) of the study", file.read_bytes())
    ):
        raise InputError(f"{file} exists, and no export wrote it. Move it, or choose another folder with --to.")
    if blocker := next((parent for parent in file.parents if parent.is_file()), None):
        raise InputError(f"{blocker} is a file. Name a folder with --to.")


def require_free_for_model(model: Path) -> None:
    if model.is_symlink() or (model.exists() and not _is_export(model)):
        raise InputError(f"{model} exists, and is no earlier export. Move it, or choose another folder with --to.")
    if others := [part for part in model.glob("[!.]*") if part.name not in _MODEL_PARTS]:
        raise InputError(f"{others[0]} would be lost with the earlier export. Move it, or choose another with --to.")


def retire_outdated_model(study: StudyFolder, winning_fits: list[str]) -> None:
    """A study's `model/` is its winner's. That of a former winner moves aside, with its best.yaml."""
    model = study.path / "model"
    if _is_export(model) and read_card(model / DETECTOR)["fits"] != winning_fits:
        others = study.path / OTHER_EXPORTS
        number = 1
        while (aside := others / f"former-winner-{number}").exists():
            number += 1
        aside.mkdir(parents=True)
        for part in (model, study.path / "best.yaml"):
            if part.exists():
                part.rename(aside / part.name)
