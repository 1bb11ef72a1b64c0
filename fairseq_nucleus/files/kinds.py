"""Files of another kind than plain lines of text, so that none is read as that in silence."""

from __future__ import annotations

import logging
import re
from collections import Counter

from ..errors import InputError

logger = logging.getLogger("fairseq_nucleus")

_MAGIC = {
    rb"PK\x03\x04": "a zip archive, such as a checkpoint or a Word or Excel file",
    rb"BZh\d1AY&SY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd",
    rb"PAR1\x15": "a Parquet file",
    rb"%PDF-\d": "a PDF file",
}
# The first that fits a line counts.
_HINTS = {
    re.compile(r"[STHDP]-\d+\t"): "look like the output of fairseq-generate, and are read with their labels",
    re.compile(r'\{\s*".*\}\Z'): "look like JSON, and are read whole: --field KEY takes the text from one key",
    re.compile(r"</?(seg|doc|p)\b.*>\Z"): "look like SGML, and are read with their tags: extract the text first",
    re.compile(r"[^\t]*\t"): "hold tabs, and are read whole: --column N takes the text from one column",
}
_ENOUGH_LINES = 100


def refuse_other_kinds(head: bytes, name: str) -> None:
    for magic, kind in _MAGIC.items():
        if re.match(magic, head):
            raise InputError(f"{name} is {kind}: give plain or gzipped text")


class Oddities:
    """Judges by a file's first lines, so that a long run hears of it early."""

    def __init__(self, name: str) -> None:
        self._name, self._lines, self._is_done = name, 0, False
        self._counts: Counter[str] = Counter()

    def see(self, line: str) -> None:
        if line and not self._is_done:
            self._lines += 1
            self._counts.update([hint for pattern, hint in _HINTS.items() if pattern.match(line)][:1])
            if self._lines == _ENOUGH_LINES:
                self.warn()

    def warn(self) -> None:
        for hint, count in self._counts.items():
            if 2 * count > self._lines and not self._is_done:
                logger.warning(f"most lines of {self._name} {hint}")
        self._is_done = True
