"""A synthetic corpus with planted signals, so that an ablation's right answer is known.

| signal  | a fake post tends to                                        |
| text    | cite hearsay, not an official source                        |
| emotion | use strong words, capitals and exclamation marks            |
| image   | show a striped background                                   |
| both    | name the sign that its picture does not show                |
| event   | be about certain topics, but only in the training events    |
"""

import tempfile
from importlib.resources import files
from pathlib import Path
from random import Random

import pandas as pd
from filelock import FileLock
from PIL import Image, ImageDraw

from fusion_models.files import cache_folder

_VERSION = 3  # raise it with any change to what is generated
_SIDE = 224
_IMAGES_PER_EVENT = 10
# How often each cue agrees with the label.
_TEXT, _EMOTION, _IMAGE, _BOTH = 0.68, 0.66, 0.76, 0.9
_SHORTCUT = 0.1

_SIGNS = ("a round red circle", "a tall blue triangle")
_SOURCES = (
    ("officials confirm", "officials report", "the ministry confirms", "the ministry reports"),
    ("my cousin heard", "my friend heard", "my cousin guesses", "my friend guesses"),
)
_VERBS = ("shows", "has", "carries", "displays", "bears")
_THINGS = ("sign", "banner", "poster", "flag", "board", "wall", "van", "gate")
_CALM = ("today", "this morning", "again", "tonight", "as usual", "for now", "this week", "at noon")
# Topic: domain, and whether its training events lean to fake.
_TOPICS = {
    "flood": ("disaster", True),
    "storm": ("disaster", False),
    "vote": ("politics", True),
    "rally": ("politics", False),
    "clinic": ("health", True),
    "market": ("business", False),
}
_EVENTS = {
    "train": "flood flood flood flood storm storm storm storm vote vote vote rally rally rally "
    "clinic clinic market market",
    "val": "flood rally clinic market",
    "test": "flood storm storm vote rally clinic clinic market",
}


def _strong_words() -> list[str]:
    lexicon = (files("vaderSentiment") / "vader_lexicon.txt").read_text(encoding="utf-8")
    entries = (line.split("\t")[:2] for line in lexicon.splitlines())
    endings = ("ful", "ous", "ing", "ible", "ic")
    unfit = ("fuck", "rap", "bitch", "shit", "whor", "nigg", "fag", "slut", "suicid")
    return sorted(
        word
        for word, valence in entries
        if abs(float(valence)) >= 2.2 and word.isalpha() and word.endswith(endings) and not word.startswith(unfit)
    )


def _draw(rng: Random, sign: int, striped: bool) -> Image.Image:
    image = Image.new("RGB", (_SIDE, _SIDE))
    pen = ImageDraw.Draw(image)
    # Patches of shade make each picture distinct to the near-duplicate search.
    for left in range(0, _SIDE, 28):
        for top in range(0, _SIDE, 28):
            pen.rectangle((left, top, left + 28, top + 28), fill=(rng.randint(50, 255),) * 3)
    if striped:
        for offset in range(rng.randrange(16), 2 * _SIDE, 16):
            pen.line((offset, 0, 0, offset), fill="black", width=3)
    radius = rng.randint(50, 64)
    x, y = (rng.randint(radius, _SIDE - radius) for _ in range(2))
    if sign == 0:
        pen.circle((x, y), radius, fill=(230, 40, 40))
    else:
        pen.polygon([(x, y - radius), (x - radius, y + radius), (x + radius, y + radius)], fill=(30, 70, 240))
    return image


def _write_text(rng: Random, fake: bool, sign: int, topic: str, words: list[str], used: set[str]) -> str:
    def cue(reliability: float) -> bool:
        return fake == (rng.random() < reliability)

    source, named = rng.choice(_SOURCES[cue(_TEXT)]), _SIGNS[sign ^ cue(_BOTH)]
    thing, number = rng.choice(_THINGS), rng.randint(2, 99)
    # A subject of its own keeps each text from being a near-duplicate of another.
    while (subject := f"{topic} {thing} {number}") in used:
        number += 1
    used.add(subject)
    claim = f"{source.capitalize()} the {subject} {rng.choice(_VERBS)} {named}"
    if not cue(_EMOTION):
        return f"{claim} {rng.choice(_CALM)}."
    word = rng.choice(words)
    return f"{claim}, {word.upper() if rng.random() < 0.3 else word}{'!' * rng.randint(1, 3)}"


def _generate(folder: Path) -> None:
    rng, strong_words = Random(0), _strong_words()
    (folder / "images").mkdir(parents=True)
    events = [(split, topic) for split, topics in _EVENTS.items() for topic in topics.split()]
    rows = []
    subjects: set[str] = set()
    for number, (split, topic) in enumerate(events, start=1):
        domain, leans_fake = _TOPICS[topic]
        shortcut = (_SHORTCUT if leans_fake else -_SHORTCUT) if split == "train" else 0
        event = f"{topic}_{number:02}"
        for index in range(_IMAGES_PER_EVENT):
            sign, striped = rng.randrange(2), index % 2 == 0
            image = f"images/{event}_{index}.png"
            _draw(rng, sign, striped).save(folder / image)
            count = rng.randint(5, 8)
            rate = (_IMAGE if striped else 1 - _IMAGE) + shortcut
            fakes = min(max(sum(rng.random() < rate for _ in range(count)), 1), count - 1)
            for post in range(count):
                text = _write_text(rng, post < fakes, sign, topic, strong_words, subjects)
                rows.append((text, "fake" if post < fakes else "real", image, event, domain, split))
    rng.shuffle(rows)
    posts = pd.DataFrame(rows, columns=["text", "label", "image", "event", "domain", "split"])
    posts.insert(0, "id", [f"demo-{number:04}" for number in range(len(posts))])
    posts.to_csv(folder / "posts.csv", index=False)


def demo_table() -> Path:
    """The demo's table of posts, generated into the cache on first use."""
    folder = cache_folder() / f"demo-{_VERSION}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            if not folder.exists():
                _generate(Path(scratch) / "demo")
                (Path(scratch) / "demo").rename(folder)
    return folder / "posts.csv"
