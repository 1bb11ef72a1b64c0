"""Where a text's tokens and words lie in it. It works for any tokenizer, since few of them keep track of that."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple, Tuple

import numpy as np

from ..conventions import SPECIAL_SYMBOLS, Side
from ..prefix import common_prefix

Span = Tuple[int, int]  # of characters

_MOST_COMPARED = 4_000_000  # pairs of characters


class Segmented(NamedTuple):
    """A text, and the N tokens that stand for it. Some of those may be of a task or a template around it."""

    text: str
    words: Sequence[Span]  # W of them. A punctuation mark and a placeholder count as words.
    tokens: Sequence[int]
    overlaps: np.ndarray  # [N, W] whether a token has a part of a word

    def word(self, place: int) -> str:
        return self.text[slice(*self.words[place])]

    def words_in(self, span: Span) -> np.ndarray:
        """[W] whether each word has a part of the span."""
        return np.array([start < span[1] and span[0] < stop for start, stop in self.words], bool)

    def span_of(self, run: range) -> Span:
        return self.words[run[0]][0], self.words[run[-1]][1]


class Segmenter:
    def __init__(self, side: Side) -> None:
        def piece(token: int) -> str:
            return _folded(side.tokenizer.decode(side.dictionary[token])) if token >= SPECIAL_SYMBOLS else ""

        self._piece = lru_cache(None)(piece)

    def __call__(
        self, text: str, words: Sequence[Span], tokens: Sequence[int], own: slice, stand_ins: Mapping[str, str]
    ) -> Segmented:
        """Only `tokens[own]` are of the text. They may spell one of the `stand_ins` where it has that one's value."""
        spans = np.zeros((len(tokens), 2), int)
        spans[own] = _spans(list(map(self._piece, tokens[own])), text, stand_ins)
        starts, stops = np.array(words, int).reshape(-1, 2).T
        return Segmented(text, words, tokens, (spans[:, :1] < stops) & (starts < spans[:, 1:]))


def _folded(text: str) -> str:
    """One character for each that is no space, whatever a tokenizer does to case and spacing."""
    return "".join(character.lower()[0] for character in text if not character.isspace())


def _spans(pieces: list[str], text: str, stand_ins: Mapping[str, str]) -> np.ndarray:
    """[N, 2]. A token that matches nothing, such as <unk> or a byte, gets what lies between its neighbours."""
    spelt, wanted = "".join(pieces), _folded(text)
    stops = np.cumsum([0, *map(len, pieces)])
    places = np.stack([stops[:-1], stops[1:]], 1)  # in `spelt`
    values = {_folded(stand_in): _folded(value) for stand_in, value in stand_ins.items()}
    longest_first = "|".join(sorted(map(re.escape, values), key=len, reverse=True)) or "(?!)"
    for found in reversed(list(re.finditer(longest_first, spelt))):
        (start, stop), value = found.span(), values[found[0]]
        is_inside, is_after = (places[:, 0] < stop) & (start < places[:, 1]), places >= stop
        places[is_after] += len(value) - len(found[0])
        places[is_inside, 0] = np.minimum(places[is_inside, 0], start)
        places[is_inside & ~is_after[:, 1], 1] = start + len(value)
        spelt = spelt[:start] + value + spelt[stop:]
    # Each character of `spelt` gets the range of `wanted` that it stands for.
    firsts, lasts = np.arange(len(spelt) + 1), np.arange(len(spelt) + 1)
    if spelt != wanted:
        for kind, start, stop, first, last in _differences(spelt, wanted):
            same = np.arange(first, last)
            firsts[start:stop], lasts[start + 1 : stop + 1] = (same, same + 1) if kind == "equal" else (first, last)
        firsts[-1] = len(wanted)
    # An empty piece thus starts after its left neighbour ends. Sorting gives it the gap between them.
    first, last = np.sort([firsts[places[:, 0]], lasts[places[:, 1]]], 0)
    positions = np.array([0, *(place for place, character in enumerate(text) if not character.isspace()), 0])
    return np.stack([positions[first + 1], positions[last] + 1], 1) * (first < last)[:, None]


def _differences(ours: str, theirs: str) -> Iterator[tuple[str, int, int, int, int]]:
    """As difflib lists them. Its time is quadratic, so it sees only what lies between the texts' equal ends."""
    start = len(common_prefix([ours, theirs]))
    end = len(common_prefix([ours[start:][::-1], theirs[start:][::-1]]))
    middles = ours[start : len(ours) - end], theirs[start : len(theirs) - end]
    yield "equal", 0, start, 0, start
    if len(middles[0]) * len(middles[1]) > _MOST_COMPARED:
        yield "replace", start, len(ours) - end, start, start
    else:
        for kind, *edges in SequenceMatcher(None, *middles, autojunk=False).get_opcodes():
            yield kind, start + edges[0], start + edges[1], start + edges[2], start + edges[3]
    yield "equal", len(ours) - end, len(ours), len(theirs) - end, len(theirs)
