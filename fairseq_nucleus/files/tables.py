"""The one reader of CSV and TSV: a table's delimiter, its header, where each row ends, and a row's cells."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import chain, dropwhile, islice, tee

from ..errors import InputError
from .input_file import InputFile
from .line_breaks import TAB, KeptFields, written_cell
from .lines import MAX_LINE_BYTES, Line, bare, column_named, columns_named

MAX_TITLE_LINES = 20
_MAX_FIRST_ROW_LINES = 1000
_EXCELS_SEP_LINE = re.compile(r'"?sep=([\t;,|])"?[\t;,]*', re.IGNORECASE)
_QUOTED_CELL = re.compile(r'(?<![^\t;, ])(?:"[^"]*")+')
_NO_DECIMAL_COMMA = re.compile(r"(?<!\d),|,(?!\d)")


def is_csv(name: str) -> bool:
    return name.lower().endswith((".csv", ".csv.gz"))


class TableReader:
    """With commas or semicolons, quotation marks are CSV's. With tabs they may also be text, as in a corpus."""

    def __init__(self, file: InputFile, is_typed: bool = False) -> None:
        """One that `is_typed` by hand is CSV under any name. It may have spaces before a cell, and uneven rows."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        self._file, self._is_typed, self._is_named_csv = file, is_typed, is_csv(file.name)
        self._declares_csv = is_typed  # A `sep=` line or a quoted header does too.
        self.delimiter = TAB
        self.title, self.header = "", ""  # as they are written; the title is whatever stands above the table
        self.first_cells: list[str] = []  # of the header, or else of the first row

    def read(self, is_header: Callable[[list[str]], bool] | None) -> Iterator[str]:
        """Find the delimiter and any header. Returns the other rows, each as it is written."""
        (lines,) = tee(self._file.lines(), 1)  # A copy of this iterator looks ahead.
        if sep := _EXCELS_SEP_LINE.fullmatch(bare(next(copy(lines), ""))):
            self._declares_csv, self.title = True, next(lines)
        if is_header and (below := self._below_header(copy(lines), is_header, sep[1] if sep else "")):
            return self._rows(below)
        if sep:
            self.delimiter = sep[1]
        elif is_header or self._is_named_csv:
            self.delimiter = self._delimiter_of(dropwhile(str.isspace, copy(lines)))
        self.first_cells = self._first_cells(dropwhile(str.isspace, copy(lines)))
        return self._rows(lines)

    @property
    def width(self) -> int:
        return len(self.first_cells)

    @property
    def first_line_number(self) -> int:
        """The line at which the rows that `read` returns begin."""
        return 1 + (self.title + self.header).count("\n")

    @property
    def is_strict(self) -> bool:
        """Whether a cell that begins with a quotation mark is always a quoted one."""
        return self.delimiter != TAB or self._declares_csv

    def cells(self, row: str, place: str) -> list[str]:
        if not self.is_strict and not self._is_quoted(row):
            return row.rstrip("\r\n").split(TAB)
        try:
            return self._csv_cells([row])
        except csv.Error as error:
            self._refuse_returns(error, place)
            raise InputError(
                f"{place} is no valid row ({error}): check its quotes. A quoted cell must be closed within "
                f"{MAX_LINE_BYTES:,} bytes, and its own quotation marks doubled"
            ) from None

    def kept(self, row: str, is_first: bool) -> KeptFields:
        """The row with all of its cells, and as valid CSV, so that a result can be added."""
        try:
            cells = self.cells(row, "")
        except InputError:  # Its open quotation mark would swallow the rows after it.
            row, cells = self.delimiter * (self.width - 1), self.first_cells
        is_quoted = self.is_strict or self._is_quoted(row)
        if not is_quoted:
            row = TAB.join(map(written_cell, cells))
        padding = self.delimiter * (self.width - len(cells)) if row else ""
        kept = KeptFields(row + padding, self.delimiter, is_quoted or bool(self.header) or self._is_named_csv)
        if not is_first:
            return kept
        opening = self._file.byte_order_mark + self.title.lstrip("\r\n")
        return kept._replace(opening=opening, header=bare(self.header) or None)

    def _refuse_returns(self, error: csv.Error, place: str) -> None:
        if self.is_strict and "new-line" in str(error):
            raise InputError(f"{place} has a carriage return outside quotes: save it with LF or CRLF") from None

    def _below_header(
        self, lines: Iterator[str], is_header: Callable[[list[str]], bool], delimiter: str
    ) -> Iterator[str] | None:
        above: list[str] = []
        title_lines = 0
        while title_lines <= MAX_TITLE_LINES and (line := next(copy(lines), "")):
            if line.strip():
                title_lines += 1
                for self.delimiter in delimiter or _delimiters_in(line) or ",;\t":
                    row, cells = self._first_row(islice(copy(lines), _MAX_FIRST_ROW_LINES))
                    if is_header(cells) and self._is_title(above, cells):
                        self.title, self.header, self.first_cells = self.title + "".join(above), row, cells
                        self._declares_csv |= row.startswith('"')
                        return islice(lines, bare(row).count("\n") + 1, None)
            above.append(next(lines))
        return None

    def _is_title(self, lines: list[str], header: list[str]) -> bool:
        """A title ends in an empty row, or fills fewer cells than the header."""
        rows = (_QUOTED_CELL.sub("cell", line).split(self.delimiter) for line in lines)
        filled = [sum(bool(cell.strip()) for cell in cells) for cells in rows]
        if self._is_typed:
            return max(filled, default=0) <= 1
        return not filled or not filled[-1] or max(filled) < sum(map(bool, header))

    def _delimiter_of(self, lines: Iterator[str]) -> str:
        """The delimiter of a table without a header. Its first row decides, unless that leaves a doubt."""
        first = next(lines, "")
        if first.count('"') % 2:
            first += "".join(islice(lines, _MAX_FIRST_ROW_LINES))
        text = _QUOTED_CELL.sub("", first).partition("\n")[0]
        marks = _delimiters_in(text) or ","
        if len(marks) == 1:
            return marks
        is_punctuation = {",": ", " in text or not _NO_DECIMAL_COMMA.search(text), ";": "; " in text}
        likely = [mark for mark in marks if not is_punctuation[mark]]
        if len(likely) != 1:
            likely = [mark for mark in marks if self._has_even_rows(mark)]
        if len(likely) != 1:
            raise InputError(
                f"{self._file.name} may be divided by commas or by semicolons: put a line sep=, or sep=; above its rows"
            )
        return likely[0]

    def _has_even_rows(self, delimiter: str) -> bool:
        rows = csv.reader(self._file.lines_again(), delimiter=delimiter, strict=True, skipinitialspace=self._is_typed)
        widths = filter(None, map(len, rows))
        with suppress(csv.Error):
            first = next(widths, 0)
            return all(width == first for width in widths)
        return False

    def _first_cells(self, lines: Iterator[str]) -> list[str]:
        """The first row's cells. A TSV's quotes hide tabs or join lines only if that gives the next row's width."""
        row, cells = self._first_row(lines)
        plain = row.partition("\n")[0].split(TAB)
        if self.is_strict or len(cells) == len(plain):
            return cells
        next_row, next_cells = self._first_row(dropwhile(str.isspace, lines))
        return cells if len(next_cells) == len(cells) or (not next_row and len(cells) > 1) else plain

    def _first_row(self, lines: Iterator[str]) -> tuple[str, list[str]]:
        """The first row of `lines`, as it is written and as cells."""
        taken = [next(lines, "")]
        try:
            cells = self._csv_cells(taken, lines)
        except csv.Error as error:
            self._refuse_returns(error, self._file.name)
            taken, cells = taken[:1], taken[0].split(self.delimiter)
        return "".join(taken), [cell.strip() for cell in cells]

    def _rows(self, lines: Iterator[str]) -> Iterator[str]:
        """A quoted cell may go on over several lines. Where that gives no valid row, each line is a row of its own."""
        again: list[str] = []
        while taken := again or list(islice(lines, 1)):
            again = []
            try:
                if '"' in taken[0]:
                    self._csv_cells(taken, lines)
            except csv.Error:
                # Only the last line is tried again: a cell that an earlier one opens would fail at the same place.
                if len(taken) > 1:
                    again = [taken.pop()]
                yield from taken
            else:
                yield "".join(taken)

    def _csv_cells(self, taken: list[str], later: Iterator[str] | None = None) -> list[str]:
        """The cells of the row that begins with the one line in `taken`, to which its `later` lines are added."""
        lines = chain(taken[:1], self._continued(taken, later) if later else ())
        cells = next(csv.reader(lines, delimiter=self.delimiter, strict=True, skipinitialspace=self._is_typed))
        if not self.is_strict and self.width not in (0, len(cells)) and any(TAB in cell for cell in cells):
            raise csv.Error("a quotation runs from one cell into another")
        return cells

    def _continued(self, taken: list[str], later: Iterator[str]) -> Iterator[str]:
        """The lines after the first. It stops at the limit, and joins no two lines that are whole rows of a TSV."""
        size, whole_rows = len(taken[0]), int(self._is_whole_row(taken[0]))
        for line in later:
            taken.append(line)
            size, whole_rows = size + len(line), whole_rows + self._is_whole_row(line)
            if size > MAX_LINE_BYTES or whole_rows > 1:
                return
            yield line

    def _is_whole_row(self, line: str) -> bool:
        return not self.is_strict and 0 < self.width <= line.count(TAB) + 1

    def _is_quoted(self, row: str) -> bool:
        """Whether the quotation marks in this row of a TSV are CSV's."""
        if not _opens_a_cell(row):
            return False
        try:
            return _needs_quotes(row, self._csv_cells([row])) or self._is_a_spreadsheets
        except csv.Error:
            return False

    @cached_property
    def _is_a_spreadsheets(self) -> bool:
        """Only the rest of the file can tell whether the marks of a cell such as "Yes" are a part of its text."""
        has_sign = bool(self.header) or self._is_named_csv
        for row in filter(_opens_a_cell, self._rows(self._file.lines_again())):
            try:
                has_sign |= _needs_quotes(row, self._csv_cells([row]))
            except csv.Error:
                return False
        return has_sign


