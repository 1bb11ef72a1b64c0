"""HTML. The parser says where each tag and text begins, so that all but the prose keeps its bytes."""

from __future__ import annotations

import html
import re
from functools import partial
from html.parser import HTMLParser
from typing import Any

from ..errors import InputError
from .document import Document
from .segments import Part, Role, Syntax, joined, with_entities

MAX_ELEMENT_DEPTH = 500
TEMPLATE_TAG = r"(?P<BREAK>\{%[^{}%]*+%\})"
SYNTAX = Syntax(partial(html.escape, quote=False), TEMPLATE_TAG)
_INLINE = re.compile(
    "a|abbr|b|bd[io]|big|cite|code|data|del|dfn|em|font|i|img|input|ins|kbd|mark|math|nobr|q|s|samp|small|span|strike"
    "|strong|su[bp]|svg|time|tt|u|var|wbr"
)
_VOID = re.compile("area|base|br|col|embed|hr|img|input|link|meta|param|source|track|wbr")
_KEPT = re.compile("code|iframe|kbd|math|noembed|noframes|pre|samp|script|style|svg|textarea|tt|var|xmp")
# For each element, those that end where it begins. Any other block ends a paragraph.
_ENDED_BY = {"li": "li|p", "dt": "d[td]|p", "dd": "d[td]|p", "td": "t[dh]|p", "th": "t[dh]|p", "tr": "t[dhr]|p"}
_ENDED_BY.update(option="option", br="", button="", label="", select="")
_ATTRIBUTE = re.compile(r"""(\s[^\s=]+(?:\s*=\s*)?)("[^"]*"|'[^']*'|(?<==)[^\s>]*)?""")
_END = "\n<end>"  # The parser reaches this only if all before it is whole.


class Reader(HTMLParser):
    """It knows which elements are open from one call of `parts` to the next, since Markdown has HTML in pieces."""

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self.open: list[tuple[str, bool]] = []  # each element's name, and whether its content stays
        self.unclosed = 0  # the line of a tag, comment or script that the last call did not find the end of

    @property
    def is_in_kept(self) -> bool:
        return bool(self.open) and self.open[-1][1]

    def parts(self, text: str, first_line: int) -> list[Part]:
        self.reset()
        self._events: list[tuple[Any, ...]] = []
        try:
            self.feed(text + _END)
        except (AssertionError, NotImplementedError, ValueError):
            raise InputError(f"{self._document.place(first_line + self.getpos()[0] - 1)} is no valid HTML") from None
        starts = [0, *(found.end() for found in re.finditer("\n", text + _END))]
        positions = [*(event[0] for event in self._events), self.getpos()]
        offsets = [starts[line - 1] + column for line, column in positions]
        reached = max(offset for offset in offsets if offset <= len(text))
        self.unclosed = 0 if len(text) + 1 in offsets[:-1] else first_line + text.count("\n", 0, reached)
        parts = [Part(text[: offsets[0]])]
        for ((line, _), handler, *arguments), start, stop in zip(self._events, offsets, offsets[1:]):
            if start < len(text):
                parts += handler(text[start:stop], first_line + line - 1, *arguments)
        return [*parts, Part(text[offsets[-1] :])]

    def handle_starttag(self, tag: str, attrs: Any) -> None:
        self._events.append((self.getpos(), self._start, tag, dict(attrs), bool(_VOID.fullmatch(tag))))

    def handle_startendtag(self, tag: str, attrs: Any) -> None:
        self._events.append((self.getpos(), self._start, tag, dict(attrs), True))

    def handle_endtag(self, tag: str) -> None:
        self._events.append((self.getpos(), self._end, tag))

    def handle_data(self, data: str) -> None:
        self._events.append((self.getpos(), lambda raw, _: self._as_kept(raw) or with_entities(raw)))

    def handle_comment(self, data: str) -> None:
        self._events.append((self.getpos(), lambda raw, _: self._as_kept(raw) or [Part(raw, Role.SILENT)]))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    def _as_kept(self, raw: str) -> list[Part]:
        """Within an element that stays, all is one word, which only a block's tags around it cut off."""
        return [Part(raw, Role.WORD)] if self.is_in_kept else []

    def _start(self, raw: str, line: int, name: str, attributes: dict[str, Any], is_void: bool) -> list[Part]:
        while self.open and not _INLINE.fullmatch(name) and re.fullmatch(_ENDED_BY.get(name, "p"), self.open[-1][0]):
            self.open.pop()
        said, inner = str(attributes.get("translate")).lower(), self._as_kept(raw)
        is_kept = said == "no" or "notranslate" in str(attributes.get("class")) or (bool(inner) and said != "yes")
        if not is_void:
            self.open.append((name, is_kept or bool(_KEPT.fullmatch(name))))
        if len(self.open) > MAX_ELEMENT_DEPTH:
            raise InputError(f"{self._document.place(line)} is deeper than the limit of {MAX_ELEMENT_DEPTH} elements")
        if not is_kept:
            raw = _ATTRIBUTE.sub(partial(self._attribute, line, name, attributes), raw)
        role = Role.SILENT if is_void or name == "svg" else Role.WORD if self.is_in_kept else Role.OPEN
        return inner if inner and is_kept else [Part(raw, role if _INLINE.fullmatch(name) else Role.BREAK, name)]

    def _end(self, raw: str, line: int, name: str) -> list[Part]:
        was_kept, names = self.is_in_kept, [one for one, _ in reversed(self.open)]
        if name in names:
            del self.open[-1 - names.index(name) :]
        role = Role.WORD if was_kept else Role.CLOSE
        return [Part(raw, role if _INLINE.fullmatch(name) or (was_kept and self.is_in_kept) else Role.BREAK, name)]

    def _attribute(self, line: int, element: str, attributes: dict[str, Any], found: re.Match[str]) -> str:
        name, value, language = found[1].strip("= \t\n").lower(), found[2] or "", self._document.language
        quote = value[0] if value.startswith(("'", '"')) else ""
        new = old = value[len(quote) : len(value) - len(quote)]
        about = str(attributes.get("name") or attributes.get("property") or attributes.get("type")).lower()
        if re.fullmatch("alt|title|placeholder|aria-label", name) or re.fullmatch(
            "meta content (og:|twitter:)?(description|title)|input value (submit|button|reset)",
            f"{element} {name} {about}",
        ):
            new = joined(self._document.translate(with_entities(old), SYNTAX, line, name))
        elif element == "html" and name in ("lang", "xml:lang") and language:
            new = language
        quote = quote or '"'
        return found[0] if new == old else found[1] + quote + new.replace(quote, html.escape(quote)) + quote


def rewrite(document: Document) -> str:
    reader = Reader(document)
    parts = reader.parts(document.text, 1)
    if reader.unclosed:
        raise InputError(f"{document.place(reader.unclosed)} begins a tag, a comment or a script that never ends")
    return joined(document.translate(parts, SYNTAX, 1))
