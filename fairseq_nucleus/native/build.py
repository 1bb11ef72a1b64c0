"""Compiles `kernels.cpp` for this processor on first use, and keeps the result. It does not import torch."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import shlex
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from ..files.digests import digest

SOURCE = Path(__file__).with_name("kernels.cpp")
CPU_INFO = Path("/proc/cpuinfo")
FLAGS = ("-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC")
_MOST_SECONDS = 60


class Unavailable(Exception):
    """Says why the kernels cannot be used."""


def load() -> ctypes.CDLL:
    """Jobs that start at once each build a copy, and none waits for another."""
    name, folders = f"kernels-{_build_digest()}.so", _cache_folders()
    for cache in folders:
        with suppress(OSError):
            return ctypes.CDLL(str(cache / name))
    problem = None
    for folder in [*folders, None]:  # If no cache can be written or run from, the build serves this process alone.
        try:
            return _build_in(folder, name)
        except OSError as error:
            problem = error
    raise Unavailable(f"there is nowhere to build them: {problem}")


def _build_digest() -> str:
    """A cluster's nodes may share a folder, but not a processor or a C library."""
    features = re.search(r"(?m)^(flags|Features)\s*:.*", CPU_INFO.read_text()) if CPU_INFO.exists() else None
    processor = features[0] if features else platform.node()
    return digest(SOURCE.read_text(), FLAGS, platform.machine(), processor, platform.libc_ver())


def _cache_folders() -> list[Path]:
    users = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return [SOURCE.with_name("__pycache__"), users / "fairseq_nucleus" / "kernels"]


def _build_in(folder: Path | None, name: str) -> ctypes.CDLL:
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        built = Path(scratch, name)
        _compile(built)
        library = ctypes.CDLL(str(built))
        if folder is not None:
            built.replace(folder / name)  # Others see all of it, or nothing.
    return library


def _compile(output: Path) -> None:
    compiler = os.environ.get("CXX") or "c++"
    try:
        command = [*shlex.split(compiler), *FLAGS, str(SOURCE), "-o", str(output)]
        done = subprocess.run(command, capture_output=True, timeout=_MOST_SECONDS, check=False)
    except (OSError, ValueError):
        raise Unavailable(f"there is no C++ compiler {compiler!r}: install g++, or name one in CXX") from None
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{compiler} took more than {_MOST_SECONDS} seconds") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines() or [f"status {done.returncode}"]
        raise Unavailable(f"{compiler} failed: {next((line for line in lines if 'error' in line), lines[-1])}")
