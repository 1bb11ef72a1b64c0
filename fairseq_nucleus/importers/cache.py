"""A model's folder from whatever names it. Hugging Face models are imported once, into the user's cache."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path
from stat import S_IROTH, S_IRWXG, S_IRWXO, S_IXOTH
from typing import Any
from urllib.parse import quote

from torch import Tensor

from ..errors import InputError
from ..files.cache import user_cache
from ..files.output_file import FORMAT, MANIFEST, read_manifest, write_lines
from ..files.scratch import locked
from ..models.folders.hugging_face import fetch
from ..models.folders.loading import load_fairseq
from ..models.folders.locations import CHECKPOINT_FILES
from ..models.folders.subwords import is_control
from ..runner import packed_cache
from .convert import convert, described, import_model
from .generation import RULES, special_tokens
from .pretrained import ADAPTER_CONFIG, PROCESSOR_TEMPLATE_FILE, TEMPLATE_FILE, Pretrained

logger = logging.getLogger("fairseq_nucleus")

_ORIGINAL_FILES = (
    *("*config.json", "*.safetensors", "pytorch_model*.bin", "*.index.json", TEMPLATE_FILE, PROCESSOR_TEMPLATE_FILE),
    *("tokenizer.json", "*vocab*.json", "*_tokens*.json", "merges.txt", "*.model", "*.spm"),
)


def cache_folder() -> Path:
    return user_cache() / "models"


def original_files(name: str | os.PathLike[str]) -> list[Path]:
    """The files of a local Hugging Face folder that an import may read. A user's other files do not count."""
    return sorted({file.absolute() for pattern in _ORIGINAL_FILES for file in Path(name).glob(pattern)})


def locate_model(name: str | os.PathLike[str]) -> Path:
    """`name` is a fairseq model folder or checkpoint, a Hugging Face folder, or a name on the hub."""
    path, origin = Path(name), os.fspath(name)
    if any((path / name).is_file() for name in ("config.json", ADAPTER_CONFIG)) and not any(path.glob("dict*.txt")):
        origin = str(path.resolve())
        versions = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in original_files(path)]
        entry = f"{Path(origin).name}-{hashlib.sha256(repr((origin, versions)).encode()).hexdigest()[:12]}"
    elif path.exists():
        return path
    elif origin.startswith((".", "/", "~")) or origin.count("/") > 1 or not origin:
        raise InputError(f"there is no folder {origin}")
    else:
        entry = quote(origin.replace("/", "--"), safe="")
    folder = cache_folder() / entry
    if not _is_current(read_manifest(folder)) or _has_missed_files(origin, folder):
        with locked(folder.parent, folder, wait=True):  # jobs that start together wait for the first
            if not (read_manifest(folder) and _serves_still(origin, folder)) or _has_missed_files(origin, folder):
                logger.info(f"importing {origin} into {folder}")
                shutil.rmtree(folder / packed_cache.FOLDER, ignore_errors=True)  # It would keep the folder in place.
                import_model(origin, folder)
    if path.is_dir() and folder.stat().st_mode & (S_IRWXG | S_IRWXO) and not _is_public(Path(origin)):
        with suppress(OSError):  # The cache may be read-only, or another user's.
            folder.chmod(0o700)  # A private model's copy is private too, also if an earlier release made it.
    return folder


def _is_public(original: Path) -> bool:
    """Whether every user of this machine can reach and read a local Hugging Face folder, given its resolved path."""
    can_reach = all(folder.stat().st_mode & S_IXOTH for folder in [original, *original.parents])
    return can_reach and all(part.stat().st_mode & S_IROTH for part in [original, *original_files(original)])


def _has_all_settings(manifest: dict[str, Any]) -> bool:
    return manifest.get("format") == FORMAT and not set(RULES) & set(manifest.get("not_honoured", ()))


def _is_current(manifest: dict[str, Any]) -> bool:
    """An import without "tasks" also did not yet account for every tensor and default."""
    return _has_all_settings(manifest) and "tasks" in manifest


def _has_missed_files(origin: str, folder: Path) -> bool:
    """Whether it was imported without the hub, which now turns out to have a file that could not be asked for."""
    for name in read_manifest(folder).get("unasked", ()):
        with suppress(InputError):
            if fetch(origin, name):
                return True
    return False


def _serves_still(origin: str, folder: Path) -> bool:
    """Unfinished runs and sweeps rest on the files of an earlier import, so these stay unless their text was wrong."""
    manifest = read_manifest(folder)
    if _is_current(manifest):
        return True
    try:
        pretrained = Pretrained(origin)
        converted = convert(pretrained)
    except InputError:  # such as an original that is gone
        if _has_all_settings(manifest):
            write_lines(folder / MANIFEST, [json.dumps({**manifest, "tasks": {}}, indent=2)])
        return True
    now = described(pretrained, converted)
    if not _has_all_settings(manifest):
        has_added = not all(map(is_control, converted.source.vocabulary.added))
        tokens = special_tokens(pretrained, converted)
        if has_added or tokens.ends or tokens.rules or now["decoding"] != manifest["decoding"]:
            return False
    if not _has_weights(folder / CHECKPOINT_FILES[0], converted.weights):
        return False
    write_lines(folder / MANIFEST, [json.dumps({**manifest, **now, "format": FORMAT}, indent=2)])
    return True


def _has_weights(checkpoint: Path, weights: dict[str, Tensor]) -> bool:
    stored = load_fairseq(checkpoint, str(checkpoint), map_location="cpu")["model"]
    return all(name in stored and stored[name].equal(tensor) for name, tensor in weights.items())
