"""Compiles `kernels.cpp` for this processor on first use, and keeps the result. It does not import torch."""

from __future__ import annotations

import ctypes
import glob
import os
import platform
import re
import shlex
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

from ...errors import WriteError
from ...files.cache import user_cache
from ...files.digests import digest, digest_files

SOURCE = Path(__file__).with_name("kernels.cpp")
CPU_INFO = Path("/proc/cpuinfo")
FLAGS = ("-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC")
_MOST_SECONDS = 60


class Unavailable(Exception):
    """Says why the kernels cannot be used."""


def load() -> ctypes.CDLL:
    """Jobs that start at once each build a copy, and none waits for another."""
    compiler, for_this_node = os.environ.get("CXX") or "c++", f"kernels-{_build_digest()}"
    try:
        key = f"{for_this_node}-{digest(compiler, _run(compiler, '--version'))}"
        return _kept(key) or _build(compiler, key)
    except Unavailable:
        if library := _kept(for_this_node):  # A cluster's compute nodes often have no compiler of their own.
            return library
        raise


def _build_digest() -> str:
    """A cluster's nodes may share a folder, but not a processor or a C library."""
    features = re.search(r"(?m)^(flags|Features)\s*:.*", CPU_INFO.read_text()) if CPU_INFO.exists() else None
    processor = features[0] if features else platform.node()
    sources = [path.read_text() for path in sorted(SOURCE.parent.glob("*.cpp"))]  # `SOURCE` includes the others.
    return digest(sources, FLAGS, platform.machine(), processor, platform.libc_ver())


def _cache_folders() -> list[Path]:
    folders = [SOURCE.with_name("__pycache__")]
    with suppress(WriteError):
        folders.append(user_cache() / "kernels")
    return folders


def _kept(key: str) -> ctypes.CDLL | None:
    """A file's name ends in its checksum. To map one that is cut short would kill the process with SIGBUS."""
    for folder in _cache_folders():
        for path in sorted(glob.glob(f"{glob.escape(str(folder))}/{key}-*.so")):
            with suppress(OSError):
                if path.endswith(f"-{_checksum(Path(path))}.so"):
                    return ctypes.CDLL(path)
    return None


def _checksum(path: Path) -> str:
    return digest_files([path])[:12]


def _build(compiler: str, key: str) -> ctypes.CDLL:
    problem = None
    for folder in [*_cache_folders(), None]:  # If no cache can be written or run from, it serves this process alone.
        try:
            return _build_in(folder, compiler, key)
        except OSError as error:
            problem = error
    raise Unavailable(f"there is nowhere to build them: {problem}")


def _build_in(folder: Path | None, compiler: str, key: str) -> ctypes.CDLL:
    """Each build has a name of its own, since over NFS, replacing a library kills the nodes that have mapped it."""
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        built = Path(scratch, "kernels.so")
        _run(compiler, *FLAGS, str(SOURCE), "-o", str(built))
        if of_a_faster_job := _kept(key):
            return of_a_faster_job
        library = ctypes.CDLL(str(built))
        if folder is not None:
            built.rename(folder / f"{key}-{uuid.uuid4().hex[:12]}-{_checksum(built)}.so")
    return library


def _run(compiler: str, *arguments: str) -> str:
    """Returns what the compiler printed."""
    try:
        command = [*shlex.split(compiler), *arguments]
        done = subprocess.run(command, capture_output=True, timeout=_MOST_SECONDS, check=False)
    except (OSError, ValueError):
        raise Unavailable(f"there is no C++ compiler {compiler!r}: install g++, or name one in CXX") from None
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{compiler} took more than {_MOST_SECONDS} seconds") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines() or [f"status {done.returncode}"]
        raise Unavailable(f"{compiler} failed: {next((line for line in lines if 'error' in line), lines[-1])}")
    return done.stdout.decode(errors="replace")
