"""Which words of an output belong in each element of its source's markup."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from .links import WordAlignment, best_run
from .spans import Span

_OF_BEING_BEST = 0.4  # the gain of a word that translates a word of the element better than any other does
_LEAST_OF_A_COPY = -0.3  # the mean gain at which the element's own words count as its translation
_LEAST_TRANSLATED = -0.2  # the gain of an element's best word, below which the output has dropped its content
_HUGE = 1e6


@dataclass
class Element:
    """One tag is empty if it is in another sentence of the line."""

    opening: str
    start: int  # of its content, in the sentence without tags
    stop: int = -1
    closing: str = ""
    children: list[Element] = field(default_factory=list)


def places_of(elements: Sequence[Element], alignment: WordAlignment, part: Span) -> list[Span] | None:
    """A run of words for each, within this `part` of the output. They do not overlap. None if it has too few words.

    First each element takes one word, so that none is left empty. Then each grows, the surest first.
    """
    inside = np.flatnonzero(alignment.output.words_in(part))
    if len(inside) < len(elements):
        return None
    gains = np.array([_gains(element, alignment)[inside] for element in elements])  # [elements, words]
    order = np.argsort(-gains.max(1), kind="stable").tolist()
    # An element that goes on in another sentence must reach the edge of this one.
    seeds = {i: 0 for i, element in enumerate(elements) if not element.opening}
    seeds.update({i: len(inside) - 1 for i, element in enumerate(elements) if not element.closing})
    is_free = ~np.isin(np.arange(len(inside)), list(seeds.values()))
    for i in (i for i in order if i not in seeds):
        free = np.where(is_free, gains[i], -_HUGE)
        seeds[i] = max(best_run(free)[0], key=free.__getitem__)
        is_free[seeds[i]] = False
    spans = {}
    for i in order:
        free = np.where(is_free, gains[i], -_HUGE)
        free[seeds[i]] = _HUGE / 2
        run, _ = best_run(free)
        is_free[run.start : run.stop] = False
        spans[i] = alignment.output.span_of(range(inside[run[0]], inside[run[-1]] + 1))
    return [spans[i] for i in range(len(elements))]


def dropped(elements: Sequence[Element], alignment: WordAlignment) -> Iterator[Element]:
    """Those, at any depth, whose content nothing translates. Their tags are then around some other word."""
    for element in elements:
        if not element.children and _gains(element, alignment).max() < _LEAST_TRANSLATED:
            yield element
        yield from dropped(element.children, alignment)


def _gains(element: Element, alignment: WordAlignment) -> np.ndarray:
    """[output words] above zero for those that belong in the element."""
    source, output, span = alignment.source, alignment.output, (element.start, element.stop)
    is_inside, of_best = source.words_in(span), alignment.links / np.maximum(alignment.links.max(0), 1e-9)
    lead = of_best[:, is_inside].max(1, initial=0) - of_best[:, ~is_inside].max(1, initial=0)
    gains = alignment.gains(span).astype(float) + _OF_BEING_BEST * lead
    content = [source.word(place) for place in np.flatnonzero(is_inside).tolist()]
    words = [output.word(place) for place in range(len(output.words))]
    runs = (slice(start, start + len(content)) for start in range(len(words)))
    copy = max(
        (run for run in runs if content and words[run] == content), key=lambda run: gains[run].sum(), default=None
    )
    if copy is not None and gains[copy].mean() > _LEAST_OF_A_COPY:
        gains[:], gains[copy] = -1, 1
    # A mark that the element lacks may stand within it, but not at its edge.
    is_stray = [not any(map(str.isalnum, word)) and word not in content for word in words]
    gains[is_stray] = np.minimum(gains[is_stray], -0.01)
    for child in element.children:  # Each needs a word.
        gains[_gains(child, alignment).argmax()] = 1
    return gains
