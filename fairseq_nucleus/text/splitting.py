"""Splits a line into sentences, and keeps what stands between them: line breaks, list markers and enclosing marks.

sentencex proposes where sentences end, and a doubtful place is passed over: two sentences that stay together are still
translated, while a half of one is not.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..backports import zip
from ..errors import SettingsError
from ..extras import import_extra
from ..metrics.writing_systems import compiled
from .placeholders import masked
from .tasks import language_code

_WINDOW = 2000  # The library's time grows faster than the text, so it sees this many characters at once.
_NEAR = 40  # characters on each side that decide about a place
_COMMON_LANGUAGES = ("en", "de", "fr", "es", "ru")  # Without a language, these must all see an end.
_OPENING, _CLOSING = "\u201c\u201e\u00ab\u2039\u300c\u300e\uff08", "\u201d\u00bb\u203a\u300d\u300f\uff09"
_QUOTES = f'"{_OPENING}{_CLOSING}'
_WITHOUT_QUOTES = str.maketrans(_QUOTES, " " * len(_QUOTES))  # The library would split nothing between them.
# What closes the sentence before it: quotation marks that touch it, or stand free as the French ones do, and end tags.
_CLOSERS = re.compile(rf"(?:[{_CLOSING}]+|[{_QUOTES}]+(?=\s|\Z)|\s[{_CLOSING}](?=\s|\Z)|</[\w:.-]+>)+")
# These languages write "19th" as "19.".
_WITH_ORDINAL_POINTS = re.compile("bs|cs|da|de|et|eu|fi|fo|hr|hu|is|lb|lv|nb|nn|no|pl|sh|sk|sl|sr|tr")
_NUMBER_AND_POINT = re.compile(r"(?<![\w.,:])\d{1,3}\.\Z")
_ACRONYM = r"\p{Lu}{2}"
# These begin many German and English sentences, and hardly ever follow an ordinal or an initial.
_FIRST_WORD = re.compile(r"(?:Der|Die|Das|Eine?|Ich|Er|Sie|Es|Wir|Dann|Aber|Doch|The|I|He|She|It|We|They|Then|But)\b")
# No sentence ends where the text before matches one of these first patterns, and the text after matches its second.
_NO_ENDS = (
    (rf"[{_QUOTES}]\Z", rf"[\s{_QUOTES}]*\p{{Ll}}"),  # "Stop!" she said.
    (rf"[!?]\s?[{_QUOTES}]\Z", r"\s*(?:\w+\s){1,3}\p{Ll}+[.,]"),  # "Why?" Tom asked.
    (r"\b(?:\p{Lu}|Dr|Prof|Mrs?|St)\.\Z", rf"\s++(?!{_FIRST_WORD.pattern})"),  # M. Dupont, l'U.S. Army
    (r"\Z", r"\s*[,;:]"),
    (r"\b\p{L}{1,6}\.\Z", r"\s*\d"),  # approx. 5
    (r"\p{Lu}\w*\.\Z", r"[A-Za-z]"),  # Console.Write
    (r"\.\Z", r"[A-Za-z]++[^\s,']"),  # window.Close()
    (r"\.\Z", r"-\p{L}"),  # p.-d.g., J.-P. Sartre
)
_SHORT_ANSWER = r"\W{0,3}\p{Lu}\p{Ll}{0,2}\.\W{0,3}"  # On its own, a model takes "No." for an abbreviation.
_MARKER = re.compile(r"[ \t]*(?:(?:[-*+\u2022\u2013\u25e6]|#{1,6}|>|\(?[a-z]\)|\(?(\d{1,3})[.)])[ \t]+(?=\S))?")
_BLOCK_TAGS = re.compile(r"</?(?:p|li|[uod]l|d[dt]|div|t[dhr]|table|h[1-6]|title|blockquote)(?:\s[^<>]*)?>\s*")
_LINE_BREAK = re.compile(r"(\r?\n(?:[ \t]*\r?\n)*)")
# Brackets, or a quotation that ends with its last sentence, around the group `inner`. The quotation may have been
# opened on an earlier line.
_ENCLOSURE = (
    r"(?:\((?P<inner>(?:[^()]++|\([^()]*+\))++)\)|\[(?P<inner>[^\[\]]++)\]"
    rf"|(?:(?<![^\s:])(?:[\u00ab\u2039]\s?|[{_QUOTES}](?=\S))|\A)(?P<inner>[^{_QUOTES}]+[.!?\u2026])"
    rf"(?:\s?[\u00bb\u203a]|[{_QUOTES}])(?![\w]|\s+\p{{Ll}}))"
    r"[.,;:!?]*\s*"
)


class Sentence(NamedTuple):
    text: str  # It is empty if only a closing mark is left at the line's end.
    before: str = ""  # the breaks, marker or marks before it, which go to the output as they are


class SentenceSplitter:
    """`language` may be spelt as any model does: de, deu_Latn or de_DE. Only one that `is_asked` must be known."""

    def __init__(self, language: str | None, is_asked: bool = True) -> None:
        import_extra("langcodes", "--split-sentences")
        self._language = language_code(language)
        if language and is_asked and self._language is None:
            raise SettingsError(f"--split-language must be a language's code, such as de or deu_Latn, got {language!r}")
        self._library = import_extra("sentencex", "--split-sentences")

    def __call__(self, text: str) -> list[Sentence]:
        lines = list(_lines(text))
        is_list = sum(bool(_marker_of(line)[0].strip()) for _, line in lines) > 1
        sentences, marks = [], ""
        for breaks, line in lines:
            for before, item in self._items(breaks, line, is_list):
                for sentence in [Sentence("", before), *self._blocks(item)]:
                    marks += sentence.before
                    if sentence.text:
                        sentences.append(Sentence(sentence.text, marks))
                        marks = ""
        return [*sentences, Sentence("", marks)] if marks or not sentences else sentences

    def _items(self, breaks: str, line: str, is_list: bool) -> list[tuple[str, str]]:
        """The line's items, each with what stands before it. A numbered list may go on within one line."""
        marker, items = _marker_of(line), []
        before, start, number = breaks + marker[0], marker.end(), marker[1] and int(marker[1])
        while number and (after := re.compile(rf"(?<=[.!?;])\s+\(?{number + 1}[.)]\s+(?=\S)").search(line, start)):
            items.append((before, line[start : after.start()]))
            before, start, number = after[0], after.end(), number + 1
        if not (items or is_list) and self._is_ordinal(marker[0].rstrip(), line[start:]):
            return [(breaks, line)]
        return [*items, (before, line[start:])]

    def _blocks(self, text: str) -> Iterator[Sentence]:
        """No sentence runs on past the tag of a paragraph, a list's item or a table's cell."""
        done, plain = 0, masked(text, "W")
        for found in _BLOCK_TAGS.finditer(text):
            if plain[found.start() : found.end()].isspace():  # It is not inside code.
                yield from self._sentences(text[done : found.start()].rstrip())
                yield Sentence("", text[done + len(text[done : found.start()].rstrip()) : found.end()])
                done = found.end()
        yield from self._sentences(text[done:])

    def _sentences(self, text: str, depth: int = 2) -> Iterator[Sentence]:
        """The marks around several sentences are kept from the model, which would drop one that has no partner."""
        if not depth:
            yield from map(Sentence, self._at_ends(text))
            return
        done = 0
        for found in compiled(_ENCLOSURE).finditer(masked(text, "W")):
            start, stop = found.span("inner")
            inner = list(self._sentences(text[start:stop], depth - 1))
            if len(inner) > 1 and not inner[0].text[:1].islower():
                outer = text[done : found.start()].rstrip()
                yield from map(Sentence, self._at_ends(outer))
                yield Sentence("", text[done + len(outer) : start])
                yield from inner
                yield Sentence("", text[stop : found.end()])
                done = found.end()
        yield from map(Sentence, self._at_ends(text[done:]))

    def _at_ends(self, text: str) -> list[str]:
        """Cut the text at its sentences' ends. Each part has letters, unless the whole text has none."""
        plain = masked(text, "W")  # Nothing is split within a placeholder.

        def has_words(start: int, stop: int) -> bool:  # An emoji has letters only in `plain`, and a tag only in `text`.
            return any(map(str.isalpha, plain[start:stop])) and any(map(str.isalpha, text[start:stop]))

        sentences, start, last, has_letters = [], 0, 0, False
        ends, has_capitals = [*self._proposed(text, plain), len(text)], text != text.lower()
        for place, end in enumerate(ends[:-1]):
            has_letters, last = has_letters or has_words(last, end), end
            if not (has_letters and has_words(end, ends[place + 1])):
                continue
            is_too_short = any(compiled(_SHORT_ANSWER).fullmatch(text, *span) for span in ((start, end), (end,)))
            before, after = text[max(0, end - _NEAR) : end], text[end : end + _NEAR]
            if not (is_too_short or self._goes_on(before, after, has_capitals)):
                sentences.append(text[start:end].strip())
                start, has_letters = end, False
        return [*sentences, text[start:].strip()]

    def _is_ordinal(self, before: str, after: str) -> bool:
        """Whether `before` ends in a number that belongs to the next word, as in "19. Jahrhundert" or "1. FC Köln"."""
        if not _NUMBER_AND_POINT.search(before) or _FIRST_WORD.match(after):
            return False
        may_have_points = self._language is None or _WITH_ORDINAL_POINTS.fullmatch(self._language)
        return bool(may_have_points or compiled(_ACRONYM).match(after))

    def _goes_on(self, before: str, after: str, has_capitals: bool) -> bool:
        """In a text that `has_capitals`, a point before a small letter belongs to an abbreviation."""
        is_abbreviation = has_capitals and before.endswith(".") and after.lstrip()[:1].islower()
        is_no_end = any(compiled(left).search(before) and compiled(right).match(after) for left, right in _NO_ENDS)
        return is_abbreviation or is_no_end or self._is_ordinal(before, after.lstrip())

    def _proposed(self, text: str, plain: str) -> Iterator[int]:
        """Where the library ends each sentence but the last, with whatever closes it."""
        plain, start = plain.translate(_WITHOUT_QUOTES), 0
        first, *others = [self._language] if self._language else _COMMON_LANGUAGES
        while start < len(text):
            window = plain[start : start + _WINDOW]
            ends = self._in_window(first, window)
            agreed = set(ends).intersection(*(self._in_window(other, window) for other in others if ends))
            for end in sorted(agreed):
                closers = _CLOSERS.match(text, start + end)
                yield closers.end() if closers else start + end
            is_last = start + _WINDOW >= len(text)
            start += _WINDOW if is_last else ends[-1] if ends else _WINDOW // 2

    def _in_window(self, language: str, window: str) -> list[int]:
        ends = [0]
        for part in filter(None, map(str.strip, self._library.segment(language, window))):
            if (found := window.find(part, ends[-1])) >= 0:
                ends.append(found + len(part))
        return ends[1:-1]


def _lines(text: str) -> Iterator[tuple[str, str]]:
    """The lines, each with the breaks before it. A sentence that was only wrapped becomes one line again."""
    first, *rest = _LINE_BREAK.split(text.strip())
    breaks, parts = "", [first]
    for between, line in zip(rest[::2], rest[1::2], strict=True):
        is_marked = bool(_marker_of(line)[0].strip())
        is_open = not parts[-1].rstrip().endswith((".", "!", "?", ":"))
        if between.count("\n") == 1 and is_open and line.lstrip()[:1].islower() and not is_marked:
            parts[-1:] = parts[-1].rstrip(), line.lstrip()
        else:
            yield breaks, " ".join(parts)
            breaks, parts = between, [line]
    yield breaks, " ".join(parts)


def _marker_of(line: str) -> re.Match[str]:
    found = _MARKER.match(line)
    assert found is not None
    return found
