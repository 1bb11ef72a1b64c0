"""From a file's bytes to its lines as they are written, and the signs that a file is not plain text."""

from __future__ import annotations

import copy
import gzip
import io
import json
import os
import re
import stat
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from ..backports import removesuffix
from ..errors import InputError
from ..settings.text import WHOLE_LINE
from .lines import BYTE_ORDER_MARK, MAX_LINE_BYTES, NOT_TEXT, has_returns

_MAGIC = {
    rb"PK\x03\x04": "a zip archive, such as a checkpoint or a Word or Excel file",
    rb"BZh\d1AY&SY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd",
    rb"PAR1\x15": "a Parquet file",
    rb"%PDF-\d": "a PDF file",
}
_PRINTED = "is the output of fairseq-generate: `fairseq-nucleus merge` extracts its translations, in order"
_TABLE = "has tabs between its texts: say which column holds the text, as in {column} 1"
# The first that fits a line counts.
_SIGNS = {
    _PRINTED: re.compile(r"[STHDP]-\d+\t|[\d-]{10} [\d:]{8} \| [A-Z]+ \| fairseq"),
    "is JSON Lines: say which key holds the text, as in {field} {key}": re.compile(r'\{\s*".*\}\Z'),
    "is JSON over several lines: save it as JSON Lines, and give {field}": re.compile(
        r'[][{}],?\Z|\[\s*\{\s*"|"[^"]+":\s*(["[{\d]|true|false|null)'
    ),
    "is SGML or XML: extract the text of its segments, one a line": re.compile(
        r"<\?xml|</?(seg|doc|(src|ref|tst)set|mteval)\b.*>\Z|</?p>\Z", re.IGNORECASE
    ),
    _TABLE: re.compile(r"[^\t]*\t"),
}

STANDARD_STREAM = "-"
_MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")


def refuse_binary(head: bytes, name: str) -> None:
    for magic, kind in _MAGIC.items():
        if re.match(magic, head):
            raise InputError(f"{name} is {kind}: give plain or gzipped text")


def refuse_structured(head: Iterable[str], name: str, field: str, column: str, may_be_printed: bool) -> None:
    """Refuse a file if most lines of its `head` are of one such kind. `field` and `column` are its flags."""
    lines = [line for line in map(str.strip, head) if line]
    kinds = Counter(next((kind for kind, sign in _SIGNS.items() if sign.match(line)), "") for line in lines)
    if may_be_printed and kinds[_PRINTED]:
        return
    for kind, count in kinds.items():
        if kind and 2 * count > len(lines):
            advice = kind.format(field=field, column=column, key=_likely_key(lines[0]))
            if kind == _TABLE and "reference" in column:
                advice += ", and give several references as several files"
            raise InputError(f"{name} {advice}. If it really is plain text, add {column} {WHOLE_LINE}")


def _likely_key(line: str) -> str:
    try:
        record = dict(json.loads(line))
    except (ValueError, TypeError, RecursionError):
        return "KEY"
    return "text" if "text" in record else str(next(iter(record), "KEY"))[:40]


def unpacked(file: Any) -> Any:
    """The bytes of an open file, which may be gzipped."""
    return gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file


class InputFile:
    """A plain or gzipped file, or standard input. A byte order mark overrules `encoding`."""

    def __init__(self, path: str | os.PathLike[str], encoding: str | None = None) -> None:
        self.file: int | str = 0 if os.fspath(path) == STANDARD_STREAM else os.fspath(path)
        self.name = "standard input" if self.file == 0 else os.fspath(path)
        self.encoding = encoding or "utf-8"
        self.encoding_remedy = "name the file's encoding with --encoding"
        try:
            self.status = os.stat(self.file)
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None
        self.can_reread = stat.S_ISREG(self.status.st_mode)
        self.is_terminal = self.file == 0 and os.isatty(0)
        self._start = os.lseek(0, 0, os.SEEK_CUR) if self.file == 0 and self.can_reread else None
        # These describe the reading that is under way.
        self.share_read, self._found_encoding, self.byte_order_mark = 0.0, self.encoding, ""

    def check_unchanged(self) -> None:
        """Refuse a file that has been written to since it was opened."""
        if self.can_reread and os.path.exists(self.file):
            now, before = os.stat(self.file), self.status
            if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                raise InputError("the input changed while it was being decoded")

    def check_decoded(self, line: str, place: str) -> None:
        if found := NOT_TEXT.search(line):
            encoding = removesuffix(self._found_encoding, "-sig")
            cause = ", since it has a NUL: delete that, or" if found[0] == "\0" else ":"
            raise InputError(f"{place} is not {encoding} text{cause} {self.encoding_remedy}")

    def lines(self) -> Iterator[str]:
        """Each line with its end, which only a newline is. A byte that is no text becomes a lone surrogate."""
        with self._opened() as (file, text):
            for count, line in enumerate(self._ended_by_newlines(_bounded_lines(text))):
                if self.can_reread and not count % 64:
                    self.share_read = file.tell() / max(self.status.st_size, 1)
                yield line

    def whole(self, limit: int) -> str:
        """All of its text, with its own line ends."""
        with self._opened() as (_, text):
            whole = text.read(limit + 1)
        if len(whole) > limit:
            raise InputError(f"{self.name} is longer than the limit of {limit:,} characters: split it")
        if found := NOT_TEXT.search(whole):
            self.check_decoded(found[0], f"{self.name}, line {whole.count(chr(10), 0, found.start()) + 1:,}")
        return whole

    @property
    def marked_encoding(self) -> str | None:
        """The encoding that its byte order mark names, once it has been read."""
        return self._found_encoding if self.byte_order_mark else None

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, io.TextIOWrapper]]:
        try:
            if self._start is not None:
                os.lseek(0, self._start, os.SEEK_SET)
            with open(self.file, "rb", closefd=self.file != 0) as file, self._decoded(unpacked(file)) as text:
                yield file, text
        except LookupError:
            raise InputError(f"--encoding must name a text encoding, got {self.encoding!r}") from None
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise InputError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}") from None

    def lines_again(self) -> Iterator[str]:
        """The lines from the start, without harm to the reading that is under way. A pipe gives none."""
        if self.can_reread:
            offset = None if self._start is None else os.lseek(0, 0, os.SEEK_CUR)
            try:
                yield from copy.copy(self).lines()
            finally:
                if offset is not None:
                    os.lseek(0, offset, os.SEEK_SET)

    def _decoded(self, stream: Any) -> io.TextIOWrapper:
        head = stream.peek(4)
        refuse_binary(head, self.name)
        if (marked := json.detect_encoding(head)) in _MARKED_ENCODINGS:
            self._found_encoding, self.byte_order_mark = marked, BYTE_ORDER_MARK
        return io.TextIOWrapper(stream, self._found_encoding, "surrogateescape", newline="\n")

    def _ended_by_newlines(self, lines: Iterator[str]) -> Iterator[str]:
        first = list(islice(lines, 1))
        if first and has_returns(first[0]):
            first += islice(lines, first[0].endswith("\n"))
            if len(first) == 1:
                raise InputError(
                    f"{self.name} has carriage returns and no newline between its lines: save it with LF or CRLF"
                )
        return chain(first, lines)


def _bounded_lines(text: io.TextIOWrapper) -> Iterator[str]:
    """The lines of `text`. One that is above the limit is cut there, so that it is never held whole."""
    while line := text.readline(MAX_LINE_BYTES + 3):
        yield line
        while len(line) == MAX_LINE_BYTES + 3 and not line.endswith("\n"):
            line = text.readline(MAX_LINE_BYTES + 3)
