"""From a stretch of a document to the lines that a model translates, and from their translations back."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

from ..errors import InputError
from ..metrics.suspects import UNKNOWN
from ..metrics.writing_systems import compiled
from ..text.placeholders import usual_spans

MAX_DEPTH = 100
_TAG = re.compile(r"(</?g\d+>|<x\d+/>)")
_SPACES = re.compile("[\0- \x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]+")  # with what some formats cannot hold
# Formats such as %s and {} take their values in order, so they must not change places.
_UNNAMED = re.compile(r"%(?!%|\(|\d+\$)[^a-zA-Z@]{0,9}[a-zA-Z@]|\{(?::[^{}]*)?\}")
_BEFORE_A_WORD = re.compile(r"(?<!\S)<x\d+/>(?= \w)")
_COUNT = re.compile(r"#|%(?:\d\$|\(\w+\))?[lz]*[diu]|\{\{? ?(?:n|num|count|\w+, ?number) ?\}\}?")


class Role(Enum):
    TEXT = auto()
    WORD = auto()  # It stays as it is, and moves like a word: code, or a placeholder.
    SILENT = auto()  # It stays too, but is no part of the grammar: an icon, or a comment.
    OPEN = auto()
    CLOSE = auto()
    BREAK = auto()  # No sentence goes across it.


class Part(NamedTuple):
    raw: str  # as the file has it
    role: Role = Role.BREAK
    text: str = ""  # what a text says, or the name that a pair of tags shares


class Syntax(NamedTuple):
    """What is special within the text of one kind of file."""

    escape: Callable[[str], str] = str
    pattern: str = "(?!)"  # Each alternative is a group that is named after its role. A pair's may have a `name`.
    number: int = 37  # what a count in this text may stand for, or 0


def plain(text: str) -> Part:
    return Part(text, Role.TEXT, text)


def joined(parts: Iterable[Part]) -> str:
    return "".join(part.raw for part in parts)


def with_entities(raw: str) -> list[Part]:
    return [Part(piece, Role.TEXT, html.unescape(piece) or piece) for piece in re.split(r"(&#?\w{1,32};?)", raw)]


def runs(parts: Iterable[Part], syntax: Syntax) -> Iterator[tuple[bool, list[Part]]]:
    """All of the parts in runs, each with whether it is a segment."""
    for _, run in groupby(_paired(_marked(parts, syntax)), lambda part: part.role is Role.BREAK):
        yield from _trimmed(list(run))


def _marked(parts: Iterable[Part], syntax: Syntax) -> Iterator[Part]:
    """The placeholders and patterns within text become parts of their own, and so do the spaces at its edges."""
    for is_text, group in groupby(parts, lambda part: part.role is Role.TEXT):
        texts = [part for part in group if part.raw]
        if not is_text:
            yield from texts
            continue
        text, done = "".join(part.text for part in texts), 0
        raws = [raw for part in texts for raw in _by_character(part)] if text != joined(texts) else text
        spans = sorted(_spans(text, syntax), key=lambda span: span[0])
        for start, stop, role, name in [*spans, (len(text), None, Role.TEXT, "")]:
            if start >= done:
                first = start - len(text[done:start].lstrip())
                last = first + len(text[first:start].rstrip())
                for a, b in (done, first), (first, last), (last, start):
                    if a < b:
                        yield Part("".join(raws[a:b]), Role.TEXT, text[a:b])
                if stop is not None:
                    yield Part("".join(raws[start:stop]), role, name)
                    done = stop


def _spans(text: str, syntax: Syntax) -> Iterator[tuple[int, int, Role, str]]:
    for found in compiled(syntax.pattern).finditer(text):
        groups = found.groupdict()
        yield found.start(), found.end(), next(role for role in Role if groups.get(role.name)), groups.get("name") or ""
    for start, stop in usual_spans(text):
        yield start, stop, Role.WORD if text[start].isascii() else Role.SILENT, ""  # The others are emoji.


def _by_character(part: Part) -> Iterable[str]:
    return part.raw if part.raw == part.text else [part.raw, *[""] * (len(part.text) - 1)]


def _paired(parts: Iterable[Part]) -> list[Part]:
    """A tag without a partner in its run is a break, so that it never moves. A pair with no letters is one part."""
    found: list[Part] = []
    opened: list[int] = []
    for part in [*parts, Part("")]:
        if part.role is Role.CLOSE and opened and found[opened[-1]].text == part.text:
            if len(opened) > MAX_DEPTH:
                raise InputError(f"has tags within each other beyond the limit of {MAX_DEPTH}")
            start = opened.pop()
            if not _has_letters(inner := found[start + 1 :]):
                is_word = any(one.role is Role.WORD or (one.role is Role.TEXT and one.text.strip()) for one in inner)
                part = Part(joined([*found[start:], part]), Role.WORD if is_word else Role.SILENT)
                del found[start:]
        elif part.role in (Role.CLOSE, Role.BREAK):
            for start in opened:
                found[start] = Part(found[start].raw)
            part, opened = Part(part.raw), []
        elif part.role is Role.OPEN:
            opened.append(len(found))
        found.append(part)
    return found


def _has_letters(parts: Iterable[Part]) -> bool:
    return any(part.role is Role.TEXT and any(map(str.isalpha, part.text)) for part in parts)


def _trimmed(run: list[Part]) -> Iterator[tuple[bool, list[Part]]]:
    """A segment has no spaces or icons at its edges, and no tags around all of it. A menu is one for each link."""
    outer, pairs, depth = [], [], 0
    for place, part in enumerate(run):
        if not depth:
            outer.append(part)
            start = place
        depth += (part.role is Role.OPEN) - (part.role is Role.CLOSE)
        if not depth and part.role is Role.CLOSE:
            pairs.append((start, place))
    if not _has_letters(run):
        yield False, run
    elif _has_letters(outer) or (len(pairs) > 1 and any(run[start].text != "a" for start, _ in pairs)):
        said = [place for place, part in enumerate(run) if part.role is not Role.SILENT and not part.text.isspace()]
        yield from [(False, run[: said[0]]), (True, run[said[0] : said[-1] + 1]), (False, run[said[-1] + 1 :])]
    else:
        done = 0
        for start, stop in pairs:
            yield False, run[done : start + 1]
            yield from _trimmed(run[start + 1 : stop])
            done = stop
        yield False, run[done:]


class Segment:
    """Its `line` has <g1>…</g1> for a pair of tags, and <x2/> for whatever else must stay."""

    def __init__(self, parts: list[Part], syntax: Syntax) -> None:
        self._escape = syntax.escape
        self._tags: dict[str, Part] = {}
        self._text = "".join(part.text for part in parts if part.role is Role.TEXT)
        has_tags = any(part.role is not Role.TEXT for part in parts)
        pieces, opened, count = [], [], 0
        for is_lone, group in groupby(parts, lambda part: part.role in (Role.WORD, Role.SILENT)):
            for part in [Part(joined(group), Role.WORD)] if is_lone else group:
                if part.role is Role.TEXT:
                    pieces.append(html.escape(part.text, quote=False) if has_tags else part.text)
                    continue
                count += part.role is not Role.CLOSE
                if part.role is Role.OPEN:
                    opened.append(count)
                pieces.append(
                    f"<x{count}/>" if is_lone else f"<g{count}>" if part.role is Role.OPEN else f"</g{opened.pop()}>"
                )
                self._tags[pieces[-1]] = part
        self.line = _SPACES.sub(" ", "".join(pieces)).strip()
        # A model takes "X1 files" for files of that name. So it reads a count as a number, with which its words agree.
        counts = [tag for tag in _BEFORE_A_WORD.findall(self.line) if _COUNT.fullmatch(self._tags[tag].raw)]
        numbers = (str(syntax.number), "46", "58") if syntax.number and not re.search(r"[\d&<>]", self._text) else ()
        self._numbers = dict(zip(numbers, counts))
        for number, tag in self._numbers.items():
            self.line = self.line.replace(tag, number)

    def parts_of(self, translation: str) -> list[Part] | None:
        """None if the translation has lost or spoiled a tag, or has made up a tag or a placeholder."""
        translation = re.sub(r"<[^<>]*>|\d+", lambda found: self._numbers.get(found[0], found[0]), translation)
        pieces = _TAG.split(translation) if self._tags else [translation]
        texts = [html.unescape(text) if self._tags else text for text in pieces[::2]]
        texts = [_SPACES.sub(" ", text).replace(UNKNOWN, "\N{REPLACEMENT CHARACTER}") for text in texts]
        texts[0] = texts[0].lstrip()
        texts[-1] = texts[-1].rstrip()
        is_made_up = any(map(usual_spans, texts)) or set("<{}|").intersection("".join(texts)).difference(self._text)
        if is_made_up or not any(map(str.isalpha, "".join(texts))) or not self._has_sound_tags(pieces[1::2], texts):
            return None
        parts = [Part(self._escape(texts[0]), Role.TEXT, texts[0])]
        for tag, text in zip(pieces[1::2], texts[1:]):
            parts += [self._tags[tag], Part(self._escape(text), Role.TEXT, text)]
        return parts

    def _has_sound_tags(self, tags: list[str], texts_before: list[str]) -> bool:
        if sorted(tags) != sorted(self._tags):
            return False
        opened: list[str] = []
        for previous, text, tag in zip(["", *tags], texts_before, tags):
            if tag.startswith("<g"):
                opened.append(tag)
            elif tag.startswith("</"):
                start = tag.replace("/", "")
                if not opened or opened.pop() != start or (previous == start and not text.strip()):
                    return False
        unnamed = {tag: None for tag, part in self._tags.items() if _UNNAMED.search(part.raw)}
        return [tag for tag in tags if tag in unnamed] == list(unnamed)
