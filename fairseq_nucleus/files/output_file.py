"""Files and folders that appear whole or not at all, and replace only what they may."""

from __future__ import annotations

import gzip
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..errors import DamagedError, InputError, WriteError, writing
from .scratch import scratch_beside
from .text import STANDARD_STREAM

CHUNKS, RESUME_FILE = "chunks", "resume"  # where an unfinished run has its results; the second only in format 1
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

MANIFEST = "nucleus.json"
FORMAT = 2
_REPLACED = "old"
# No command writes over these files of a model's folder or a data set's, nor over those that its manifest lists.
_OF_A_FOLDER = (MANIFEST, "*.pt", "dict.txt", "dict.*.txt", "*.bin", "*.idx")


def visible(text: str) -> str:
    """Control characters as their escapes, so that they act on no terminal and vanish in no page."""
    return _CONTROLS.sub(lambda control: control[0].encode("unicode_escape").decode(), text)


def encoded(lines: Iterable[str]) -> bytes:
    """A byte of a file's name that is no UTF-8 becomes an escape, which JSON reads back."""
    return "".join(line + "\n" for line in lines).encode(errors="backslashreplace")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with output_file(str(path)) as file:
        file.write(lines)


def refuse_overwriting(outputs: Iterable[Any], inputs: Iterable[Any]) -> None:
    """Every command asks this before it writes a file. Any name may be None or a dash, and an input's a folder's."""
    read = {_identity(file) for name in inputs if name for file in _files_of(name) if os.path.exists(file)}
    for name in outputs:
        if name and name != STANDARD_STREAM and os.path.isfile(name) and _identity(name) in read:
            raise WriteError(f"{name} is an input or a part of the model: name another file to write")


def _files_of(name: Any) -> list[Any]:
    if name == STANDARD_STREAM:
        return [0]
    if not (folder := Path(name)).is_dir():
        return [name]
    matching = (file for pattern in _OF_A_FOLDER for file in folder.glob(pattern))
    return [*matching, *(folder / listed for listed in _listed_files(folder))]


def _identity(file: Any) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino


@dataclass
class OutputFile:
    name: str
    stream: Any
    scratch: Path | None = None  # the folder in which it is made, unless it is a stream

    def write(self, lines: Iterable[str]) -> None:
        data = encoded(lines)
        with writing(self.name), tqdm.external_write_mode():
            self.stream.write(data)
            self.stream.flush()


@contextmanager
def output_file(path: str) -> Iterator[OutputFile]:
    """A name that ends in .gz is gzipped. Standard output, pipes and devices are written as the lines come."""
    if not os.path.basename(path):
        raise WriteError(f"cannot write {path!r}: it is not a file's name")
    if path == STANDARD_STREAM:
        yield OutputFile("standard output", sys.stdout.buffer)
    elif path.startswith(("/dev/std", "/dev/fd/")) or (os.path.exists(path) and not os.path.isfile(path)):
        with _opened(Path(path), "ab", path) as stream:
            yield OutputFile(path, stream)
    else:
        destination = Path(path).resolve()
        with scratch_beside(destination, CHUNKS, RESUME_FILE) as scratch:
            partial = scratch / "output"
            with _opened(partial, "wb", path) as file:
                stream = gzip.GzipFile("", "wb", fileobj=file, mtime=0) if path.endswith(".gz") else file
                try:
                    yield OutputFile(path, stream, scratch)
                    with writing(path):
                        if stream is not file:
                            stream.close()
                        file.flush()
                        os.fsync(file.fileno())
                finally:
                    with suppress(OSError):
                        stream.close()
            with writing(path):
                if destination.exists():
                    shutil.copymode(destination, partial)
                partial.replace(destination)


@contextmanager
def _opened(path: Path, mode: str, name: str) -> Iterator[Any]:
    with writing(name):
        file = path.open(mode)
    try:
        yield file
    finally:
        with suppress(OSError):  # every write is flushed, so this could only repeat its error
            file.close()


def read_manifest(folder: Path, name: str = MANIFEST, newest: int = FORMAT) -> dict[str, Any]:
    """The JSON file that describes a folder of ours. It is empty for any other folder."""
    path = folder / name
    if not path.is_file():
        return {}
    try:
        manifest = json.loads(path.read_bytes())
        is_newer = manifest["format"] > newest
    except (ValueError, LookupError, TypeError):
        raise DamagedError(f"{path} is damaged: it must be a JSON object with a numeric format") from None
    if is_newer:
        raise InputError(f"{path} has format {manifest['format']}, and this version reads {newest}: upgrade")
    return manifest


def _listed_files(folder: Path) -> list[str]:
    files = read_manifest(folder).get("files", [])
    if not (isinstance(files, list) and all(isinstance(name, str) for name in files)):
        raise DamagedError(f'{folder / MANIFEST} is damaged: its "files" must list names. Name a new folder')
    return files


@contextmanager
def output_folder(destination: Path, manifest: dict[str, Any]) -> Iterator[Path]:
    """Yield a folder to fill. `manifest` names its "kind", and may be added to until the end."""
    destination = destination.resolve()
    _check_replaceable(destination, manifest["kind"])
    with scratch_beside(destination, _REPLACED) as scratch, writing(destination):
        _settle(scratch / _REPLACED, destination)  # A run may have been killed between its two renames.
        folder = scratch / "new"
        folder.mkdir()
        yield folder
        files = sorted(path.name for path in folder.iterdir())
        text = json.dumps({"format": FORMAT, **manifest, "files": files}, indent=2)
        (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")
        _check_replaceable(destination, manifest["kind"])
        try:
            if destination.exists():
                destination.rename(scratch / _REPLACED)
            folder.rename(destination)
        finally:
            _settle(scratch / _REPLACED, destination)


def _settle(replaced: Path, destination: Path) -> None:
    """The earlier folder goes back, unless a new one has taken its place."""
    if destination.exists():
        shutil.rmtree(replaced, ignore_errors=True)
    elif replaced.exists():
        replaced.rename(destination)


def _check_replaceable(destination: Path, kind: str) -> None:
    if not destination.exists():
        return
    if not destination.is_dir() or destination == Path.cwd():
        raise InputError(f"{destination} is a file or the current folder: name a new folder")
    ours = {MANIFEST, *_listed_files(destination)} if read_manifest(destination).get("kind") == kind else set()
    foreign = sorted(path.name for path in destination.iterdir() if path.name not in ours)
    if foreign:
        raise InputError(f"{destination} holds {foreign[0]}, which this command did not make: name a new folder")
