"""Splits a line into sentences, and keeps what stands between them: line breaks and the markers of a list."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..backports import zip
from ..errors import SettingsError
from ..extras import import_extra

logger = logging.getLogger("fairseq_nucleus")

_DEFAULT_LANGUAGE = "en"
_WINDOW = 2000  # The library's time grows faster than the text, so it sees this many characters at once.
_OPENING, _CLOSING = "\u201c\u201e\u00ab\u2039\u300c\u300e", "\u201d\u00bb\u203a\u300d\u300f"
_QUOTES = f'"{_OPENING}{_CLOSING}'
_WITHOUT_QUOTES = str.maketrans(_QUOTES, " " * len(_QUOTES))  # The library would split nothing between them.
# Quotation marks that close the sentence before them: they touch it, or stand free as the French ones do.
_CLOSERS = re.compile(f"[{_CLOSING}]+|[{_QUOTES}]+(?=\\s|\\Z)|\\s[{_CLOSING}](?=\\s|\\Z)")
_MARKER = re.compile(r"[ \t]*(?:(?:[-*+\u2022\u2013\u25e6]|#{1,6}|>|\(?[a-z]\)|\(?(\d{1,3})[.)])[ \t]+(?=\S))?")
_LINE_BREAK = re.compile(r"(\r?\n(?:[ \t]*\r?\n)*)")
_FRENCH_TITLE = re.compile(r"\bM\.\Z")  # which sentencex takes for an end


class Sentence(NamedTuple):
    text: str
    before: str = ""  # It comes through as it is. Without it, a sentence is joined on as its script has it.


class Splitter:
    """`language` may be spelt as any model does: de, deu_Latn or de_DE. Only one that `is_asked` must be known."""

    def __init__(self, language: str | None, is_asked: bool = True) -> None:
        self._library, langcodes = (import_extra(name, "--split-sentences") for name in ("sentencex", "langcodes"))
        if language is None:
            logger.warning(
                "the model names no source language, so sentences are split as English: set --split-language"
            )
        tag = re.split("[_-]", language or _DEFAULT_LANGUAGE)[0]
        if is_asked and not langcodes.tag_is_valid(tag):
            raise SettingsError(f"--split-language must be a language's code, such as de or deu_Latn, got {language!r}")
        is_known = langcodes.tag_is_valid(tag)
        self._code = langcodes.Language.get(tag).prefer_macrolanguage().language if is_known else _DEFAULT_LANGUAGE

    def __call__(self, text: str) -> list[Sentence]:
        return [
            Sentence(sentence, "" if place else before)
            for breaks, line in _lines(text)
            for before, item in _items(breaks, line)
            for place, sentence in enumerate(self._sentences(item))
        ]

    def _sentences(self, text: str) -> Iterator[str]:
        start, has_letters, last = 0, False, 0
        ends = [*self._ends(text), len(text)]
        for place, end in enumerate(ends[:-1]):
            has_letters, last = has_letters or _has_letters(text[last:end]), end
            following = text[end : ends[place + 1]].lstrip(f" {_QUOTES}")
            goes_on = text[end - 1] in _QUOTES and following[:1].islower()  # as in: "Stop!" she said.
            is_title = self._code == "fr" and _FRENCH_TITLE.search(text[max(0, end - 3) : end])
            if has_letters and _has_letters(following) and not (goes_on or is_title):
                yield text[start:end].strip()
                start, has_letters = end, False
        yield text[start:].strip()

    def _ends(self, text: str) -> Iterator[int]:
        """Where the library ends each sentence but the last, with any closing quotation marks."""
        plain, start = text.translate(_WITHOUT_QUOTES), 0
        while start < len(text):
            window, ends = plain[start : start + _WINDOW], [0]
            for part in filter(None, map(str.strip, self._library.segment(self._code, window))):
                if (found := window.find(part, ends[-1])) >= 0:
                    ends.append(found + len(part))
            for end in ends[1:-1]:
                closers = _CLOSERS.match(text, start + end)
                yield closers.end() if closers else start + end
            is_last = start + _WINDOW >= len(text)
            start += _WINDOW if is_last else ends[-2] if len(ends) > 2 else _WINDOW // 2


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def _lines(text: str) -> Iterator[tuple[str, str]]:
    """Each with the line breaks before it. A sentence that was only wrapped becomes one line again."""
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


def _items(breaks: str, line: str) -> Iterator[tuple[str, str]]:
    """Each with what stands before it. A numbered list may go on within its line, if it counts on."""
    marker = _marker_of(line)
    before, start, number = breaks + marker[0], marker.end(), marker[1] and int(marker[1])
    while number and (following := re.compile(rf"(?<=[.!?;])\s+\(?{number + 1}[.)]\s+(?=\S)").search(line, start)):
        yield before, line[start : following.start()]
        before, start, number = following[0], following.end(), number + 1
    yield before, line[start:]