def _delimiters_in(line: str) -> str:
    """The delimiters that a line has outside its quoted cells. A tab rules out the others."""
    text = _QUOTED_CELL.sub("", line)
    return TAB if TAB in text else "".join(mark for mark in ",;" if mark in text)


def _opens_a_cell(row: str) -> bool:
    return '"' in row and re.search(r'(\A|\t) *"', row) is not None


def _needs_quotes(row: str, cells: list[str]) -> bool:
    """Whether a quoted cell of this TSV row holds a tab, a line break or a quotation mark."""
    is_doubled = any(cell.startswith('"') and '""' in cell[1:-1] for cell in bare(row).split(TAB))
    return is_doubled or any(TAB in cell or "\n" in cell for cell in cells)


class Column:
    """The `key` is a number from 1, or a name in the header."""

    def __init__(self, file: InputFile, key: str, flag: str) -> None:
        self._file, self._key, self._flag = file, key, flag
        self.table, self.place = TableReader(file), 0

    def rows(self) -> Iterator[str]:
        if self._key.isdecimal():
            self.place = int(self._key) - 1
            return self.table.read(None)
        rows, names = self.table.read(lambda cells: bool(columns_named(self._key, cells))), self.table.first_cells
        if any(names):
            where = f"the header of {self._file.name}"
            if not self.table.header:
                self._file.check_decoded("".join(names), where)
            self.place = column_named(self._key, names, self._flag, where)
        return rows

    def add_cells(self, cells: list[str], line: Line) -> None:
        """For the flags that read other columns. The cells that a short row lacks are empty."""
        cells = [*cells, *[""] * (self.table.width - len(cells))]
        line.record = {str(number): cell for number, cell in enumerate(cells, 1)}
        line.header = self.table.first_cells if self.table.header else ()

    def text_in(self, row: str, place: str) -> str:
        return self.cells_in(row, place)[self.place]

    def cells_in(self, row: str, place: str) -> list[str]:
        table = self.table
        cells = table.cells(row, place)
        if len(cells) < table.width and not table.is_strict and row.count('"') % 2 and cells[-1].startswith('"'):
            raise InputError(f"{place} seems to end within a quoted cell: check its quotes, or save the table as CSV")
        if len(cells) <= self.place:
            by = "tabs" if table.delimiter == TAB else f"{table.delimiter!r}s"
            raise InputError(f"{place} has no {self._flag} {self._key}: {by} divide it into {len(cells)}")
        if len(cells) > table.width and (table.header or table.is_strict):
            raise InputError(
                f"{place} has {len(cells):,} cells, and the first row {table.width:,}: "
                f"quote a cell's {table.delimiter!r}"
            )
        return [cell.replace("\r\n", "\n") for cell in cells]
