"""CSV files in which users' text stays text when a spreadsheet opens them."""

import re
from pathlib import Path

import pandas as pd

from fusion_models.files import write_text

_FORMULA = r" *[-=+@\t\r]"
_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and re.match(_FORMULA, cell)
    return f"'{cell}" if is_formula and not _NUMBER.fullmatch(str(cell)) else cell


def csv_text(table: pd.DataFrame) -> str:
    safe = table.rename(columns=_inert)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        # Far faster than asking each cell.
        is_plain = isinstance(safe.dtypes[column], pd.StringDtype) and not safe[column].str.match(_FORMULA).any()
        if not is_plain:
            safe[column] = safe[column].map(_inert)
    return safe.to_csv(index=False, lineterminator="\n")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    write_text(path, csv_text(table))
