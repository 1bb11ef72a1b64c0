"""An output's words, each with the model's confidence in it and the part of the source that it translates.

The confidence is the plain probability. The nucleus, the entropy and the alignment added next to nothing to it in
predicting which words people edit.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..alignment.links import WordAlignment
from ..alignment.spans import Segmented, Span
from ..backports import zip


class Word(NamedTuple):
    text: str
    start: int
    end: int
    confidence: float  # the probability of its tokens
    source: Sequence[int] | None  # a start and an end


class ScoredToken(NamedTuple):
    token: str
    lprob: float | None  # None if the model rules it out


def words_of(output: Segmented, lprobs: Sequence[float], alignment: WordAlignment | None) -> list[Word]:
    """`lprobs` are those of the output's tokens."""
    totals = np.maximum(lprobs, -1e4) @ output.overlaps  # A token that the model rules out has minus infinity.
    words = []
    for place, span in enumerate(output.words):
        source = alignment.source_of(place) if alignment else None
        words.append(Word(output.word(place), *span, round(math.exp(totals[place]), 4), source and list(source)))
    return words


def words_of_line(
    source: str, task: str, text: str, sentences: Iterable[tuple[str, str, Sequence[Word]]]
) -> list[Word]:
    """From each sentence's source, text and words. The spans then count in the whole line, which begins with `task`."""
    source = " " * len(task) + source[len(task) :]
    sources, texts, each = list(zip(*sentences, strict=True)) or ((), (), ())
    found = []
    for in_source, in_text, words in zip(_places(sources, source), _places(texts, text), each, strict=True):
        for word in words:
            start, end = _moved(in_text, (word.start, word.end))
            linked = word.source and list(_moved(in_source, (word.source[0], word.source[1])))
            found.append(word._replace(start=start, end=end, source=linked))
    return found


def _places(parts: Iterable[str], whole: str) -> Iterator[dict[int, int]]:
    """For each part, where its characters are in the whole. Spaces do not count, since splitting changes them."""
    squeezed, places, done = "".join(whole.split()), _not_spaces(whole), 0
    for part in parts:
        start = squeezed.index("".join(part.split()), done)
        done = start + len(own := _not_spaces(part))
        yield dict(zip(own, places[start:done], strict=True))


def _not_spaces(text: str) -> list[int]:
    return [place for place, character in enumerate(text) if not character.isspace()]


def _moved(places: dict[int, int], span: Span) -> Span:
    return places[span[0]], places[span[1] - 1] + 1
