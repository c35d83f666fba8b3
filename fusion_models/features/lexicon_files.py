"""Read the user's copy of the NRC or the DUTIR emotion lexicon, recognised by its content."""

import csv
import io
import math
import unicodedata
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import openpyxl

from fusion_models.errors import InputError
from fusion_models.features.words import normalise

NRC_EMOTIONS = ("anger", "anticipation", "disgust", "fear", "joy", "sadness", "surprise", "trust")
DUTIR_CODES = "PA PE PD PH PG PB PK NA NB NJ NH PF NI NC NG NE ND NN NK NL PC".split()  # noqa: SIM905
_NRC_SIGNS = {"positive": 1, "negative": -1}
_NRC_NAMES = {*NRC_EMOTIONS, *_NRC_SIGNS}
_DUTIR_SIGNS = {"1": 1, "2": -1}
_DUTIR_HEADER = ["词语", "词性种类", "词义数", "词义序号", "情感分类", "强度", "极性", "辅助情感分类", "强度"]
_LARGEST_MEGABYTES = 50
_FORMS = (
    "Give NRC's table of word, emotion and 0/1 or score, or DUTIR's sheet with 词语, 情感分类 and 强度, "
    "as .xlsx or UTF-8 text."
)


class _Row(NamedTuple):
    place: str
    cells: list[str]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    def number(self, column: int, most: float = math.inf) -> float:
        value = _number(self.cell(column))
        if value is None or not 0 <= value <= most:
            span = "0 or more" if most == math.inf else f"0 to {most}"
            raise InputError(f"{self.place}: '{self.cell(column)}' is no strength. Write a number, {span}.")
        return value


_Entry = tuple[str, str, float]  # word; an emotion, "positive" or "negative"; strength


def read_lexicon_file(path: Path) -> tuple[list[str], dict[str, dict[str, float]], dict[str, float]]:
    """The file's emotions, each word's strengths (0 to 1) and each word's polarity (-1 to 1)."""
    rows = _read_rows(path)
    is_dutir = any(cell in DUTIR_CODES or cell == "情感分类" for row in rows[:20] for cell in row.cells[1:])
    entries = list(_dutir_entries(rows) if is_dutir else _nrc_entries(rows))
    scale = max([1.0, *(strength for _, _, strength in entries)])
    words: dict[str, dict[str, float]] = {}
    signed: dict[str, dict[int, float]] = {}
    for written, name, strength in entries:
        word = " ".join(normalise(written).lower().lstrip("#").split())
        if not (word and strength):
            continue
        # A word with several senses keeps its strongest.
        if name in _NRC_SIGNS:
            sides = signed.setdefault(word, {1: 0.0, -1: 0.0})
            sides[_NRC_SIGNS[name]] = max(sides[_NRC_SIGNS[name]], strength / scale)
        else:
            strengths = words.setdefault(word, {})
            strengths[name] = max(strengths.get(name, 0.0), strength / scale)
    if not words:
        raise InputError(f"{path}: found no word with an emotion. {_FORMS}")
    polarity = {word: sides[1] - sides[-1] for word, sides in signed.items()}
    return list(DUTIR_CODES if is_dutir else NRC_EMOTIONS), words, polarity


