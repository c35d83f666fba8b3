"""The one error that is the user's to fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Bad input. The message names the file, line, cause and cure; commands print it and exit with 2."""


def nearest_name(name: str, known: Iterable[str]) -> str:
    """The cure for a misspelt name, as a sentence."""
    names = sorted(known)
    close = get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names)}."
