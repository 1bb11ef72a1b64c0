"""Reads text files as people save them."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import os
import re
import stat
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

from ..errors import InputError

STANDARD_STREAM = "-"
MAX_LINE_BYTES = 1_000_000  # as UTF-8
_UNDECODABLE = "\udcff"  # a lone surrogate, which no decoder gives
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_BYTE_ORDER_MARKS = {  # UTF-32's begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}

codecs.register_error("fairseq_nucleus.mark", lambda error: (_UNDECODABLE, getattr(error, "end", 0)))


class TextFile:
    """The lines of a plain or gzipped file, or of standard input, composed (NFC) and, by default, stripped.

    Only a newline ends a line. A byte order mark overrules `encoding`. With a `field`, the file is JSON Lines.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        encoding: str | None = None,
        field: str | None = None,
        field_flag: str = "--field",
        keeps_spaces: bool = False,
    ) -> None:
        self.keeps_spaces = keeps_spaces
        self.file: int | str = 0 if os.fspath(path) == STANDARD_STREAM else os.fspath(path)
        self.name = "standard input" if self.file == 0 else os.fspath(path)
        self.encoding, self.field, self._field_flag = encoding or "utf-8", field, field_flag
        try:
            self.status = os.stat(self.file)
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None
        self.can_reread = stat.S_ISREG(self.status.st_mode)
        self.is_terminal = self.file == 0 and os.isatty(0)
        self._start = os.lseek(0, 0, os.SEEK_CUR) if self.file == 0 and self.can_reread else None
        if field is None and self.name.endswith((".jsonl", ".jsonl.gz", ".ndjson")):
            raise InputError(f"{self.name} is JSON Lines by its name: say which key holds the text with {field_flag}")

    def __iter__(self) -> Iterator[str]:
        try:
            if self._start is not None:
                os.lseek(0, self._start, os.SEEK_SET)
            with open(self.file, "rb", closefd=self.file != 0) as file:
                stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
                head = stream.peek(4)
                encoding = next((e for mark, e in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), self.encoding)
                with io.TextIOWrapper(stream, encoding, errors="fairseq_nucleus.mark", newline="\n") as text:
                    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES + 3), ""), 1):
                        yield self._text_of(line, f"{self.name}, line {number:,}", encoding)
        except LookupError:
            raise InputError(f"--encoding must name a text encoding, got {self.encoding!r}") from None
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise InputError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}") from None

    def _text_of(self, line: str, place: str, encoding: str) -> str:
        if _NOT_TEXT.search(line):
            raise InputError(f"{place} is not {encoding} text: name the file's encoding with --encoding")
        if not line.endswith("\n") and "\r" in line.strip():
            raise InputError(f"{place} holds carriage returns and no newline: save the file with LF or CRLF line ends")
        # Files that were joined with `cat` have byte order marks at the start of later lines too.
        line = _within_limit(line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r"), place)
        if self.field is None or not line.strip():
            return _normalized(line, self.keeps_spaces and self.field is None)
        try:
            record = json.loads(line.strip())
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{place} is not a JSON object, which {self._field_flag} needs on each line")
        if self.field not in record:
            raise InputError(f"{place} has no key {self.field!r} for {self._field_flag}, only {list(record)}")
        return clean(record[self.field], f"{place}, key {self.field!r}", self.keeps_spaces)


def clean(text: object, place: str, keeps_spaces: bool = False) -> str:
    """A string from JSON or from Python, as if it were a file's line."""
    if not isinstance(text, str):
        raise InputError(f"{place} must be a string, got {type(text).__name__}")
    if found := _NOT_TEXT.search(text):
        raise InputError(f"{place} holds U+{ord(found[0]):04X}, which is not text")
    return _normalized(_within_limit(text, place), keeps_spaces)


def _within_limit(text: str, place: str) -> str:
    if len(text.encode()) > MAX_LINE_BYTES:
        raise InputError(f"{place} is longer than the limit of {MAX_LINE_BYTES:,} bytes")
    return text


def _normalized(text: str, keeps_spaces: bool) -> str:
    text = text.lstrip("\ufeff")
    return unicodedata.normalize("NFC", text if keeps_spaces else text.strip())


def read_pairs(first: TextFile, second: TextFile, lines: Iterable[str] | None = None) -> Iterator[tuple[str, str]]:
    """Line by line. `lines` takes the place of the first file's own."""
    if first.file == second.file and (first.file == 0 or not first.can_reread):
        raise InputError(f"{first.name} cannot be read twice at once: save it as a file")
    counts = [0, 0]
    for left, right in zip_longest(first if lines is None else lines, second):
        counts = [counts[0] + (left is not None), counts[1] + (right is not None)]
        if left is not None and right is not None:
            yield left, right
    if counts[0] != counts[1]:
        raise InputError(f"{first.name} has {counts[0]:,} lines, but {second.name} has {counts[1]:,}")
