"""A file's texts: its lines, or one key or column of each. Every command's text comes through here."""

from __future__ import annotations

import hashlib
import json
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from ..errors import InputError
from ..settings.limits import MAX_HELD_LINES
from ..settings.option import refuse_with
from ..settings.text import WHOLE_LINE, ReadingSettings, role_flags
from .input_file import STANDARD_STREAM, InputFile, refuse_structured
from .line_breaks import TAB, KeptFields, written_cell
from .lines import (
    BYTE_ORDER_MARK,
    NOT_TEXT,
    Line,
    bare,
    clean_line,
    clean_source,
    has_returns,
    normalized,
    within_limit,
)
from .tables import Column, is_csv

__all__ = ["BYTE_ORDER_MARK", "STANDARD_STREAM", "RawLine", "TextFile", "line_pairs", "read_pairs"]

logger = logging.getLogger("fairseq_nucleus")

_LINES_WATCHED = 100  # These show whether a file is plain text.


class RawLine(NamedTuple):
    """A line, or a table's row, as it is written. Nothing has been checked or parsed."""

    id: int  # from 0
    line_number: int  # where it begins in the file
    text: str


class TextFile(InputFile):
    """Its texts are composed (NFC) and, by default, stripped.

    With a `field`, the file is JSON Lines. With a `column`, which is a number from 1 or a name in the header, it is
    CSV or TSV.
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
        super().__init__(path, encoding)
        self.field, self.column, self.keeps_spaces = field, None if column is None else str(column), keeps_spaces
        self.max_lines: float = MAX_HELD_LINES  # a reader that keeps none of them lifts this
        self.kept_as: str | None = None  # the name under which --keep-fields will add a result
        self.skips_bad_lines = self.has_sources = False
        self.shard = (0, 1)  # Only the lines whose id is the first number, modulo the second, are read.
        self.clean: Callable[[object, str, bool], Line] = clean_line
        self._field_flag, self._column_flag = field_flag, field_flag.replace("field", "column")
        self._is_watched = self._may_be_printed = self._has_warned_of_returns = False
        if field is None and column != WHOLE_LINE and self.name.endswith((".jsonl", ".jsonl.gz", ".ndjson")):
            raise InputError(f"{self.name} is JSON Lines by its name: say which key holds the text with {field_flag}")
        # These describe the reading that is under way.
        self.count, self.digest = 0, ""  # of all entries, also other shards'. Only a shard sets the digest, at the end.
        self._column: Column | None = None

    @classmethod
    def of_sources(cls, path: str | os.PathLike[str], reading: ReadingSettings, are_prompts: bool = False) -> TextFile:
        file = cls(path, reading.encoding, reading.field, keeps_spaces=are_prompts, column=reading.column)
        file.clean, file.has_sources = clean_source, True
        return file.watched()

    @classmethod
    def of_role(cls, role: str, path: Any, encoding: str, flags: Any, keeps_spaces: bool = False) -> TextFile:
        """A file in a role such as "reference". `flags` has the values of --ROLE-field and --ROLE-column."""
        field, column = getattr(flags, f"{role}_field"), getattr(flags, f"{role}_column")
        if field is not None and column is not None:
            refuse_with(f"{role}_column", {f"{role}_field": field})
        column = role_flags(role)[1][1].read(column)
        return cls(path, encoding, field, f"--{role}-field", keeps_spaces, column).watched()

    def watched(self, is_printed: bool = False) -> TextFile:
        """Taken for plain text, it is refused if it is of another kind. One that `is_printed` may be fairseq's."""
        self._is_watched, self._may_be_printed = self.field is None and self.column is None, is_printed
        if self._is_watched and is_csv(self.name):
            raise InputError(
                f"{self.name} is a table by its name: give {self._column_flag} the text's header, or its number"
            )
        return self

    def streamed(self) -> TextFile:
        self.max_lines = math.inf
        return self

    def __iter__(self) -> Iterator[str]:
        return (line.text for line in self.parsed())

    def entries(self) -> Iterator[RawLine]:
        """This shard's lines, unparsed. That is cheap, so a worker can pass over the lines of others."""
        rows, line_number = self._rows()
        (shard, shards), whole = self.shard, hashlib.sha256()
        for id, text in enumerate(rows):
            if id >= self.max_lines:
                raise InputError(f"{self.name} has more lines than the limit of {self.max_lines:,}: split it")
            if shards > 1:
                whole.update(text.encode(errors="replace"))
            if id % shards == shard:
                yield RawLine(id, line_number, text)
            line_number, self.count = line_number + (text.count("\n") or 1), id + 1
        self.share_read, self.digest = 1.0, whole.hexdigest()

    def _rows(self) -> tuple[Iterator[str], int]:
        """The lines or table rows as written, and the number of the line at which they begin."""
        if self.column is not None and self.column != WHOLE_LINE:
            self._column = Column(self, self.column, self._column_flag)
            rows, table = self._column.rows(), self._column.table
            if table.header and self.kept_as in table.first_cells:
                raise InputError(f"{self.name} has a column {self.kept_as!r} already: name another with --output-field")
            return rows, table.first_line_number
        return self._if_plain(self.lines()) if self._is_watched else self.lines(), 1

    def _if_plain(self, lines: Iterator[str]) -> Iterator[str]:
        """A pipe's next line may wait for an answer, so a pipe is judged by its first line, and later again."""
        about = self.name, self._field_flag, self._column_flag, self._may_be_printed
        head = list(islice(lines, _LINES_WATCHED if self.can_reread else 1))
        refuse_structured(head, *about)
        yield from head
        for line in islice(lines, _LINES_WATCHED - len(head)):
            head.append(line)
            yield line
        refuse_structured(head, *about)
        yield from lines

    def parsed(self, entries: Iterable[RawLine] | None = None) -> Iterator[Line]:
        """Each text with all that is known of it. By default, those of the whole file."""
        for entry in self.entries() if entries is None else entries:
            line = Line(id=entry.id, place=f"{self.name}, line {entry.line_number:,}", has_fields=self.has_sources)
            try:
                self._parse(entry.text, line)
            except InputError as error:
                if not self.skips_bad_lines:
                    raise
                line.fault = str(error)
            if self.kept_as is not None:
                line.kept = self._kept(entry, line)
            yield line

    def _parse(self, line: str, found: Line) -> None:
        """What is `found` gets its JSON record even if the text in that then turns out to be bad."""
        place = found.place
        self.check_decoded(line, place)
        if not (self._has_warned_of_returns or self._column) and has_returns(line):
            self._has_warned_of_returns = True
            logger.warning(f"{place} holds a carriage return, which ends no line: only a newline does")
        line = within_limit(bare(line), place)
        if self._column is not None and line.strip():
            cells = self._column.cells_in(line, place)
            line = cells[self._column.place]
            if self.has_sources:
                self._column.add_cells(cells, found)
        if self.field is None or not line.strip():
            found.text = normalized(line, self.keeps_spaces and self.field is None)
            return
        try:
            record = json.loads(line.strip())
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{place} is not a JSON object, which {self._field_flag} needs on each line")
        found.record = record
        found.take_text(self.field, self._field_flag, self.clean, self.keeps_spaces)

    def _kept(self, entry: RawLine, line: Line) -> KeptFields:
        text = NOT_TEXT.sub("\N{REPLACEMENT CHARACTER}", bare(entry.text))
        if self._column is not None:
            return self._column.table.kept(text, is_first=entry.id == 0)
        if self.field is None:
            return KeptFields(written_cell(text), TAB)
        if line.record and self.kept_as in line.record:
            raise InputError(f"{line.place} has a key {self.kept_as!r} already: name another with --output-field")
        return KeptFields("{}" if line.fault and not line.record else text.strip())


def read_pairs(first: TextFile, second: TextFile) -> Iterator[tuple[str, str]]:
    return ((left.text, right.text) for left, right in line_pairs(first, second))


def line_pairs(first: TextFile, second: TextFile, lines: Iterable[Line] | None = None) -> Iterator[tuple[Line, Line]]:
    """Each line of `first` with that of `second`. Any `lines` take the place of the first file's."""
    if first.file == second.file and (first.file == 0 or not first.can_reread):
        raise InputError(f"{first.name} cannot be read twice at once: save it as a file")
    counts = [0, 0]
    for left, right in zip_longest(first.parsed() if lines is None else lines, second.parsed()):
        counts = [counts[0] + (left is not None), counts[1] + (right is not None)]
        if left is not None and right is not None:
            yield left, right
    if counts[0] != counts[1]:
        raise InputError(f"{first.name} has {counts[0]:,} lines, but {second.name} has {counts[1]:,}")
