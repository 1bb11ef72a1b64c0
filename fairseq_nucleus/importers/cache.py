"""A model's folder from whatever names it. Hugging Face models are imported once, into the user's cache."""

from __future__ import annotations

import hashlib
import logging
import os
from pathlib import Path
from urllib.parse import quote

from ..errors import InputError
from ..files.output_folder import MANIFEST
from ..files.scratch import locked
from .convert import import_model

logger = logging.getLogger("fairseq_nucleus")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fairseq_nucleus", "models")


def locate_model(name: str | os.PathLike[str]) -> Path:
    """`name` is a fairseq model folder or checkpoint, a Hugging Face folder, or a name on the hub."""
    path, origin = Path(name), os.fspath(name)
    if (path / "config.json").is_file() and not any(path.glob("dict*.txt")):
        origin = str(path.resolve())
        versions = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(path.iterdir())]
        entry = f"{Path(origin).name}-{hashlib.sha256(repr((origin, versions)).encode()).hexdigest()[:12]}"
    elif path.exists():
        return path
    elif origin.startswith((".", "/", "~")) or origin.count("/") > 1 or not origin:
        raise InputError(f"there is no folder {origin}")
    else:
        entry = quote(origin.replace("/", "--"), safe="")
    folder = cache_folder() / entry
    if not (folder / MANIFEST).is_file():
        with locked(folder.parent, folder, wait=True):  # jobs that start together wait for the first
            if not (folder / MANIFEST).is_file():
                logger.info(f"importing {origin} into {folder}")
                import_model(origin, folder)
    return folder
