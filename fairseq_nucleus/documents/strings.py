"""A program's message: its placeholders, tags and line breaks, and the branches of its ICU plurals."""

from __future__ import annotations

import re

from ..errors import InputError
from ..extras import import_extra
from .document import Document
from .segments import Part, Role, Syntax, joined, plain

# A line break stays, unless it only wraps a long line. Two spaces set off a column, and | a plural form of Vue's.
_BREAKS = r"(?:(?<![^\n]{39}[^\s.!?:] ?)\n|\n(?! ?\p{Ll})|(?<![.!?])  |\x1b\[[\d;]*+m|[\0-\t\v-\x1f|])\s*+"
_BLOCKS = r"</?(?i:p|br|hr|div|[uod]l|li|d[td]|h[1-6]|t[dhr]|table)\b[^<>]*+>"
_CODE = r"<(?P<code>code|kbd|pre|tt)>[^<]*+</(?P=code)>"
# The placeholders that the text layer does not know, entities, and a command's options.
_WORDS = (
    r"'\{++[^{}]*+\}++'|\{\s*+[\w.]++\s*+\}|\$t\([^()]*+\)|@(?:\.\w+)?:\w+(?:\.\w+)*|%\w+%|[$%]L?\d+\b(?![$.]\w)"
    r"|&#?\w+;|(?<![\w-])--?[a-zA-Z][\w=-]*+"
)
# A tag opens a pair only if it is closed. Otherwise it is a word, as in "cp <file>".
MARKUP = (
    rf"(?P<WORD>{_CODE}|{_WORDS})|(?P<BREAK>{_BLOCKS})"
    r"|(?P<OPEN><(?P<name>\w[\w:.-]*+)(?:\s[^<>]*+)?(?<!/)>(?=(?s:.){0,2000}?</(?P=name)>))"
    r"|(?P<CLOSE></(?P<name>\w[\w:.-]*+)>)|(?P<WORD><[^<>\s]++>)"
)
PATTERN = rf"{MARKUP}|(?P<BREAK>{_BREAKS})"
_LAST_APOSTROPHE = re.compile(r"(?<!['#])'\Z")
_ICU_ARGUMENT = re.compile(r"\{\s*[\w.]+\s*,\s*(?:plural|select|selectordinal|number|date|time)\s*[,}]")
SYNTAX = Syntax(pattern=PATTERN)
_IN_BRANCH = Syntax(lambda text: text.replace("#", "'#'"), PATTERN)


def translated_string(document: Document, message: str, line: int, key: str, syntax: Syntax = SYNTAX) -> str:
    tokens = [{"type": "text", "text": message}]
    if _ICU_ARGUMENT.search(message):
        icu = import_extra("pyicumessageformat", f"the ICU message in {document.place(line, key)}")
        try:
            icu.Parser({"require_other": False}).parse(message, tokens := [])
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{document.place(line, key)} is no valid ICU message: {error}") from None
    # A message's braces hold an argument, an argument's braces hold the messages of its branches, and so on.
    nested: list[list[Part]] = [[]]
    selectors = []  # of the branches that are open
    for token in tokens:
        kind, text = token["type"], token["text"]
        if kind == "selector":
            selectors.append(text)
        if (kind, text) == ("syntax", "{"):
            nested.append([])
        elif (kind, text) == ("syntax", "}"):
            parts = nested.pop()
            if len(nested) % 2 == 0:
                own = _IN_BRANCH._replace(number=1) if selectors.pop() in ("one", "=1") else _IN_BRANCH
                parts = _unquoted(document.translate(parts, own, line, key), parts, "}")
            nested[-1].append(Part(f"{{{joined(parts)}}}", Role.WORD))
        elif kind == "text":
            pieces = re.split("('')", text) if len(tokens) > 1 else [text]
            nested[-1] += [Part(piece, Role.TEXT, "'") if piece == "''" else plain(piece) for piece in pieces]
        else:
            nested[-1].append(Part(text, Role.WORD))
    return joined(_unquoted(document.translate(nested[0], syntax, line, key), nested[0], ""))


def _unquoted(parts: list[Part], source: list[Part], after: str) -> list[Part]:
    """To ICU, the apostrophe of "d'{name}" begins a quotation. A typographic one does not."""
    if joined(parts) == joined(source):
        return parts
    parts = [part for part in parts if part.raw]
    following = [*(part.raw for part in parts[1:]), after]
    return [
        plain(_LAST_APOSTROPHE.sub("\u2019", part.raw))
        if part.role is Role.TEXT and raw.startswith(tuple("{}<#"))
        else part
        for part, raw in zip(parts, following)
    ]
