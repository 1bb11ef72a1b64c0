"""Short names for content, by which a later run knows whether anything has changed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import InputError
from .cache import remembered


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:12]


def digest_files(paths: Iterable[Path]) -> str:
    """By content, so that a model may be copied to another node."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 22):
                digest.update(block)
    return digest.hexdigest()


def stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, int] | None]:
    """A quick sign of whether each file has been written to. It is None for one that is gone."""
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None for path in paths}


class Snapshot:
    """Files as they are now, or as they were in an `earlier` snapshot that has them too."""

    def __init__(self, paths: Iterable[Path], earlier: Snapshot | None = None) -> None:
        self.paths = [path.absolute() for path in paths]
        known = {} if earlier is None else earlier.stamps
        self.stamps: dict[Path, Any] = {path: known.get(path, now) for path, now in stamps(self.paths).items()}
        self._digest: str = earlier._digest if earlier is not None and earlier.paths == self.paths else ""

    def first_changed(self) -> Path | None:
        return next((path for path, stamp in stamps(self.paths).items() if stamp != self.stamps[path]), None)

    def check_unchanged(self) -> None:
        if path := self.first_changed():
            raise InputError(f"{path} has changed or gone since the model was opened: load the model again")

    def digest(self) -> str:
        """Only the first call reads the files."""
        if not self._digest:
            self.check_unchanged()
            found = remembered(digest_files, self.paths)
            self.check_unchanged()
            self._digest = found
        return self._digest
