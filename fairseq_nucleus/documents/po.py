"""gettext's catalogues. Only the lines of an entry that is filled change, and it is marked as fuzzy."""

from __future__ import annotations

import gettext
import re
from collections.abc import Callable
from typing import Any

import polib

from ..errors import InputError
from ..text.placeholders import usual_spans
from .document import Document
from .segments import Syntax
from .strings import PATTERN, SYNTAX, translated_string

_LINE = re.compile(r'\s*(?:#.*|(?:msg\w+(?:\[\d+\])?\s*)?"[^"\\]*(?:\\.[^"\\]*)*"\s*)?')
_EMPTY = re.compile(r'^([ \t]*msgstr(?:\[(\d+)\])?[ \t]*)""(?:\s*"")*(?!\s*")', re.MULTILINE)
_FLAGS = re.compile(r"^(?:#,|(?=#\||[ \t]*msg))", re.MULTILINE)  # or else where they belong
_RARE_ESCAPE = re.compile(r'^[^#\\\n]*(?:\\[\\"nrtbfv][^\\\n]*)*\\[^\\"nrtbfv]', re.MULTILINE)  # polib misreads it
_COUNTS = (37, 23, 101, 3, 2, 1)  # Each plural form has one of these. A model would spell the small ones out.
_PRINTF_FLAG = re.compile(r"(?:c|objc|python|php|perl|javascript|ruby|awk|lua|tcl|boost|java-printf)-format")
_DIRECTIVE = r"(?<!\d)\d*+%%|%(?:\([^()]*+\))?[-+#' \d$*.]*+(?:[hlLqjzt]*[a-zA-Z@]|<\w++>)"
_PRINTF = Syntax(lambda text: text.replace("%", "%%"), rf"(?P<WORD>{_DIRECTIVE})|{PATTERN}")


def rewrite(document: Document) -> str:
    lines = document.text.split("\n")
    for number, line in enumerate(lines, 1):
        if not _LINE.fullmatch(line):
            raise InputError(f"{document.place(number)} is no valid line of a PO file: check its quotes")
    try:  # polib would end a line at each of these characters.
        catalogue = polib.pofile(re.sub("[\v\f\x1c-\x1e\x85\u2028\u2029]", " ", document.text) + "\n", encoding="utf-8")
    except (OSError, ValueError) as error:
        raise InputError(f"{document.name}: {error}") from None
    document.check_language(catalogue.metadata.get("Language"))
    form_of, starts = _plural_rule(catalogue), [max(entry.linenum - 1, 0) for entry in catalogue]
    blocks = ["\n".join(lines[start:stop]) + "\n" for start, stop in zip([0, *starts], [*starts, None]) if stop != 0]
    head = blocks[: len(blocks) - len(starts)]
    filled = [_filled(document, entry, block, form_of) for entry, block in zip(catalogue, blocks[len(head) :])]
    return "".join([*head, *filled])[:-1]


def _plural_rule(catalogue: Any) -> Callable[[int], int]:
    try:
        rule = gettext.c2py(re.findall("plural=([^;]+)", catalogue.metadata["Plural-Forms"])[0])
        return {number: rule(number) for number in _COUNTS}.__getitem__
    except (LookupError, ValueError, ArithmeticError):  # A template has no rule yet.
        return lambda number: int(number != 1)


def _filled(document: Document, entry: Any, block: str, form_of: Callable[[int], int]) -> str:
    line = entry.linenum + block.count("\n", 0, max(block.find("\nmsgid"), -1) + 1) or 1
    if entry.obsolete or not entry.msgid or entry.msgid == "translator-credits" or not _EMPTY.search(block):
        return block
    before = len(document.untranslated)
    syntax = _PRINTF if any(map(_PRINTF_FLAG.fullmatch, entry.flags)) else SYNTAX
    # The form for 1 also serves 101 in Russian or Japanese, and must then show its number.
    has_singular = form_of(1) != form_of(101) or len(usual_spans(entry.msgid)) == len(usual_spans(entry.msgid_plural))

    def fill(empty: re.Match[str]) -> str:
        form = int(empty[2] or 0)
        is_singular = not entry.msgid_plural or (has_singular and form == form_of(1))
        count = next((number for number in _COUNTS if form_of(number) == form), syntax.number)
        own = syntax._replace(number=count if not is_singular else 1) if entry.msgid_plural else syntax
        text = translated_string(document, entry.msgid if is_singular else entry.msgid_plural, line, "msgid", own)
        return f'{empty[1]}"{polib.escape(text)}"'

    if _RARE_ESCAPE.search(block):
        document.untranslated.append(document.place(line))
        return block
    filled = _EMPTY.sub(fill, block)
    if len(document.untranslated) > before:
        return block
    return filled if entry.fuzzy else _FLAGS.sub(lambda old: "#, fuzzy," if old[0] else "#, fuzzy\n", filled, count=1)
