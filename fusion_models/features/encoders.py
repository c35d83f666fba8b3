"""The pretrained models and word files behind the features, each pinned to one revision."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fusion_models.errors import InputError
from fusion_models.files import file_digest

DEFAULT_TEXT = {"en": "google-bert/bert-base-multilingual-cased", "zh": "google-bert/bert-base-chinese"}
DEFAULT_IMAGE = "timm/resnet50.a1_in1k"
BUILT_IN_LEXICON = "built-in"
FILE_ROLES = ("lexicon", "word_vectors")


@dataclass(frozen=True)
class Pinned:
    """A hub model at a commit, or a local file or folder with a digest of its content."""

    name: str = field(compare=False)
    revision: str

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_absolute()

    def __str__(self) -> str:
        return self.name if self.is_local or self.name == BUILT_IN_LEXICON else f"{self.name}@{self.revision}"


# role -> its encoder; the roles are text, image, emotion_classifier, lexicon and word_vectors
Encoders = dict[str, Pinned]


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"the encoder '{name}' cannot be loaded ({type(error).__name__}: {cause}). Name a Hugging Face "
            "text model, a timm image model such as timm/resnet50.a1_in1k, or a folder that holds one."
        ) from error


def pin(name: str, role: str) -> Pinned:
    """Resolve a name, `name@revision` or path. A hub model that is cached needs no network."""
    if name == BUILT_IN_LEXICON and role == "lexicon":
        from fusion_models.features.lexicons import load_lexicon

        return Pinned(name, _digest(load_lexicon(None).to_json()))
    path = Path(name)
    if path.exists():
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        return Pinned(str(path.resolve()), _digest("".join(file_digest(f) for f in files if f.is_file())))
    if role in FILE_ROLES or path.is_absolute():
        raise InputError(f"{name} does not exist. Correct the path.")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, _, revision = name.partition("@")
    if role == "image" and "/" not in repository:
        repository = f"timm/{repository}"
    with loading(name):
        config = try_to_load_from_cache(repository, "config.json", revision=revision or None)
        if not isinstance(config, str):
            config = hf_hub_download(repository, "config.json", revision=revision or None)
    return Pinned(repository, Path(config).parent.name)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
