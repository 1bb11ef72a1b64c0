"""Paired tags are taken out of a sentence, and go back around the words that translate their content."""

from __future__ import annotations

import html
import re
from typing import NamedTuple

from ..alignment.elements import Element, places_of
from ..alignment.links import WordAlignment
from ..backports import zip
from ..metrics.suspects import UNKNOWN
from ..metrics.writing_systems import compiled, is_spaced_word
from .placeholders import ENTITY, TAG, Span, usual_spans

MAX_ELEMENTS, MAX_DEPTH = 200, 20  # in a sentence. With more, the tags are lone placeholders.
_SPECIAL, _TAGS = "&<>", ("open", "close")


class Markup(NamedTuple):
    written: str  # the sentence with its tags
    plain: str
    elements: list[Element]  # the outermost
    paired: frozenset[str]  # the names of the elements that its line closes
    escaped: str  # which of &, < and > the sentence would write as entities

    @classmethod
    def of(cls, text: str, paired: frozenset[str]) -> Markup | None:
        """The line's tags must be well nested, as `paired_names` finds. It is None for a sentence past a limit."""
        parts = _parts(text, paired)
        if sum(kind in _TAGS for _, kind in parts) > 2 * MAX_ELEMENTS:
            return None
        prose = compiled(ENTITY).sub("", "".join(part for part, kind in parts if kind == "text"))
        escaped = "".join(character for character in _SPECIAL if character not in prose)
        root, plain, last_kind = Element("", 0), "", ""
        opened = [root]
        for part, kind in parts:
            # Tags may be all that parts two words, as between the items of a menu. They may also stand inside a word.
            is_new_word = kind == "open" or (plain[-1:].islower() and part[0].isupper())
            if last_kind == "close" and is_new_word and is_spaced_word(plain[-1:]):
                plain += " "
            if kind == "open":
                opened[-1].children.append(element := Element(part, len(plain)))
                opened.append(element)
            elif kind == "close":
                if len(opened) == 1:  # It was opened in an earlier sentence, so it holds all that came before.
                    root.children = [Element("", 0, children=root.children)]
                    opened.append(root.children[0])
                element = opened.pop()
                element.stop, element.closing = len(plain), part
            else:
                plain += part if kind == "fixed" else _unescaped(part, escaped)
            last_kind = kind
        for element in opened[1:]:
            element.stop = len(plain)
        return cls(text, plain, root.children, paired, escaped) if _depth(root) <= MAX_DEPTH else None

    @property
    def tags(self) -> list[str]:
        return [part for part, kind in _parts(self.written, self.paired) if kind in _TAGS]

    def blanked(self, text: str) -> str:
        """The sentence or its output at its own length, with spaces for the paired tags."""
        return "".join(" " * len(part) if kind in _TAGS else part for part, kind in _parts(text, self.paired))

    def without_tags(self, output: str) -> str:
        """As the model wrote it."""
        parts = (one for one in _parts(output, self.paired) if one[1] not in _TAGS)
        text = "".join(part if kind == "fixed" else _unescaped(part, self.escaped) for part, kind in parts)
        return text.replace(html.escape(UNKNOWN), UNKNOWN)

    @property
    def needs_alignment(self) -> bool:
        """Tags around the whole sentence need none."""
        elements = self.elements
        while len(elements) == 1 and self._is_all_of(elements[0], (0, len(self.plain))):
            elements = elements[0].children
        return bool(elements)

    def put_back(self, text: str, alignment: WordAlignment | None) -> str | None:
        """The output `text` with the tags. It is None if some element finds no word of its own."""
        if self.needs_alignment and alignment is None:
            return None
        return self._filled(text, (0, len(text)), self.elements, (0, len(self.plain)), alignment)

    def _is_all_of(self, element: Element, around: Span) -> bool:
        return not (self.plain[around[0] : element.start] + self.plain[element.stop : around[1]]).strip()

    def _filled(
        self, text: str, part: Span, elements: list[Element], source: Span, alignment: WordAlignment | None
    ) -> str | None:
        """This `part` of the text, which translates the `source` span, with the `elements` of that span in it."""
        if not elements or (len(elements) == 1 and self._is_all_of(elements[0], source)):
            spans: list[Span] | None = [part] * len(elements)
        else:
            assert alignment is not None
            spans = places_of(elements, alignment, part)
        if spans is None:
            return None
        pieces, done = [], part[0]
        for span, element in sorted(zip(spans, elements, strict=True), key=lambda pair: pair[0]):
            inner = self._filled(text, span, element.children, (element.start, element.stop), alignment)
            if inner is None:
                return None
            pieces += [self._escape(text[done : span[0]]), element.opening, inner, element.closing]
            done = span[1]
        return "".join([*pieces, self._escape(text[done : part[1]])])

    def _escape(self, text: str) -> str:
        """What the model writes cannot open a tag or an entity. The source's own placeholders stay as they are."""
        if not any(character in text for character in self.escaped):  # Most pieces need no search of the source.
            return text
        kept = {self.plain[slice(*span)] for span in usual_spans(self.plain, with_entities=True)}
        pattern = "|".join([*sorted(map(re.escape, kept), key=len, reverse=True), f"([{_SPECIAL}])"])
        return re.sub(pattern, lambda one: html.escape(one[0]) if one[1] and one[1] in self.escaped else one[0], text)


