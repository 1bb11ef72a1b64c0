"""--keep-fields: an input's record or row as it was written, with the result added."""

from __future__ import annotations

import csv
import io
from typing import Any, NamedTuple

from .line_breaks import json_line, text_line

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Kept(NamedTuple):
    text: str
    delimiter: str = ""  # It has none if it is JSON.
    is_quoted: bool = False
    opening: str = ""  # A table's first row carries any byte order mark,
    header: str | None = None  # and any header.

    def with_result(self, name: str, result: Any) -> str:
        if not self.delimiter:
            added = json_line({name: result})
            return added if self.text == "{}" else self.text and f"{self.text[:-1]}, {added[1:]}"
        header = "" if self.header is None else f"{self.header}{self._cell(name)}\n"
        return self.opening + header + (self.text and self.text + self._cell(result))

    def _cell(self, text: str) -> str:
        """With the delimiter before it. A spreadsheet takes whatever follows an apostrophe for text."""
        text = "'" + text if text.lstrip(' "').startswith(_FORMULA_STARTS) else text
        if not self.is_quoted:
            return self.delimiter + text_line(text).replace(self.delimiter, " ")
        row = io.StringIO()
        csv.writer(row, delimiter=self.delimiter).writerow(["", text])
        return row.getvalue()[:-2]
