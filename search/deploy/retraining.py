"""Trains a trial whose weights the study did not keep, in this process."""

from pathlib import Path
from tempfile import TemporaryDirectory

from fusion_models.data.own_features import features_digest
from fusion_models.devices import CPU
from fusion_models.errors import InputError
from fusion_models.features import spec
from fusion_models.features.extractor import encoders_on
from fusion_models.training.recipe import Recipe
from search.command import StudyFailure
from search.console.terminal import Terminal
from search.deploy.choice import Choice
from search.deploy.model_folder import write_source
from search.execution.starting import start_workers
from search.records.best_space import fixed_space
from search.records.folder import StudyFolder
from search.records.migrations import feature_version
from search.space.document import Document, Origin
from search.study.context import Context
from search.study.features import StudyFeatures
from search.study.fits import train_fits
from search.study.plan import Plan, make_plan
from search.study.runner import locked
from search.study.trainer import Trainer


def _plan(folder: StudyFolder, choice: Choice, data: str | None) -> Plan:
    manifest = folder.manifest
    if feature_version(manifest) != spec.FEATURE_VERSION:
        raise InputError(
            f"features are computed differently since this study, so trial {choice.trial} cannot be retrained. "
            f"Export it with fusion-search {manifest['versions']['fusion-search']}, or start a new study."
        )
    if data is not None:
        manifest["space"]["data"]["path"] = data
    space = fixed_space(manifest, choice.recipe, choice.seeds)
    with TemporaryDirectory() as scratch:
        if choice.recipe["source"]:  # the user's file may have changed since
            space["model"] = str(write_source(choice.recipe, Path(scratch)))
        origin = Origin(f"{folder.manifest_file}, to retrain trial {choice.trial}", Path.cwd())
        plan = make_plan(Document(manifest["name"], space, {(): origin}), *folder.kept_defaults())
    if plan.corpus.fingerprint != manifest["identity"]["data"]:
        raise InputError(
            f"{plan.space.data.path} no longer holds the study's posts, so trial {choice.trial} cannot be retrained. "
            "Restore them, or name a copy with --data PATH."
        )
    if plan.corpus.features and features_digest(plan.corpus.features) != manifest["identity"]["data.features"]:
        raise InputError(f"data.features have changed since the study. Restore them to retrain trial {choice.trial}.")
    for role, encoder in Recipe.from_dict(choice.recipe).encoders.items():
        if plan.full.encoders[role] != encoder:
            raise InputError(f"{encoder.name} has changed since the study. Restore it to retrain trial {choice.trial}.")
    return plan


def retrain(folder: StudyFolder, choice: Choice, data: str | None, terminal: Terminal) -> None:
    """The fits join the study's ledger, so that they are trained only once."""
    plan, recipe = _plan(folder, choice, data), Recipe.from_dict(choice.recipe)
    features = StudyFeatures(plan, terminal)
    with locked(folder), encoders_on(CPU), start_workers(plan.space.search, None, terminal.say) as workers:
        features.extract(features.missing(plan.specs))
        features.attach(plan.specs)
        workers.share(plan.dataset)
        context = Context(plan, folder, Trainer(folder, features, workers), terminal)
        wanted = [(recipe, seed) for seed in choice.seeds]
        for fit in context.trainer.dispatcher.run(
            train_fits(context, wanted, "export", f"Retraining trial {choice.trial}")
        ):
            if fit.state == "FAIL":
                raise StudyFailure(f"trial {choice.trial} failed on seed {fit.facts['seed']}: {fit.outcome['error']}")
