"""Tables of any file form, read as text cells with the line that each row came from."""

import csv
import io
import json
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import chardet

from fusion_models.data.columns import Columns, find_roles, recognise_format
from fusion_models.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".json", ".jsonl", ".ndjson", ".parquet")
MAX_FILE_BYTES = 2 * 1024**3
_HEADER_ROWS = 30
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "cp1252"]

Row = tuple[int, list[Any]]

csv.field_size_limit(MAX_FILE_BYTES - 1)


@dataclass(frozen=True)
class Table:
    path: Path
    part: str  # the sheet or JSON key, where the file holds several tables
    header: list[str]
    header_line: int
    rows: list[Row]
    encoding: str = "utf-8"

    def column(self, name: str) -> list[str]:
        if self.header.count(name) > 1:
            raise InputError(f"{self.place(self.header_line)}: two columns are named '{name}'. Rename one.")
        index = self.header.index(name)
        return [cell_text(cells[index]) if index < len(cells) else "" for _, cells in self.rows]

    def place(self, line: int) -> str:
        return f"{self.path}{f' ({self.part})' if self.part else ''}, line {line}"


def cell_text(value: Any) -> str:
    """A cell as the same text in every file form. Lists become lines."""
    if isinstance(value, list):
        return "\n".join(map(cell_text, value))
    if value is None or value != value:
        return ""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    text = text.encode(errors="replace").decode()  # JSON can hold half of an emoji
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").replace("\0", "")
    return unicodedata.normalize("NFC", text).strip()


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """A file's text, and the encoding that it was read in."""
    data = path.read_bytes()
    encoding = (
        encoding or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    )
    try:
        return data.decode(encoding).lstrip("\ufeff"), encoding.lower()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: not {error.encoding} text. Save the file as UTF-8, or set data.encoding."
        ) from None


def read_tables(path: Path, columns: Columns, encoding: str | None = None) -> list[Table]:
    """The tables of posts in a file: one, or one for each sheet or JSON list that has a text column."""
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise InputError(f"{path}: not a kind of table that can be read. Save it as {', '.join(TABLE_SUFFIXES)}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of 2 GiB. Remove unused columns or rows.")
    if suffix in (".xlsx", ".xlsm"):
        tables = [_from_grid(path, name, rows, columns) for name, rows in _sheets(path).items()]
    elif suffix == ".parquet":
        tables = [_parquet(path)]
    else:
        text, encoding = read_text(path, encoding)
        tables = _json(path, text, columns) if "json" in suffix else [_delimited(path, text, columns)]
        tables = [replace(table, encoding=encoding) for table in tables]
    most = max((_header_score(table.header, columns)[:2] for table in tables), default=None)
    tables = [table for table in tables if table.rows and _header_score(table.header, columns)[:2] == most]
    if not tables:
        raise InputError(f"{path}: no posts found. It needs a header row, then one row for each post.")
    return tables


def _header_score(cells: list[Any], columns: Columns) -> tuple[bool, bool, int]:
    roles = find_roles(map(cell_text, cells), columns)
    return "text" in roles, "label" in roles, len(roles)


def _filled(cells: list[Any]) -> int:
    return sum(bool(cell_text(cell)) for cell in cells)


def _find_header(rows: Iterable[Row], columns: Columns) -> Row:
    """The early row that names most roles, so that a title above it is passed over."""
    early = list(islice((row for row in rows if _filled(row[1])), _HEADER_ROWS))
    best = max(early, key=lambda row: _header_score(row[1], columns), default=(1, []))
    if not early or any(_header_score(best[1], columns)):
        return best
    return max(early, key=lambda row: min(_filled(row[1]), 2))


def _from_grid(path: Path, part: str, rows: list[Row], columns: Columns) -> Table:
    header_line, cells = _find_header(rows, columns)
    body = [row for row in rows if row[0] > header_line and row[1] != cells and any(map(cell_text, row[1]))]
    return Table(path, part, [cell_text(cell).lstrip("\ufeff") for cell in cells], header_line, body)


def _records(text: str, delimiter: str, **dialect: Any) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise csv.Error(line) from None


def _delimited(path: Path, text: str, columns: Columns) -> Table:
    def fit(delimiter: str) -> tuple[tuple[bool, bool, int], int]:
        _, cells = _find_header(_records(text[:200_000], delimiter), columns)
        return _header_score(cells, columns), len(cells)

    delimiter = max("\t,;|", key=fit)
    table = _from_grid(path, "", list(_records(text, delimiter)), columns)
    if '"' in text:
        table = _settle_quotes(table, text, delimiter, columns)
    for line, cells in table.rows:
        if any(map(cell_text, cells[len(table.header) :])):
            raise InputError(
                f"{table.place(line)}: {len(cells)} cells, but the header has {len(table.header)}. "
                f"Put double quotes around a text that holds {delimiter!r}."
            )
    return table


