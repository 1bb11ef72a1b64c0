"""Reads text files as people save them. Every command's text comes through here."""

from __future__ import annotations

import codecs
import gzip
import hashlib
import io
import json
import logging
import math
import os
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from ..backports import removeprefix, removesuffix
from ..errors import InputError
from ..settings.limits import MAX_HELD_LINES
from ..settings.option import exclude
from ..settings.text import ReadingSettings, role_flags
from .kept_fields import Kept
from .kinds import Oddities, refuse_other_kinds
from .lines import MAX_LINE_BYTES, NOT_TEXT, Line, clean, clean_source, normalized, value_of, within_limit
from .tables import Table, is_csv

logger = logging.getLogger("fairseq_nucleus")

STANDARD_STREAM = "-"
_UNDECODABLE = "\udcff"  # a lone surrogate, which no decoder gives
BYTE_ORDER_MARK = "\ufeff"
_HEAD_LINES = 1000  # that show how a table is written
_BYTE_ORDER_MARKS = {  # UTF-32's begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}

codecs.register_error("fairseq_nucleus.mark", lambda error: (_UNDECODABLE, getattr(error, "end", 0)))


class Entry(NamedTuple):
    """A line, or a table's row, as it is written. Nothing has been checked or parsed."""

    id: int  # from 0
    line_number: int  # where it begins in the file
    text: str


class TextFile:
    """The lines of a plain or gzipped file, or of standard input, composed (NFC) and, by default, stripped.

    Only a newline ends a line. A byte order mark overrules `encoding`. With a `field`, the file is JSON Lines.
    With a `column`, which is a number from 1 or a name in the header, it is CSV or TSV.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        encoding: str | None = None,
        field: str | None = None,
        field_flag: str = "--field",
        keeps_spaces: bool = False,
        column: int | str | None = None,
    ) -> None:
        self.keeps_spaces, self.column = keeps_spaces, None if column is None else str(column)
        self.max_lines: float = MAX_HELD_LINES  # a reader that keeps none of them lifts this
        self.keeps_records = False  # whether each text is a `Line`
        self.kept_as: str | None = None  # the name under which --keep-fields will add a result
        self.skips_bad_lines = False
        self.shard = (0, 1)  # Only the lines whose id is the first number, modulo the second, are read.
        self.encoding_remedy = "name the file's encoding with --encoding"
        self.clean: Callable[[object, str, bool], str] = clean
        self._oddities: Oddities | None = None
        self._has_warned_of_returns = False
        self.file: int | str = 0 if os.fspath(path) == STANDARD_STREAM else os.fspath(path)
        self.name = "standard input" if self.file == 0 else os.fspath(path)
        self.encoding, self.field = encoding or "utf-8", field
        self._field_flag, self._column_flag = field_flag, field_flag.replace("field", "column")
        try:
            self.status = os.stat(self.file)
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None
        self.can_reread = stat.S_ISREG(self.status.st_mode)
        self.is_terminal = self.file == 0 and os.isatty(0)
        self._start = os.lseek(0, 0, os.SEEK_CUR) if self.file == 0 and self.can_reread else None
        if field is None and self.name.endswith((".jsonl", ".jsonl.gz", ".ndjson")):
            raise InputError(f"{self.name} is JSON Lines by its name: say which key holds the text with {field_flag}")
        # These describe the reading that is under way.
        self.share_read = 0.0
        self.count, self.digest = 0, ""  # of all entries, also other shards'. Only a shard sets the digest, at the end.
        self._table: Table | None = None
        self._header: str | None = None
        self._found_encoding, self._opening = self.encoding, ""

    @classmethod
    def of_sources(cls, path: str | os.PathLike[str], reading: ReadingSettings, are_prompts: bool = False) -> TextFile:
        file = cls(path, reading.encoding, reading.field, keeps_spaces=are_prompts, column=reading.column)
        file.clean = clean_source
        return file.watched(refuses_json=False)

    @classmethod
    def of_role(cls, role: str, path: Any, encoding: str, flags: Any, keeps_spaces: bool = False) -> TextFile:
        """Such as "reference". The `flags` are an object with the values of --ROLE-field and --ROLE-column."""
        field, column = getattr(flags, f"{role}_field"), getattr(flags, f"{role}_column")
        if field is not None and column is not None:
            exclude(f"{role}_column", {f"{role}_field": field})
        column = role_flags(role)[1][1].read(column)
        return cls(path, encoding, field, f"--{role}-field", keeps_spaces, column).watched()

    def watched(self, refuses_json: bool = True, is_printed: bool = False) -> TextFile:
        """It says, once, if its lines look like another kind of file's. One that `is_printed` may be fairseq's."""
        if self.field is None and self.column is None:
            if is_csv(self.name):
                raise InputError(
                    f"{self.name} is a table by its name: give {self._column_flag} the text's header, or its number"
                )
            self._oddities = Oddities(self.name, self._field_flag, self._column_flag, refuses_json, is_printed)
        return self

    def with_records(self, wanted: bool = True) -> TextFile:
        self.keeps_records = wanted
        return self

    def streamed(self) -> TextFile:
        self.max_lines = math.inf
        return self

    def __iter__(self) -> Iterator[str]:
        return self.texts(self.entries())

    def check_unchanged(self) -> None:
        """Since it was opened."""
        if self.can_reread and os.path.exists(self.file):
            now, before = os.stat(self.file), self.status
            if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                raise InputError("the input changed while it was being decoded")

    def entries(self) -> Iterator[Entry]:
        """This is cheap, so that a worker can pass over the lines of others."""
        lines = self._lines()
        if self.column is not None:
            head = list(islice(lines, _HEAD_LINES if self.can_reread else 1))
            head[:1] = [removeprefix(line, BYTE_ORDER_MARK) for line in head[:1]]
            self._table = Table(self.name, self.column, self._column_flag, head)
            lines = self._table.rows(chain(head, lines))
        line_number, (shard, shards), whole = 1, self.shard, hashlib.sha256()
        for header in lines if self._table and self._table.has_header else ():
            line_number += header.count("\n")
            if header.strip():
                self._see_header(header)
                break
        for id, text in enumerate(lines):
            if id >= self.max_lines:
                raise InputError(f"{self.name} has more lines than the limit of {self.max_lines:,}: split it")
            if shards > 1:
                whole.update(text.encode(errors="replace"))
            if id % shards == shard:
                yield Entry(id, line_number, text)
            line_number, self.count = line_number + (text.count("\n") or 1), id + 1
        self.share_read, self.digest = 1.0, whole.hexdigest()

    def _see_header(self, header: str) -> None:
        assert self._table is not None
        self._header = header.rstrip("\r\n")
        if self.kept_as in self._table.cells(header, self.name):
            raise InputError(f"{self.name} has a column {self.kept_as!r} already: name another with --output-field")

    def _lines(self) -> Iterator[str]:
        try:
            if self._start is not None:
                os.lseek(0, self._start, os.SEEK_SET)
            with open(self.file, "rb", closefd=self.file != 0) as file:
                stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
                head = stream.peek(4)
                refuse_other_kinds(head, self.name)
                marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)
                self._found_encoding, self._opening = marked or self.encoding, BYTE_ORDER_MARK * bool(marked)
                with io.TextIOWrapper(stream, self._found_encoding, "fairseq_nucleus.mark", newline="\n") as text:
                    for count, line in enumerate(self._ended_by_newlines(_bounded_lines(text))):
                        if self.can_reread and not count % 64:
                            self.share_read = file.tell() / max(self.status.st_size, 1)
                        yield line
        except LookupError:
            raise InputError(f"--encoding must name a text encoding, got {self.encoding!r}") from None
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise InputError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}") from None

    def _ended_by_newlines(self, lines: Iterator[str]) -> Iterator[str]:
        first = list(islice(lines, 1))
        if first and _has_returns(first[0]):
            first += islice(lines, first[0].endswith("\n"))
            if len(first) == 1:
                raise InputError(
                    f"{self.name} has carriage returns and no newline between its lines: save it with LF or CRLF"
                )
        return chain(first, lines)

    def texts(self, entries: Iterable[Entry]) -> Iterator[str]:
        for entry in entries:
            place, known = f"{self.name}, line {entry.line_number:,}", Line()
            try:
                text = self._text_of(entry.text, place, known)
            except InputError as error:
                if not self.skips_bad_lines:
                    raise
                text, known.fault = "", str(error)
            if self._oddities:
                self._oddities.see(text)
            if self.keeps_records:
                line = Line(text)
                vars(line).update(vars(known), **getattr(text, "__dict__", {}), id=entry.id, place=place)
                line.kept, text = None if self.kept_as is None else self._kept(entry, line), line
            yield text
        if self._oddities:
            self._oddities.warn()

    def _text_of(self, line: str, place: str, known: Line) -> str:
        """Its record is noted in `known`, even if its text then turns out to be bad."""
        if NOT_TEXT.search(line):
            raise InputError(f"{place} is not {self._found_encoding} text: {self.encoding_remedy}")
        if not (self._has_warned_of_returns or self._table) and _has_returns(line):
            self._has_warned_of_returns = True
            logger.warning(f"{place} holds a carriage return, which ends no line: only a newline does")
        line = within_limit(_bare(line), place)
        if self._table is not None and line.strip():
            line = self._table.text_in(self._table.cells(line, place), place).replace("\r\n", "\n")
        if self.field is None or not line.strip():
            return normalized(line, self.keeps_spaces and self.field is None)
        try:
            record = json.loads(line.strip())
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{place} is not a JSON object, which {self._field_flag} needs on each line")
        known.record = record
        value = value_of(record, self.field, place, self._field_flag)
        return self.clean(value, f"{place}, key {self.field!r}", self.keeps_spaces)

    def _kept(self, entry: Entry, line: Line) -> Kept:
        table, text = self._table, NOT_TEXT.sub("\N{REPLACEMENT CHARACTER}", _bare(entry.text))
        if table is None:
            if line.record and self.kept_as in line.record:
                raise InputError(f"{line.place} has a key {self.kept_as!r} already: name another with --output-field")
            return Kept("{}" if line.fault and not line.record else text.strip())
        try:
            text += table.delimiter * (table.width - len(table.cells(text, "")) if text else 0)
        except InputError:  # Its open quotation mark would swallow the rows after it.
            text = table.delimiter * (table.width - 1)
        first = (self._opening, self._header) if entry.id == 0 else ()
        return Kept(text, table.delimiter, table.is_quoted, *first)


def _bounded_lines(text: Any) -> Iterator[str]:
    """Of a line that is above the limit, only so much is held."""
    while line := text.readline(MAX_LINE_BYTES + 3):
        yield line
        while len(line) == MAX_LINE_BYTES + 3 and not line.endswith("\n"):
            line = text.readline(MAX_LINE_BYTES + 3)


def _bare(line: str) -> str:
    """Files that were joined with `cat` have byte order marks at the start of later lines too."""
    return removesuffix(removesuffix(removeprefix(line, BYTE_ORDER_MARK), "\n"), "\r")


def _has_returns(line: str) -> bool:
    return "\r" in line.strip() and not NOT_TEXT.search(line)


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
