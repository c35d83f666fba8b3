"""Reads the records of an older study as those of the current format.

Nothing is rewritten on disk until the study is launched again, so a read-only copy opens too. The ledger needs no step:
`Recipe.from_dict` completes its recipes. An export's card is migrated in `fusion_models.exported`.
"""

import json
from pathlib import Path
from typing import Any

from fusion_models.data.settings import DataSpec
from fusion_models.formats import former_values, with_former_defaults
from search.space.schema import Ablation, Search

FORMAT_VERSION = 2


def current_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["format"] != 1:
        return manifest
    space = manifest["space"]
    space["data"] = former_values(DataSpec) | space["data"]
    for name, kind in (("search", Search), ("ablation", Ablation)):
        if space[name] is not None:
            space[name] = with_former_defaults(kind.model_validate(space[name])).model_dump(mode="json")
    return manifest | {"format": FORMAT_VERSION, "first_format": 1, "encoder_precision": "float32"}


def current_summary(summary: dict[str, Any], study: Path) -> dict[str, Any]:
    if summary["format"] != 1:
        return summary
    best, ablation = summary["best"], summary["ablation"]
    variants = ablation["variants"] if ablation else {}
    searched = json.loads((study / "study.json").read_bytes())["searched"]
    for variant in variants.values():
        variant["chosen"] = {name: value for name, value in variant["params"].items() if name in searched}
    for row in ablation["table"] if ablation else ():
        name = row["variant"]
        row |= {
            "family": "full" if name == "full" else "ablation" if name in variants else "baseline",
            "label": name,
            "change": "",
            "parameters": int(variants[name]["validation"]["parameters"]) if name in variants else 0,
            "settings": "",
        }
    has_adversary = any(model["params"].get("event_classifier") for model in (best, *variants.values()))
    audit = study / "data.json"
    uncalibrated = {"fit_temperatures": [1.0] * len(best["exported_fits"]), "temperature": 1.0}
    return summary | {
        "format": FORMAT_VERSION,
        "export": {"metrics": best["metrics"], "intervals": best["intervals"], "calibration": uncalibrated},
        "test_folds": [],
        "clustered_events": has_adversary and audit.exists() and not json.loads(audit.read_bytes())["events"],
    }


def feature_version(manifest: dict[str, Any]) -> int:
    """Of the features that the study trained on. An identity names it only from version 2 on."""
    return int(manifest["identity"].get("feature_version", 1))