def _read_rows(path: Path) -> list[_Row]:
    try:
        if path.stat().st_size > _LARGEST_MEGABYTES * 1e6:
            raise InputError(f"{path}: over {_LARGEST_MEGABYTES} MB is too large for a lexicon. {_FORMS}")
        data = path.read_bytes()
        if zipfile.is_zipfile(path):
            sheet = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets[0]
            table = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
        else:
            text = data.decode("utf-8-sig")
            # Decimal commas and NRC's lists of synonyms must not outvote the real separator.
            lines = text.splitlines()
            separator = next((mark for mark in "\t;" if 2 * text.count(mark) > len(lines)), ",")
            table = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save it as 'CSV UTF-8' or as .xlsx.") from error
    except (OSError, KeyError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cannot read the lexicon ({error}). {_FORMS}") from error
    rows = [
        _Row(f"{path}, line {n}", [unicodedata.normalize("NFKC", cell).strip() for cell in cells])
        for n, cells in enumerate(table, 1)
    ]
    # A row with one filled cell is a title, a note or part of NRC's terms of use.
    return [row for row in rows if sum(map(bool, row.cells)) > 1]


def _dutir_entries(rows: list[_Row]) -> Iterator[_Entry]:
    start = next((index + 1 for index, row in enumerate(rows) if "情感分类" in row.cells), 0)
    header = rows[start - 1].cells if start else _DUTIR_HEADER
    if missing := [name for name in ("词语", "强度") if name not in header]:
        raise InputError(f"{rows[start - 1].place}: no column {missing[0]}. {_FORMS}")
    word, code, strength = (header.index(name) for name in ("词语", "情感分类", "强度"))
    sign, second = (header.index(name) if name in header else None for name in ("极性", "辅助情感分类"))
    for row in rows[start:]:
        if row.cells == header:
            continue
        # Common CSV copies leave the commas inside proverbs unquoted, which shifts the row.
        shift = next((n for n in range(4) if row.cell(code + n).upper() in DUTIR_CODES), None)
        if shift is None:
            raise InputError(
                f"{row.place}: '{row.cell(code)}' is no DUTIR 情感分类. Use one of {' '.join(DUTIR_CODES)}."
            )
        written = ",".join(row.cells[word : word + shift + 1])
        row = row._replace(cells=row.cells[shift:])
        level = row.number(strength, 9) / 9
        yield written, row.cell(code).upper(), level
        if side := _DUTIR_SIGNS.get(row.cell(sign)[:1]):
            yield written, "positive" if side > 0 else "negative", level
        if second is not None and (extra := row.cell(second).upper()) in DUTIR_CODES:
            yield written, extra, row.number(second + 1, 9) / 9 if row.cell(second + 1) else level


def _nrc_entries(rows: list[_Row]) -> Iterator[_Entry]:
    for index, row in enumerate(rows):
        names = [cell.lower() for cell in row.cells]
        named = sum(name in _NRC_NAMES for name in names)
        if named > 2:
            return _nrc_wide_entries(rows[index + 1 :], names)
        if named:
            # A row with a number in it is no header, but an entry with a misspelt emotion.
            if index and all(_number(cell) is None for cell in rows[index - 1].cells):
                return _nrc_long_entries(rows[index:], rows[index - 1].cells)
            return _nrc_long_entries(rows[max(index - 1, 0) :], [])
    return iter(())


def _nrc_long_entries(rows: list[_Row], header: list[str]) -> Iterator[_Entry]:
    """One row for each word and emotion. NRC's editions order the three columns differently."""
    columns, sample = range(len(rows[0].cells)), rows[:200]
    emotion = max(columns, key=lambda c: (sum(row.cell(c).lower() in _NRC_NAMES for row in sample), c))
    numeric = {c: sum(_number(row.cell(c)) is not None for row in sample) for c in columns}
    value = max(columns, key=lambda c: (numeric[c], c))
    words = [c for c in columns if c not in (emotion, value) and 2 * numeric[c] < len(sample)]
    words = _word_columns(header) or [c for c in words if rows[0].cell(c)][:1]
    for row in rows:
        if row.cells == header:
            continue
        name = row.cell(emotion).lower()
        if name not in _NRC_NAMES:
            raise InputError(
                f"{row.place}: '{row.cell(emotion)}' is no NRC emotion. Use one of {', '.join(sorted(_NRC_NAMES))}."
            )
        # The sense-level edition writes "word--synonym, synonym".
        yield from ((row.cell(column).partition("--")[0], name, row.number(value)) for column in words)


def _nrc_wide_entries(rows: list[_Row], header: list[str]) -> Iterator[_Entry]:
    """One row for each word and one column for each emotion."""
    words = _word_columns(header) or [0]
    emotions = [(column, name) for column, name in enumerate(header) if name in _NRC_NAMES]
    for row in rows:
        for column, name in emotions:
            if row.cell(column):
                yield from ((row.cell(word), name, row.number(column)) for word in words)


def _word_columns(header: list[str]) -> list[int]:
    """NRC's translations have two: "English Word" and, say, "Chinese-Simplified Word"."""
    return [column for column, name in enumerate(header) if name.lower().endswith("word")]


def _number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
