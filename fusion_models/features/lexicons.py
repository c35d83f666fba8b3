"""The word lists behind the emotion features: the built-in ones, or the user's emotion words over them."""

import json
import tomllib
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from fusion_models.features.lexicon_files import read_lexicon_file

_VALENCE = {"joy": 1, "trust": 1, "anger": -1, "disgust": -1, "fear": -1, "sadness": -1}
_STRENGTHS = {"mild": 0.3, "clear": 0.6, "strong": 0.9}
_VADER_SCALE = 4


@dataclass(frozen=True, repr=False)
class Lexicon:
    """Everything `emotion_features` looks up, so that an export needs no other file."""

    emotions: list[str]
    words: dict[str, dict[str, float]]  # word -> emotion -> strength, 0 to 1
    polarity: dict[str, float]  # -1 to 1
    modifiers: dict[str, float]  # a factor: -1 negates, others are degrees
    pronouns: dict[str, str]  # word -> first, second or third
    emoticons: dict[str, str]  # as written -> mood

    def to_json(self) -> str:
        return json.dumps(vars(self), ensure_ascii=False, sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> "Lexicon":
        return cls(**json.loads(text))


def load_lexicon(path: Path | None) -> Lexicon:
    """The built-in English and Chinese lexicon, or one with the emotions of an NRC or DUTIR file."""
    built_in = _built_in()
    if path is None:
        return built_in
    emotions, words, polarity = read_lexicon_file(path)
    return replace(built_in, emotions=emotions, words=words, polarity=built_in.polarity | polarity)


@cache
def _built_in() -> Lexicon:
    words: dict[str, dict[str, float]] = {}
    polarity: dict[str, float] = {}
    modifiers: dict[str, float] = {}
    pronouns: dict[str, str] = {}
    for lists in (_lists("english"), _lists("chinese")):
        for emotion, by_strength in lists["emotions"].items():
            for word, level in _invert(by_strength).items():
                words.setdefault(word, {})[emotion] = _STRENGTHS[level]
                if emotion in _VALENCE:
                    polarity[word] = _VALENCE[emotion] * _STRENGTHS[level]
        modifiers |= {word: float(factor) for word, factor in _invert(lists["modifiers"]).items()}
        pronouns |= _invert(lists["pronouns"])
    for line in (files("vaderSentiment") / "vader_lexicon.txt").read_text("utf-8").splitlines():
        word, valence, *_ = line.split("\t")
        if word.isalpha() and word.islower():
            polarity[word] = float(valence) / _VADER_SCALE
    emotions = sorted({emotion for strengths in words.values() for emotion in strengths})
    return Lexicon(emotions, words, polarity, modifiers, pronouns, _invert(_lists("emoticons")))


def _lists(name: str) -> dict[str, Any]:
    return tomllib.loads((files("fusion_models.features") / f"lexicon_data/{name}.toml").read_text("utf-8"))


def _invert(lists: dict[str, str]) -> dict[str, str]:
    return {word: name for name, words in lists.items() for word in words.split()}