def _settle_quotes(quoted: Table, text: str, delimiter: str, columns: Columns) -> Table:
    """Quotes may wrap cells or be part of the text. The wrong reading swallows rows without an error."""
    below_title = "".join(io.StringIO(text, newline="").readlines()[quoted.header_line - 1 :])
    unpadded = re.sub(rf'"[ \xa0\u3000]+(?=[{delimiter}\r\n]|$)', '"', below_title)
    stray_line = 0
    try:
        for _ in _records(unpadded, delimiter, strict=True):
            pass
    except csv.Error as error:
        stray_line = error.args[0] + quoted.header_line - 1
    if not stray_line and delimiter != "\t":
        return quoted
    literal = _from_grid(quoted.path, "", list(_records(text, delimiter, quoting=csv.QUOTE_NONE)), columns)
    fits = literal.header == quoted.header and all(len(row[1]) == len(literal.header) for row in literal.rows)
    swallows = len(literal.rows) > len(quoted.rows)
    if fits and (stray_line or swallows or recognise_format(literal.header) == "mediaeval"):
        return literal
    if stray_line:
        raise InputError(
            f"{quoted.place(stray_line)}: a double quote opens a cell but does not close it. "
            'Wrap the whole cell in quotes and write each quote inside it as "".'
        )
    return quoted


def _sheets(path: Path) -> dict[str, list[Row]]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    sheets = {}
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some programs declare too few rows
                    sheets[sheet.title] = [
                        (line, [unescape(cell) if isinstance(cell, str) else cell for cell in cells])
                        for line, cells in enumerate(sheet.values, start=1)
                    ]
    except Exception as error:  # zip, XML and key errors alike
        raise InputError(f"{path}: not a readable workbook ({error}). Save it again as XLSX or CSV.") from None
    return sheets


def _parquet(path: Path) -> Table:
    import pyarrow.parquet

    try:
        stored = pyarrow.parquet.ParquetFile(path).read()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error}). Write it again.") from None
    rows = zip(*(column.to_pylist() for column in stored.columns), strict=True)
    return Table(path, "", stored.column_names, 1, list(enumerate(map(list, rows), start=1)))


def _json_documents(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each value in the text with its line: one for JSON, many for JSON Lines."""
    decoder, content = json.JSONDecoder(strict=False), re.compile(r"[^\s\ufeff]")
    end = counted = 0
    line = 1
    while found := content.search(text, end):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        try:
            value, end = decoder.raw_decode(text, counted)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "nested too deeply or a number too long")
            line = getattr(error, "lineno", line)
            raise InputError(f"{path}, line {line}: not valid JSON ({cause}). Correct that line.") from None
        yield line, value


def _json(path: Path, text: str, columns: Columns) -> list[Table]:
    documents = list(_json_documents(path, text))
    if len(documents) != 1:
        return [_from_records(path, "", documents)]
    parts = _record_lists(documents[0][1], columns)
    return [_from_records(path, part, list(enumerate(records, start=1))) for part, records in parts.items()]


def _record_lists(value: Any, columns: Columns) -> dict[str, list[Any]]:
    """The lists of posts in one JSON value, in the shapes that people and pandas write."""
    if not isinstance(value, dict):
        return {"": value if isinstance(value, list) else [value]}
    lists = {k: v for k, v in value.items() if isinstance(v, list) and v and isinstance(v[0], dict)}
    own_score = _header_score(list(value), columns)
    if any(_header_score(list(records[0]), columns) > own_score for records in lists.values()):
        return lists
    if text_key := find_roles(value, columns).get("text"):
        if not isinstance(value[text_key], list | dict):
            return {"": [value]}
        by_row: dict[Any, dict[str, Any]] = {}
        for name, cells in value.items():
            if isinstance(cells, list | dict):
                for row, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
                    by_row.setdefault(row, {})[name] = cell
        if not any(isinstance(record.get(text_key), dict) for record in by_row.values()):
            return {"": list(by_row.values())}
    if lists:
        return lists
    if all(isinstance(record, dict) for record in value.values()):
        return {"": [{"id": key} | record for key, record in value.items()]}
    return {"": [value]}


def _from_records(path: Path, part: str, records: list[tuple[int, Any]]) -> Table:
    for line, record in records:
        if not isinstance(record, dict):
            raise InputError(f'{path}, record {line}: not an object. Write each post as {{"text": ..., "label": ...}}.')
    header = list(dict.fromkeys(key for _, record in records for key in record))
    rows = [(line, [record.get(key) for key in header]) for line, record in records]
    return Table(path, part, [cell_text(key) for key in header], 1, rows)
