"""The register of what the product wrote into a study's or an export's folder."""

import os
from pathlib import Path

from fusion_models.errors import InputError
from fusion_models.files import file_digest

REGISTER = ".written"  # a line for each file written: its digest and its path
UNKNOWN = "unknown"  # the digest of a file from 0.1.0, which kept no register
REMOVED = "removed"  # the product deleted it as out of date, so that the lines before no longer count


def edited_error(file: Path | str) -> InputError:
    return InputError(
        f"{file} has changed since the study wrote it, so no score can rest on it. "
        "Launch the study again, which restores it without training and keeps yours."
    )


class Register:
    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.abspath(root))
        self.file = self.root / REGISTER

    def name(self, path: Path) -> str:
        return Path(os.path.abspath(path)).relative_to(self.root).as_posix()

    def enter(self, digest: str, path: Path) -> None:
        with self.file.open("a", encoding="utf-8") as file:
            file.write(f"{digest} {self.name(path)}\n")

    def _history(self, path: Path) -> list[str]:
        """The latest first."""
        lines = self.file.read_text(encoding="utf-8", errors="replace") if self.file.exists() else ""
        *up_to_name, _ = f"{lines}\n".split(f" {self.name(path)}\n")
        return [part[part.rfind("\n") + 1 :] for part in reversed(up_to_name)]

    def digests(self, path: Path) -> set[str]:
        history = [*self._history(path), REMOVED]
        return set(history[: history.index(REMOVED)])

    def was_removed(self, path: Path) -> bool:
        return self._history(path)[:1] == [REMOVED]

    def holds(self, path: Path) -> bool:
        """Whether the product wrote the file that lies there, though a user may have edited it since."""
        return path.is_file() and (not self.file.exists() or bool(self.digests(path)))

    def is_intact(self, path: Path) -> bool:
        """Whether it is known to be as the product wrote it. It may be a link, as DVC and git-annex leave."""
        return path.is_file() and file_digest(path) in self.digests(path)

    def is_edited(self, path: Path) -> bool:
        """Whether it is known not to be."""
        written = self.digests(path) - {UNKNOWN}
        return bool(written) and path.is_file() and file_digest(path) not in written
