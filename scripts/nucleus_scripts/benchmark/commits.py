"""An earlier commit of this project, as a peer."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

from fairseq_nucleus.errors import InputError
from fairseq_nucleus.version import USER_DIR


def short_name(revision: str) -> str:
    """The hash, since a name such as HEAD may mean another commit when the benchmark resumes."""
    return _git("rev-parse", "--short", "--verify", f"{revision}^{{commit}}").decode().strip()


def copy_of(commit: str, work: Path) -> Path:
    folder = work / f"commit-{commit}"
    if not folder.exists():
        archive, partial = folder.with_suffix(".tar"), folder.with_suffix(".partial")
        archive.write_bytes(_git("archive", commit, "fairseq_nucleus", "scripts"))
        shutil.unpack_archive(archive, partial)
        partial.rename(folder)
        archive.unlink()
    return folder


def _git(*arguments: str) -> bytes:
    done = subprocess.run(["git", *arguments], cwd=USER_DIR.parent, capture_output=True, check=False)
    if done.returncode:
        raise InputError(f"--against needs a commit of this clone: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
