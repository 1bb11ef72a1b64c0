"""Tells this machine's own disks from those that other machines share."""

from __future__ import annotations

import os
from pathlib import Path

MOUNTS = Path("/proc/self/mounts")
_LOCAL = ("btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs")


def is_on_local_disk(resolved: Path) -> bool:
    """Only Linux says so. Of the mounts above a file, the innermost counts, and at one place the latest."""
    lines = os.fsdecode(MOUNTS.read_bytes()).split("\n") if MOUNTS.exists() else []
    mounts = (line.split(" ")[1:3] for line in lines if line)
    types = {Path(place.replace(r"\040", " ")): type_name for place, type_name in mounts}
    return next((types[place] for place in (resolved, *resolved.parents) if place in types), None) in _LOCAL
