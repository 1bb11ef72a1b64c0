"""What follows from the links between an output's words and its source's."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..metrics.writing_systems import size
from .spans import Segmented, Span

# These were chosen on other lines than those that the manual reports.
_BELONGS = 0.55  # A word translates a span if it gives that more than this share of its attention.
_LINKED = 0.3  # A word that gives no source word this share translates none.
_COVERED = 0.75  # A source word that gets this much attention in all is translated.
_LEAST_OMITTED_LETTERS, _MOST_LETTERS_A_WORD = 10.25, 8


class WordAlignment(NamedTuple):
    source: Segmented
    output: Segmented
    links: np.ndarray  # [output words, source words] each output word's shares of attention

    @classmethod
    def of(cls, source: Segmented, output: Segmented, weights: np.ndarray) -> WordAlignment:
        """From the `weights` [output tokens, source tokens]."""
        return cls(source, output, between_words(source, output, weights))

    def gains(self, span: Span) -> np.ndarray:
        """[output words] above zero for those that translate this span of the source."""
        return self.links[:, self.source.words_in(span)].sum(1) - _BELONGS

    def translation_of(self, span: Span) -> Span | None:
        """The run of the output's words that translates this span of the source, if any does."""
        run, gain = best_run(self.gains(span))
        return self.output.span_of(run) if gain > 0 else None

    def source_of(self, word: int) -> Span | None:
        """What the output's word at this place translates: its likeliest source word, and any strong neighbours."""
        run, gain = best_run(self.links[word] - _LINKED)
        return self.source.span_of(run) if gain > 0 else None

    def omission(self) -> Span | None:
        """The stretch of the source that is translated least, if that counts as left out.

        Short words count little, since other languages do without many of them. A long word of the output covers more
        than one, as a compound does.
        """
        letters = _letters(self.source)
        covered = np.maximum(_letters(self.output) / _MOST_LETTERS_A_WORD, 1) @ self.links
        lacking = 1 - np.minimum(covered, 1) / _COVERED
        run, total = best_run(lacking * np.minimum(letters, _MOST_LETTERS_A_WORD))
        return self.source.span_of(run) if total >= _LEAST_OMITTED_LETTERS else None


def _letters(text: Segmented) -> np.ndarray:
    return np.array([size(text.word(place)) for place in range(len(text.words))])


def between_words(source: Segmented, output: Segmented, weights: np.ndarray) -> np.ndarray:
    """From [..., output tokens, source tokens] to the words' shares. Attention to a task or an end is left out."""
    to_source = source.overlaps / np.maximum(source.overlaps.sum(1, keepdims=True), 1)
    links = output.overlaps.T.astype(np.float32) @ (weights @ to_source.astype(np.float32))
    return links / np.maximum(links.sum(-1, keepdims=True), 1e-9)


def best_run(gains: np.ndarray) -> tuple[range, float]:
    """The shortest run of neighbours whose gains add up to the most, and that sum. It is empty only if they are."""
    if not len(gains):
        return range(0), 0.0
    sums = np.concatenate([[0], gains.cumsum()])
    stop = int((sums[1:] - np.minimum.accumulate(sums[:-1])).argmax()) + 1
    start = stop - 1 - int(sums[:stop][::-1].argmin())
    return range(start, stop), float(sums[stop] - sums[start])
