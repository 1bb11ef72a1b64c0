"""Reads text files as people save them."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import logging
import math
import os
import re
import stat
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import Any

from ..backports import removeprefix, removesuffix
from ..conventions import Message
from ..errors import InputError
from ..settings.limits import MAX_HELD_LINES
from ..settings.text import ReadingSettings
from .kinds import Oddities, refuse_other_kinds

logger = logging.getLogger("fairseq_nucleus")

STANDARD_STREAM = "-"
MAX_LINE_BYTES = 1_000_000  # as UTF-8
_ROLES = ("system", "user", "assistant")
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


class ChatLine(str):
    """The last message of a conversation."""

    earlier: list[Message] | None = None


class JsonLine(ChatLine):
    """The text of a line of JSON Lines, with the rest of its object."""

    record: dict[str, Any]
    place: str  # for errors

    def value_of(self, key: str, flag: str) -> Any:
        return _value_of(self.record, key, self.place, flag)


def _value_of(record: dict[str, Any], key: str, place: str, flag: str) -> Any:
    if key not in record:
        raise InputError(f"{place} has no key {key!r} for {flag}, only {list(record)}")
    return record[key]


class TextFile:
    """The lines of a plain or gzipped file, or of standard input, composed (NFC) and, by default, stripped.

    Only a newline ends a line. A byte order mark overrules `encoding`. With a `field`, the file is JSON Lines,
    and with a `column`, from 1, it is TSV.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        encoding: str | None = None,
        field: str | None = None,
        field_flag: str = "--field",
        keeps_spaces: bool = False,
        column: int | None = None,
    ) -> None:
        self.keeps_spaces, self.column = keeps_spaces, column
        self.max_lines: float = MAX_HELD_LINES  # a reader that keeps none of them lifts this
        self.keeps_records = False  # whether the lines of JSON Lines come as `JsonLine`
        self._clean: Callable[[object, str, bool], str] = clean
        self.encoding_remedy = "name the file's encoding with --encoding"
        self._oddities: Oddities | None = None
        self._has_warned_of_returns = False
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

    @classmethod
    def of_sources(cls, path: str | os.PathLike[str], reading: ReadingSettings, are_prompts: bool = False) -> TextFile:
        """It warns, once, if its lines look like another kind of file's."""
        file = cls(path, reading.encoding, reading.field, keeps_spaces=are_prompts, column=reading.column)
        file._clean = clean_source
        if reading.field is None and reading.column is None:
            file._oddities = Oddities(file.name)
        return file

    def with_records(self, wanted: bool = True) -> TextFile:
        self.keeps_records = wanted
        return self

    def streamed(self) -> TextFile:
        self.max_lines = math.inf
        return self

    def __iter__(self) -> Iterator[str]:
        try:
            if self._start is not None:
                os.lseek(0, self._start, os.SEEK_SET)
            with open(self.file, "rb", closefd=self.file != 0) as file:
                stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
                head = stream.peek(4)
                refuse_other_kinds(head, self.name)
                encoding = next((e for mark, e in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), self.encoding)
                with io.TextIOWrapper(stream, encoding, errors="fairseq_nucleus.mark", newline="\n") as text:
                    yield from self._texts(iter(lambda: text.readline(MAX_LINE_BYTES + 3), ""), encoding)
        except LookupError:
            raise InputError(f"--encoding must name a text encoding, got {self.encoding!r}") from None
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise InputError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}") from None

    def _texts(self, lines: Iterator[str], encoding: str) -> Iterator[str]:
        first = list(islice(lines, 1))
        if first and self._has_returns(first[0]):
            first += islice(lines, 1)
            if len(first) == 1 or not first[0].endswith("\n"):
                raise InputError(
                    f"{self.name} has carriage returns and no newline between its lines: save it with LF or CRLF"
                )
        for number, line in enumerate(chain(first, lines), 1):
            place = f"{self.name}, line {number:,}"
            if number > self.max_lines:
                raise InputError(f"{self.name} has more lines than the limit of {self.max_lines:,}: split it")
            if self._has_returns(line) and not self._has_warned_of_returns:
                self._has_warned_of_returns = True
                logger.warning(f"{place} holds a carriage return, which ends no line: only a newline does")
            text = self._text_of(line, place, encoding)
            if self._oddities:
                self._oddities.see(text)
            yield text
        if self._oddities:
            self._oddities.warn()

    @staticmethod
    def _has_returns(line: str) -> bool:
        return "\r" in line.strip() and not _NOT_TEXT.search(line)

    def _text_of(self, line: str, place: str, encoding: str) -> str:
        if _NOT_TEXT.search(line):
            raise InputError(f"{place} is not {encoding} text: {self.encoding_remedy}")
        # Files that were joined with `cat` have byte order marks at the start of later lines too.
        line = _within_limit(removesuffix(removesuffix(removeprefix(line, "\ufeff"), "\n"), "\r"), place)
        if self.column is not None and line.strip():
            cells = line.split("\t")
            if len(cells) < self.column:
                raise InputError(f"{place} has no --column {self.column}: tabs divide it into {len(cells)}")
            line = cells[self.column - 1]
        if self.field is None or not line.strip():
            return _normalized(line, self.keeps_spaces and self.field is None)
        try:
            record = json.loads(line.strip())
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{place} is not a JSON object, which {self._field_flag} needs on each line")
        value = _value_of(record, self.field, place, self._field_flag)
        text = self._clean(value, f"{place}, key {self.field!r}", self.keeps_spaces)
        if not self.keeps_records:
            return text
        whole = JsonLine(text)
        whole.record, whole.place, whole.earlier = record, place, getattr(text, "earlier", None)
        return whole


def clean_source(value: object, place: str, keeps_spaces: bool = False) -> str:
    """As `clean`, but it may also be a list of messages."""
    if not (isinstance(value, list) and value and all(isinstance(message, dict) for message in value)):
        return clean(value, place, keeps_spaces)
    messages = []
    for number, message in enumerate(value, 1):
        where = f"{place}, message {number}"
        if message.keys() != {"role", "content"} or message["role"] not in _ROLES:
            raise InputError(f"{where} must have a content and a role ({', '.join(_ROLES)}), and nothing else")
        messages.append({**message, "content": clean(message["content"], f"{where}'s content", keeps_spaces=True)})
    if messages[-1]["role"] != "user":
        raise InputError(f"{place} must end with a user's message, for the model to answer")
    line = ChatLine(messages[-1]["content"])
    line.earlier = messages[:-1]
    return line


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
