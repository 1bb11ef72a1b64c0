"""How many of the sources' terms the outputs have in their places. Merely having a term is too easy to meet."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple, Sequence

from ..backports import zip
from ..errors import InputError
from .phrases import Phrases, Term, Text
from .scores import References, Scores, Texts, each_of, ratios
from .writing_systems import size

# By the source alone, these limits accept 185 of 186 terms in the human references of TICO-19 EN-FR.
_MOST_SHIFT = 0.5  # of the text, by which a term may lie elsewhere
_MOST_RATIO = 2  # between two texts' lengths, without their terms
_SLACK = 10  # letters. Two short words may change places, or come and go.
_WINDOW = 2  # words on each side of a term


class SourceTerms(NamedTuple):
    source: str
    terms: Sequence[Term]


Terms = Sequence[SourceTerms]  # for each line


class _Place(NamedTuple):
    """Where a text has a term. The lengths are in letters."""

    before: float
    after: float
    rest: float  # the whole text's length without any of the line's terms
    neighbours: set[tuple[str, str]]  # the words near it, each with its side

    @property
    def position(self) -> float:
        return self.before / max(1, self.before + self.after)

    def agrees_with(self, other: _Place) -> bool:
        shorter, longer = sorted((self.rest, other.rest))
        shift = abs(self.position - other.position)
        is_near = shift <= _MOST_SHIFT or shift * (self.before + self.after) <= _SLACK
        has_context = len(self.neighbours & other.neighbours) >= _WINDOW
        return (is_near or has_context) and longer <= max(_MOST_RATIO * shorter, shorter + _SLACK)


def _places(written: str, phrases: Sequence[Sequence[str]]) -> list[list[_Place]]:
    """For each term, which is given as its phrases."""
    text = Text.of(written)
    sizes = list(map(size, text.units))
    offsets = [0, *accumulate(sizes)]
    matches = list(Phrases({phrase for of_term in phrases for phrase in of_term}).find(text))
    rest = offsets[-1] - sum(sizes[at] for at in {at for match in matches for at in range(match.start, match.stop)})
    by_phrase: dict[str, list[_Place]] = {}
    for phrase, start, stop in matches:
        sides = {"left": text.folded[max(0, start - _WINDOW) : start], "right": text.folded[stop : stop + _WINDOW]}
        neighbours = {(side, word) for side, words in sides.items() for word in words if word.isalnum()}
        by_phrase.setdefault(phrase, []).append(_Place(offsets[start], offsets[-1] - offsets[stop], rest, neighbours))
    return [[place for phrase in of_term for place in by_phrase.get(phrase, ())] for of_term in phrases]


def _in_place(line: SourceTerms, output: str, references: Sequence[str]) -> Iterator[bool]:
    """For each term that the output has. A reference may show that it belongs elsewhere than in the source."""
    forms = [term.forms for term in line.terms]
    in_source = _places(line.source, [[term.source] for term in line.terms])
    in_references = [_places(reference, forms) for reference in references]
    for index, found in enumerate(_places(output, forms)):
        rightful = [*in_source[index], *(place for places in in_references for place in places[index])]
        if found:
            yield any(place.agrees_with(other) for place in found for other in rightful)


def share_in_place(outputs: Texts, references: References, terms: Terms) -> Scores:
    """A percentage of all the lines' terms. The signature counts those that are `present` anywhere in their output."""
    if not (total := sum(len(line.terms) for line in terms)):
        raise InputError("--metrics terms has nothing to count, since no source has any of the terms")
    each = zip(terms, outputs, map(each_of, references or [()] * len(terms)), strict=True)
    verdicts = [list(_in_place(line, output, of_line)) if line.terms else [] for line, output, of_line in each]
    counts = [(100 * sum(of_line), len(line.terms)) for of_line, line in zip(verdicts, terms, strict=True)]
    signature = (
        f"terms:{total}|present:{sum(map(len, verdicts))}|nrefs:{len(each_of(references[0])) if references else 0}"
    )
    return ratios({"terms": counts}, signature)
