"""Keeps packed weights beside their checkpoint. A later process maps them, and so shares their pages with others."""

from __future__ import annotations

import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..errors import NucleusError
from ..files.cache import identity_of
from ..files.digests import digest, digest_files
from ..files.scratch import scratch_beside
from ..version import __version__

Tensors = TypeVar("Tensors", bound="tuple[Tensor, ...]")

FOLDER = "packed"
_LEAST_BYTES = 32 << 20  # Fewer are packed in under a tenth of a second.
_MOST_FILES = 8  # of all models together
_MOST_OF_FREE_SPACE = 0.1
_PAGE_WORDS, _BLOCK_PAGES = 512, 64
# This code decides what is packed, how, and in which order. It is read now, since an upgrade may replace it later.
_PACKAGE = Path(__file__).parents[1]
_SOURCES = ("runner/**/*.py", "runner/**/*.cpp", "models/architectures/*.py")
_CODE = digest_files(sorted(path for pattern in _SOURCES for path in _PACKAGE.glob(pattern)))

_supplier: ContextVar[Callable[[Any], Any] | None] = ContextVar("supplier", default=None)


def cached(pack: Callable[[], Tensors]) -> Tensors:
    """What `pack()` gives, or gave in an earlier process. That is a plain tuple of tensors, which nothing may change.

    Only `pack` may read the values of the matrices, and it must not call this function itself.
    """
    supplier = _supplier.get()
    return pack() if supplier is None else supplier(pack)


class PackedCache:
    """For a checkpoint that may be mapped, and is about to be loaded. It only saves time, so it raises no error.

    A file's name has its kind, a digest of all that it was made from, and its checksum. It is never written to again.
    """

    def __init__(self, checkpoint: Path) -> None:
        self._checkpoint, self._folder = checkpoint, checkpoint.with_name(FOLDER)
        self._identity = identity_of(checkpoint)

    @contextmanager
    def supplying(self, kind: str, *conditions: object) -> Iterator[None]:
        """Serves the calls of `cached` in the block, by their order, which the `kind` and the `conditions` decide."""
        name = f"{kind}-{digest(self._identity, __version__, _CODE, torch.__version__, conditions)}"
        is_current = identity_of(self._checkpoint) == self._identity
        stored, made = self._read(name) if is_current else None, []

        def supply(pack: Callable[[], Any]) -> Any:
            if stored is not None:
                return stored.pop(0)
            made.append(pack())
            return made[-1]

        token = _supplier.set(supply)
        try:
            yield
        finally:
            _supplier.reset(token)
        size = sum(tensor.numel() * tensor.element_size() for tensors in made for tensor in tensors)
        if is_current and size >= _LEAST_BYTES:
            with suppress(OSError, RuntimeError, NucleusError):  # such as a full disk, or another process that writes
                self._write(kind, name, made, size)

    def _read(self, name: str) -> list[Any] | None:
        for path in _listed(self._folder, f"{name}-*.pt"):
            with suppress(OSError, RuntimeError):
                if path.stem == f"{name}-{_checksum(path)}":
                    with suppress(OSError):
                        os.utime(path)  # Those that were used last are kept longest.
                    return torch.load(str(path), weights_only=True, mmap=True)
        return None

    def _write(self, kind: str, name: str, made: list[Any], size: int) -> None:
        """A model's first start only makes the folder, so one that is used once costs no time and no room."""
        if not self._folder.exists():
            self._folder.mkdir(0o700)
            return
        with scratch_beside(self._folder / kind) as scratch:
            for stale in _listed(self._folder, f"{kind}-*.pt"):
                stale.unlink()
            by_use = sorted(_listed(self._folder.parents[1], f"*/{FOLDER}/*.pt"), key=os.path.getmtime, reverse=True)
            for unused in by_use[_MOST_FILES - 1 :]:
                unused.unlink()
                with suppress(OSError):
                    unused.parent.rmdir()  # Its next start counts as a first one.
            if size <= _MOST_OF_FREE_SPACE * shutil.disk_usage(scratch).free:
                descriptor, written = tempfile.mkstemp(dir=scratch)  # Only its owner can read it.
                with open(descriptor, "wb") as file:
                    torch.save(made, file)
                os.replace(written, self._folder / f"{name}-{_checksum(Path(written))}.pt")


def _listed(folder: Path, pattern: str) -> list[Path]:
    try:
        return list(folder.glob(pattern))
    except OSError:
        return []


def _checksum(path: Path) -> str:
    """A CRC of each page's sum, which is several times quicker than one of all the bytes."""
    pages, crc = np.zeros((_BLOCK_PAGES, _PAGE_WORDS), np.uint64), 0
    with path.open("rb") as file:
        while file.readinto(pages.data):
            crc = zlib.crc32(pages.sum(1).tobytes(), crc)
        return f"{file.tell():x}{crc:08x}"
