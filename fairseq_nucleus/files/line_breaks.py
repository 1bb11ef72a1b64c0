"""A result as one line that no reader takes for several: as text, as JSON, or added to its input's row."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

# All that str.splitlines takes for a line's end. JSON escapes the first seven by itself.
_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_AS_SPACES = str.maketrans(_BREAKS, " " * len(_BREAKS))
_AS_ESCAPES = str.maketrans({"\\": "\\\\", **dict.fromkeys(_BREAKS, "\\n")})
_UNESCAPED = _BREAKS[7:]

TAB = "\t"
_FORMULA = re.compile(r'[\s"]*[=+@-]|[ "]*[\t\r]')
# A function as in SUM(A1) but not friend(s), a program as in cmd|'…'!A1, or after = also a file as in 'a.xls'!A1.
_CALL = re.compile(
    r"""[\s"]*(?:[=+@-](?:.*\w\((?![a-z]{1,3}\))|[^|]*\|.*!)|=.*(?:\w\s+\(|'[!#]))""",
    re.DOTALL,
)


def text_line(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_AS_SPACES)


def escaped_line(text: str) -> str:
    """Each line break as a backslash and an n. Only a text that has any also gets its own backslashes doubled."""
    return text if text_line(text) == text else text.replace("\r\n", "\n").translate(_AS_ESCAPES)


def json_line(record: Any) -> str:
    line = json.dumps(record, ensure_ascii=False)
    for character in _UNESCAPED:
        line = line.replace(character, f"\\u{ord(character):04x}")
    return line


class KeptFields(NamedTuple):
    text: str
    delimiter: str = ""  # It has none if it is JSON.
    is_quoted: bool = False  # whether a cell may have several lines
    opening: str = ""  # A table's first row carries any byte order mark and title,
    header: str | None = None  # and any header.

    def with_result(self, name: str, result: Any) -> str:
        if not self.delimiter:
            added = json_line({name: result})
            return added if self.text == "{}" else self.text and f"{self.text[:-1]}, {added[1:]}"
        header = "" if self.header is None else f"{self.header}{self._cell(name)}\n"
        return self.opening + header + (self.text and self.text + self._cell(result))

    def _cell(self, text: str) -> str:
        """A cell with the delimiter before it."""
        if not self.is_quoted:
            text = escaped_line(text).replace(TAB, " ")
        return self.delimiter + written_cell(as_text(text, self.delimiter), self.delimiter)


def as_text(cell: str, delimiter: str) -> str:
    """A spreadsheet takes whatever follows an apostrophe for text, and not for a formula."""
    return "'" + cell if (_CALL if delimiter == TAB else _FORMULA).match(cell) else cell


def quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def written_cell(text: str, delimiter: str = TAB) -> str:
    """Quoted only where a reader of CSV needs it, since most readers of a corpus's TSV know no quotes."""
    breaks_row = any(mark in text for mark in (delimiter, "\r", "\n"))
    has_quotes = text.startswith('"') if delimiter == TAB else '"' in text
    return quoted(text) if breaks_row or has_quotes else text
