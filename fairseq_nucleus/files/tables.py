"""CSV and TSV: where each row ends, and which of its cells has the text."""

from __future__ import annotations

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

from ..errors import InputError
from .lines import MAX_LINE_BYTES

TAB = "\t"
_DELIMITERS = (TAB, ";", ",")


class Table:
    """A `column` is a number from 1, or a name in the header. The `head` is the file's first lines, with their ends."""

    def __init__(self, name: str, column: str, flag: str, head: list[str]) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        self._flag, self._column, self.has_header = flag, column, not column.isdecimal()
        head = [line for line in head if line.strip()] or [""]
        self.delimiter = _delimiter(head) if self.has_header or is_csv(name) else TAB
        self.is_quoted = self.delimiter != TAB or _has_quoted_cells(head, self.has_header or is_csv(name))
        first = self.cells(next(self.rows(head)), f"{name}, line 1") if head[0] else []
        self.width, names = len(first), [cell.strip() for cell in first]
        folded = [name.casefold() for name in names]
        if column not in names and folded.count(column.casefold()) == 1:
            column = names[folded.index(column.casefold())]
        if self.has_header and first and names.count(column) != 1:
            raise InputError(f"{flag} {column} must name one column in the header of {name}, which has {names}")
        self._place = names.index(column) if self.has_header and first else int(column) - 1 if first else 0

    def rows(self, lines: Iterable[str]) -> Iterator[str]:
        """Each as it is written. A quoted cell may go on over several lines."""
        rest = iter(lines)
        again: deque[str] = deque()  # These were taken for a part of a row that turned out not to be valid.
        while (line := again.popleft() if again else next(rest, None)) is not None:
            taken = [line]
            if self.is_quoted and '"' in line and not self._takes_row(taken, chain(_popped(again), rest)):
                again.extendleft(reversed(taken[1:]))
                del taken[1:]  # `cells` will say what is wrong with it.
            yield "".join(taken)

    def _takes_row(self, taken: list[str], later: Iterable[str]) -> bool:
        """Add the rest of its row to the one line that is `taken`. Returns whether that is a valid row."""

        def noted() -> Iterator[str]:
            yield taken[0]
            for line in later:
                taken.append(line)
                yield line

        try:
            next(csv.reader(noted(), delimiter=self.delimiter, strict=True))
        except csv.Error:
            return False
        return True

    def cells(self, row: str, place: str) -> list[str]:
        if not self.is_quoted:
            return row.rstrip("\r\n").split(TAB)
        try:
            return next(csv.reader([row], delimiter=self.delimiter, strict=True))
        except csv.Error as error:
            if "new-line" in str(error):
                raise InputError(f"{place} has a carriage return outside quotes: save it with LF or CRLF") from None
            raise InputError(
                f"{place} is no valid row ({error}): a cell's own quotation marks must be doubled"
            ) from None

    def text_in(self, cells: list[str], place: str) -> str:
        if len(cells) <= self._place:
            by = "tabs" if self.delimiter == TAB else f"{self.delimiter!r}s"
            raise InputError(f"{place} has no {self._flag} {self._column}: {by} divide it into {len(cells)}")
        if len(cells) > self.width and (self.has_header or self.is_quoted):
            raise InputError(
                f"{place} has {len(cells)} cells, and the first row {self.width}: quote a cell's {self.delimiter!r}"
            )
        last = cells[-1]
        if len(cells) < self.width and not self.is_quoted and last.startswith('"') and last.count('"') % 2:
            raise InputError(f"{place} seems to end within a quoted cell, unlike the first rows: save the table as CSV")
        return cells[self._place]


def _popped(lines: deque[str]) -> Iterator[str]:
    while lines:
        yield lines.popleft()


def is_csv(name: str) -> bool:
    return name.lower().endswith((".csv", ".csv.gz"))


def _widths(head: list[str], delimiter: str) -> list[int] | None:
    """Of the rows, as the csv module reads them. The head may end within a cell."""
    reader = csv.reader(head, delimiter=delimiter, strict=True)
    widths: list[int] = []
    try:
        widths.extend(map(len, reader))
    except csv.Error as error:
        return widths if "end of data" in str(error) and len(widths) > 1 else None
    return widths


def _delimiter(head: list[str]) -> str:
    """The one that gives all rows the same several cells, or else the commonest in the first line."""
    for delimiter in _DELIMITERS:
        widths = set(_widths(head, delimiter) or ())
        if len(widths) == 1 and widths != {1}:
            return delimiter
    return max((",", ";", TAB), key=head[0].count)


def _has_quoted_cells(head: list[str], is_likely: bool) -> bool:
    """A spreadsheet's TSV has quoted cells. In a corpus's TSV, quotation marks are text, and need not be paired."""
    widths, plain = _widths(head, TAB), [line.rstrip("\r\n").split(TAB) for line in head]
    if not widths or max(widths) > widths[0] or (len(set(widths)) > 1 and not is_likely):
        return False
    if len(set(map(len, plain))) > 1:  # Its lines are not its rows.
        return True
    has_doubled = any(cell.startswith('"') and '""' in cell[1:-1] for cells in plain for cell in cells)
    return len(widths) == len(plain) and (is_likely or has_doubled)
