"""Parallel text, as the evaluation campaigns ship it and as the scripts keep it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Tuple

from fairseq_nucleus.backports import zip
from fairseq_nucleus.errors import InputError
from fairseq_nucleus.files.line_breaks import text_line
from fairseq_nucleus.files.text import TextFile, read_pairs

Pair = Tuple[str, str]

# These files are not well-formed XML: they hold bare ampersands.
_SEGMENT = re.compile(r"<seg\b[^>]*>(.*)</seg>", re.DOTALL)


def read_text(source: Path, target: Path) -> list[Pair]:
    return list(read_pairs(TextFile(source), TextFile(target)))


def read_segments(source: Path, target: Path) -> list[Pair]:
    sides = [
        [found[1].strip() for line in TextFile(path) if (found := _SEGMENT.search(line))] for path in (source, target)
    ]
    if len(sides[0]) != len(sides[1]) or not sides[0]:
        raise InputError(f"{source} has {len(sides[0]):,} <seg> lines, and {target} has {len(sides[1]):,}")
    return list(zip(*sides, strict=True))


def write_split(folder: Path, split: str, suffixes: Sequence[str], pairs: Sequence[Pair]) -> None:
    if not pairs:
        raise InputError(f"no pair is left for the split {split}")
    for side, suffix in enumerate(suffixes):
        (folder / f"{split}.{suffix}").write_bytes("".join(text_line(pair[side]) + "\n" for pair in pairs).encode())
    print(f"{split}: {len(pairs):,} pairs")
