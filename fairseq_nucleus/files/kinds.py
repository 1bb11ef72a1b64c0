"""Files of another kind than plain lines of text, so that none is read as that in silence."""

from __future__ import annotations

import json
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
_PRINTED = "look like the output of fairseq-generate, and are read with their labels"
_JSON = "look like JSON, and are read whole: {field} KEY takes the text from one key"
# The first that fits a line counts.
_HINTS = {
    re.compile(r"[STHDP]-\d+\t"): _PRINTED,
    re.compile(r'\s*\{\s*".*\}\s*\Z'): _JSON,
    re.compile(r"</?(seg|doc|p)\b.*>\Z"): "look like SGML, and are read with their tags: extract the text first",
    re.compile(r"[^\t]*\t"): "hold tabs, and are read whole: {column} N takes the text from one column",
}
_ENOUGH_LINES = 100


def refuse_other_kinds(head: bytes, name: str) -> None:
    for magic, kind in _MAGIC.items():
        if re.match(magic, head):
            raise InputError(f"{name} is {kind}: give plain or gzipped text")


class Oddities:
    """Judges by a file's first lines, so that a long run hears of it early."""

    def __init__(self, name: str, field_flag: str, column_flag: str, refuses_json: bool, is_printed: bool) -> None:
        self._name, self._flags = name, {"field": field_flag, "column": column_flag}
        self._refuses_json, self._is_printed = refuses_json, is_printed
        self._lines, self._first, self._is_done = 0, "", False
        self._counts: Counter[str] = Counter()

    def see(self, line: str) -> None:
        if line and not self._is_done:
            self._lines, self._first = self._lines + 1, self._first or line
            self._counts.update([hint for pattern, hint in _HINTS.items() if pattern.match(line)][:1])
            if self._lines == _ENOUGH_LINES:
                self.warn()

    def warn(self) -> None:
        if self._is_done:
            return
        self._is_done = True
        if self._refuses_json and self._counts[_JSON] == self._lines > 0 and (key := _likely_key(self._first)):
            raise InputError(
                f"{self._name} is JSON Lines: say which key holds the text, as in {self._flags['field']} {key}"
            )
        for hint, count in self._counts.items():
            if 2 * count > self._lines and not (self._is_printed and hint == _PRINTED):
                several = ". Give several references as several files" * (
                    "tabs" in hint and "reference" in self._flags["field"]
                )
                logger.warning(f"most lines of {self._name} {hint.format(**self._flags)}{several}")


def _likely_key(line: str) -> str | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return "text" if "text" in record else next(iter(record))
