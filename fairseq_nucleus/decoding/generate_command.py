"""Runs `fairseq-generate`, and reads what it prints."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import NucleusError
from ..files.hypotheses import read_hypotheses
from ..version import USER_DIR


class Generated(NamedTuple):
    texts: list[str]  # each sentence's best, in input order
    seconds: float  # fairseq's own timer: decoding, without loading or printing


def user_dir_flags(own: str | None) -> list[str]:
    """Ours comes last, since fairseq loads only that one, and we load the others."""
    others = ["--user-dir", own] if own and own != USER_DIR.name else []
    return [*others, "--user-dir", str(USER_DIR)]


def run_python(*arguments: str, env: dict[str, str] | None = None) -> subprocess.CompletedProcess[bytes]:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, env=env, check=False)
    if done.returncode:
        ending = done.stderr.decode(errors="replace").strip().splitlines()[-3:]
        raise NucleusError(f"{' '.join(arguments[:2])} ended with status {done.returncode}: {' / '.join(ending)}")
    return done


def generate(
    flags: Sequence[str], module: str = "fairseq_cli.generate", env: dict[str, str] | None = None
) -> Generated:
    done = run_python("-m", module, *flags, env=env)
    return read_output((done.stdout + done.stderr).decode())


def read_output(output: str) -> Generated:
    # The line also gives the seconds, but to one decimal.
    closing = re.search(r"sentences \(([\d,]+) tokens\) in .* ([\d.]+) tokens/s", output)
    if closing is None:
        raise NucleusError("fairseq-generate printed no timing line: is LOGLEVEL above INFO?")
    texts = read_hypotheses(output.split("\n"), "the output of fairseq-generate")
    return Generated(texts, int(closing[1].replace(",", "")) / float(closing[2]))