def paired_names(line: str) -> frozenset[str] | None:
    """Of the elements that the line closes. It is None for a line without markup, or one that opens too few."""
    tags = [line[slice(*span)] for span in usual_spans(line)] if "<" in line else []
    lone = [tag for tag in tags if compiled(TAG).fullmatch(tag)]
    paired, opened = frozenset(_name(tag) for tag in lone if tag.startswith("</")), []
    for tag in (tag for tag in lone if _name(tag) in paired and not tag.endswith("/>")):
        if not tag.startswith("</"):
            opened.append(_name(tag))
        elif not opened or opened.pop() != _name(tag):
            return None
    is_markup = any(tag.endswith("/>") or "</" in tag for tag in tags)
    return paired if is_markup and not opened else None


def _name(tag: str) -> str:
    return compiled(TAG).match(tag)["name"]


def _parts(text: str, paired: frozenset[str]) -> list[tuple[str, str]]:
    """Each with its kind: "text", "open", "close", or "fixed" for a placeholder and the tags of an empty element."""
    parts: list[str] = []
    kinds: list[str] = []
    empty: list[int] = []  # the places of the open tags that have no content so far
    done = 0
    for start, stop in [*usual_spans(text), (len(text), len(text))]:
        for part, kind in ((text[done:start], "text"), (text[start:stop], _kind(text[start:stop], paired))):
            if kind == "open":
                empty.append(len(parts))
            elif kind == "close" and empty:
                kinds[empty.pop()] = kind = "fixed"
            elif part.strip():
                empty.clear()
            if part:
                parts.append(part)
                kinds.append(kind)
        done = stop
    return list(zip(parts, kinds, strict=True))


def _kind(placeholder: str, paired: frozenset[str]) -> str:
    if not compiled(TAG).fullmatch(placeholder) or _name(placeholder) not in paired or placeholder.endswith("/>"):
        return "fixed"
    return "close" if placeholder.startswith("</") else "open"


def _depth(root: Element) -> int:
    depth, level = 0, root.children
    while level:
        depth, level = depth + 1, [child for element in level for child in element.children]
    return depth


def _unescaped(text: str, escaped: str) -> str:
    """The model reads an entity as its character, unless that could then be taken for markup."""

    def character(found: re.Match[str]) -> str:
        plain = html.unescape(found[0])
        begins_entity = compiled(ENTITY).match("&" + text[found.end() : found.end() + 40])
        is_safe = plain not in _SPECIAL or (plain == "&" and plain in escaped and not begins_entity)
        return plain if len(plain) == 1 and is_safe and (plain.isprintable() or plain == "\u00a0") else found[0]

    return compiled(ENTITY).sub(character, text)
