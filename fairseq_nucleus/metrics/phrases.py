"""Finds phrases and a glossary's terms as whole words, in any script. The time does not grow with their number."""

from __future__ import annotations

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Sequence, Tuple

from ..backports import zip
from ..errors import InputError
from .writing_systems import SPACED_LETTER, compiled, is_spaced_word, words_and_marks

Units = Tuple[str, ...]

# One capital at a word's end is none, since the engine adds any one letter to learn whether a word may go on.
_CHANGE_OF_CASE = r"(?<=\p{Ll})(?=\p{Lu}\p{L})|(?<=\p{Lu})(?=\p{Lu}\p{Ll})"
_PIECE = rf"&#?\w+;|@-@|{SPACED_LETTER}+|\S\p{{M}}*"  # `Text.of` reads one the same alone as in its text.

MAX_TERM_CHARACTERS = 1000  # of a term, and of each form
_BEFORE_A_SENTENCE = set('.!?:"(-\u201c\u2013\u2014\u2022')
# These follow an English verb, and hardly ever a name. Those that are common in other languages too are left out.
_AFTER_A_VERB = re.compile("I|you|she|it|we|they|him|them|us|the|my|your|his|our|their|this|these|those")


class Text(NamedTuple):
    """A text as its words and punctuation marks. Where a script has no spaces, each character is a word."""

    units: Units
    folded: Units  # the same without case

    @classmethod
    def of(cls, text: str) -> Text:
        """Spacing, the kind of apostrophe, full-width letters and Moses's escapes make no difference."""
        text = unicodedata.normalize("NFKC", html.unescape(text)).replace("@-@", "-")
        units = tuple(words_and_marks(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")))
        return cls(units, tuple(map(str.casefold, units)))

    @property
    def size(self) -> int:
        """In characters, without spaces."""
        return sum(map(len, self.folded))


class Match(NamedTuple):
    phrase: str
    start: int  # among the text's units
    stop: int


class Phrases:
    """Case is ignored, except in a word with a capital after its first letter, such as WHO.

    With `any_case`, as for bans, there is no exception, and a change of case also begins a word, as in "ofParis".
    """

    def __init__(self, phrases: Iterable[str], any_case: bool = False) -> None:
        self._any_case = any_case
        self._phrases: dict[Units, list[tuple[str, Units]]] = {}  # by their folded units
        self._lengths: dict[str, set[int]] = {}  # of the phrases that begin with each unit
        self.longest = 0  # the greatest `Text.size` among them
        for phrase in phrases:
            units, folded = text = Text.of(phrase)
            self.longest = max(self.longest, text.size)
            if units:
                self._phrases.setdefault(folded, []).append((phrase, units))
                self._lengths.setdefault(folded[0], set()).add(len(units))

    def find(self, text: Text) -> Iterator[Match]:
        """Every occurrence. They may overlap."""
        yield from self._as_whole_units(text)
        if self._any_case and compiled(_CHANGE_OF_CASE).search(" ".join(text.units)):
            split = compiled(_CHANGE_OF_CASE).split
            places, parts = zip(
                *((at, part) for at, unit in enumerate(text.units) for part in split(unit)), strict=True
            )
            places += (len(text.units),)
            for phrase, start, stop in self._as_whole_units(Text(parts, tuple(map(str.casefold, parts)))):
                yield Match(phrase, places[start], places[stop])

    def _as_whole_units(self, text: Text) -> Iterator[Match]:
        for start, first in enumerate(text.folded):
            for stop in sorted(start + length for length in self._lengths.get(first, ())):
                for phrase, units in self._phrases.get(text.folded[start:stop], ()):
                    if stop <= len(text.units) and (self._any_case or _case_agrees(units, text.units[start:stop])):
                        yield Match(phrase, start, stop)

    def first_in(self, text: str) -> str | None:
        return next((match.phrase for match in self.find(Text.of(text))), None)


def longest(matches: Iterable[Match]) -> list[Match]:
    """Of matches that overlap, keep the longest, and then the first. Matches of the same span all stay."""
    owners: dict[int, tuple[int, int]] = {}
    kept = []
    for match in sorted(matches, key=lambda match: match.start - match.stop):
        span, places = (match.start, match.stop), range(match.start, match.stop)
        if all(owners.get(place, span) == span for place in places):
            owners.update(dict.fromkeys(places, span))
            kept.append(match)
    return sorted(kept, key=lambda match: match.start)


def may_grow(match: Match, text: Text) -> bool:
    """Whether more text could still make the match a part of a longer word."""
    return match.stop == len(text.units) and is_spaced_word(text.units[-1])


def _case_agrees(phrase: Units, found: Units) -> bool:
    return all(
        word[1:] == word[1:].lower() or other in (word, word.upper()) for word, other in zip(phrase, found, strict=True)
    )


class Term(NamedTuple):
    source: str
    forms: Sequence[str]  # The output needs one of these.

    def is_met_by(self, output: str) -> bool:
        return Phrases(self.forms).first_in(output) is not None


class Glossary:
    def __init__(self, forms: Mapping[str, Sequence[str]]) -> None:
        for text in (
            text for term, targets in forms.items() for text in (term, *targets) if len(text) > MAX_TERM_CHARACTERS
        ):
            raise InputError(
                f"the term or form {text[:40]!r}... has {len(text):,} characters, "
                f"above the limit of {MAX_TERM_CHARACTERS:,}"
            )
        self.forms, self._sources = forms, Phrases(forms)

    def terms_in(self, source: str) -> list[Term]:
        """The terms that a source has, each once. Entries such as "Fever" and "fever" pool their forms."""
        return list(dict.fromkeys(self._by_place(Text.of(source)).values()))

    def occurrences_in(self, source: str) -> list[tuple[Term, tuple[int, int]]]:
        """Each with its span of characters."""
        pieces = [(found.span(), Text.of(found[0])) for found in compiled(_PIECE).finditer(source)]
        spans = [span for span, piece in pieces for _ in piece.units]
        units = tuple(unit for _, piece in pieces for unit in piece.units)
        by_place = self._by_place(Text(units, tuple(map(str.casefold, units))))
        return [(term, (spans[start][0], spans[stop - 1][1])) for (start, stop), term in by_place.items()]

    def _by_place(self, text: Text) -> dict[tuple[int, int], Term]:
        found: dict[tuple[int, int], list[str]] = {}
        for match in longest(match for match in self._sources.find(text) if _has_its_capitals(match, text)):
            found.setdefault((match.start, match.stop), []).append(match.phrase)
        return {
            place: Term(entries[0], tuple(dict.fromkeys(form for entry in entries for form in self.forms[entry])))
            for place, entries in found.items()
        }

    def with_line_terms(self, line_terms: Mapping[str, Sequence[str]], source: str) -> Glossary:
        """The glossary for one source, whose `line_terms` overrule its entries."""
        overruled = {Text.of(entry).folded for entry in line_terms}
        entries = (match.phrase for match in self._sources.find(Text.of(source)))
        return Glossary({**{e: self.forms[e] for e in entries if Text.of(e).folded not in overruled}, **line_terms})


def _has_its_capitals(match: Match, text: Text) -> bool:
    """The capital of a verb that begins a sentence, as in "May I", does not count."""
    term, found = Text.of(match.phrase).units, text.units[match.start : match.stop]
    if any(ours[0].isupper() and not theirs[0].isupper() for ours, theirs in zip(term, found, strict=True)):
        return False
    is_first = match.start == 0 or text.units[match.start - 1] in _BEFORE_A_SENTENCE
    is_verb = any(map(_AFTER_A_VERB.fullmatch, text.units[match.stop : match.stop + 1]))
    return not (len(term) == 1 and term[0].istitle() and is_first and is_verb)
