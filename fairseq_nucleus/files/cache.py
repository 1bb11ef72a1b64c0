"""The user's cache, and what it remembers of large files so that a later start need not read them."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import WriteError
from .mounts import is_on_local_disk

_LEAST_BYTES = 32 << 20
_LEAST_AGE_NS = 2 * 10**9  # Within one tick of a file system's clock, a second write would not show.


def user_cache() -> Path:
    """A container's user may have no home folder. What only saves time must then do without the cache."""
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fairseq_nucleus")
    except (KeyError, RuntimeError):  # It is a KeyError before Python 3.10.
        raise WriteError("this user has no home folder for the cache: name a folder in XDG_CACHE_HOME") from None


class Identity(NamedTuple):
    """No program can set a file's ctime, so this differs even for other content with the same size and date."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


def identity_of(file: Path) -> Identity | None:
    with suppress(OSError):
        status = file.stat()
        return Identity(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return None


def remembered(digest_of: Callable[[Sequence[Path]], str], files: Sequence[Path]) -> str:
    """`digest_of(files)`, as an earlier process found it if they are still the same. The cache has 256 places."""
    identities = [one for file in files if is_on_local_disk(file.resolve()) and (one := identity_of(file))]
    is_settled = len(identities) == len(files) and all(
        time.time_ns() - one.ctime_ns >= _LEAST_AGE_NS for one in identities
    )
    if not is_settled or sum(one.size for one in identities) < _LEAST_BYTES:
        return digest_of(files)

    def seal(found: str) -> str:
        """A stored digest counts only with this, which ties it to the files and shows any damage."""
        return hashlib.sha256(ascii((list(map(str, files)), identities, found)).encode()).hexdigest()

    place = Path("digests", seal("")[:2])
    with suppress(OSError, ValueError, WriteError):
        found, stored_seal = (user_cache() / place).read_text("ascii").split()
        if stored_seal == seal(found):
            return found
    found = digest_of(files)
    with suppress(OSError, WriteError):
        (user_cache() / place).parent.mkdir(parents=True, exist_ok=True)
        (user_cache() / place).write_text(f"{found} {seal(found)}\n", "ascii")
    return found
