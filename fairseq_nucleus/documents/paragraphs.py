"""Plain text whose paragraphs are wrapped over several lines."""

from __future__ import annotations

from .document import Document
from .segments import Syntax, joined, plain

# A blank line or a form feed, the marker of a list's item, or a line of dashes under a heading.
_SYNTAX = Syntax(
    pattern=r"(?P<BREAK>\n[ \t]*+(?=\n)|\f|(?m:^)[ \t]*+(?:(?:[-*\u2022]|\(?\d{1,2}[.)])[ \t]|[-=_*~]{3,}+(?m:$)))"
)


def rewrite(document: Document) -> str:
    return joined(document.translate([plain(document.text)], _SYNTAX, 1))
