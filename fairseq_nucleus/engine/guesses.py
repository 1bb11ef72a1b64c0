"""Guesses how a beam goes on, by finding each prefix's last tokens in a text that the output may copy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..backports import zip
from ..conventions import PAD

if TYPE_CHECKING:
    from .request import Request

# After a match of so many tokens, how often a beam of one or two prefixes takes the guessed ones. It was about so in
# summaries, answers and translations. A wider beam does that half as often, since all of its prefixes must.
_USUAL_CHANCES = {12: 0.85, 8: 0.8, 4: 0.75, 3: 0.6, 2: 0.5, 1: 0.15}
_NARROW_BEAM, _BEST_CHANCE = 2, 0.95
_USUAL_WEIGHT = 2  # Against a request's own record, those chances count as this many right guesses.
_LONGEST_MATCH = max(_USUAL_CHANCES)
_CHANCE_AFTER = [
    max((chance for least, chance in _USUAL_CHANCES.items() if least <= matched), default=0)
    for matched in range(_LONGEST_MATCH + 1)
]
_MISSES_TO_REST, _LONGEST_REST = 4, 5  # After each so many misses in a row, one more step goes without a guess.
_MOST_DRAFT_TOKENS = 1 << 14
_CODE_POINTS = 0x110000
_BREAK = chr(PAD)  # No output has a pad, so no match crosses one.


class Guesses(NamedTuple):
    tokens: list[list[int]]  # for each prefix, any number
    chances: list[float]  # for each further step, that the beam takes only guessed tokens up to there


class Guesser:
    """For one pass of a request. Its texts are strings with a character for each token, since `str.find` is quick."""

    def __init__(self, request: Request) -> None:
        params, start = request.params, request.context[-_LONGEST_MATCH:]
        draft = (*request.forced[: params.tags], *request.draft[:_MOST_DRAFT_TOKENS])
        texts = [(*start, *output) for output in (request.forced, draft) if output]

        def readable(tokens: Sequence[int]) -> str:
            """The model never reads an end, and a source may have a larger vocabulary than the output."""
            return _as_text(t if 0 <= t < params.vocab_size and t not in params.ends else PAD for t in tokens)

        self._known = "".join(readable(text) + _BREAK for text in (*texts, request.source.tokens, request.context))
        self._start, self._may_repeat = _as_text(start), not params.settings.no_repeat_ngram_size
        self._right = self._expected = float(_USUAL_WEIGHT)
        self._misses = 0  # in a row
        self.rests_until = 0  # Guessing takes time too, so none is asked for before this step.
        # Of the latest guess: the steps before it, each output with its guessed tokens, and each step's usual chance.
        self._latest: tuple[int, list[str], list[float]] = 0, [], []

    def guess(self, beam: list[list[int]], most: int) -> Guesses:
        """Up to `most` tokens for each of these outputs, of which the first is the best."""
        outputs = list(map(_as_text, beam))
        self._learn(outputs)
        self.rests_until = len(outputs[0]) + 1 + min(self._misses // _MISSES_TO_REST, _LONGEST_REST)
        matches = [self._match(output, most) for output in outputs]
        (matched, best), share = matches[0], 1 if len(beam) <= _NARROW_BEAM else 0.5
        usual = [share * _CHANCE_AFTER[min(matched + step, _LONGEST_MATCH)] for step in range(len(best))]
        self._latest = (
            len(outputs[0]),
            [output + match[1] for output, match in zip(outputs, matches, strict=True)],
            usual,
        )
        chances, chance, trust = [], 1.0, self._right / self._expected
        for of_step in usual:
            chance *= min(_BEST_CHANCE, of_step * trust)
            chances.append(chance)
        return Guesses([list(map(ord, guessed)) for _, guessed in matches], chances)

    def _match(self, output: str, most: int) -> tuple[int, str]:
        """The length of the longest match of the output's end, and what follows it."""
        prefix, text = self._start + output, self._known + output if self._may_repeat else self._known
        for length in _USUAL_CHANCES:
            if length <= len(prefix) and (place := text.find(prefix[-length:], 0, -1)) >= 0:
                return length, text[place + length : place + length + most].split(_BREAK)[0]
        return 0, ""

    def _learn(self, outputs: list[str]) -> None:
        """Guesses are checked whether or not they got rows, so a request that has backed off can start again."""
        before, guessed, usual = self._latest
        self._misses += 1
        for length, chance in enumerate(usual[: len(outputs[0]) - before], before + 1):
            self._expected += chance
            if not all(any(one.startswith(output[:length]) for one in guessed) for output in outputs):
                break
            self._right, self._misses = self._right + 1, 0


def _as_text(tokens: Iterable[int]) -> str:
    return "".join([chr(token % _CODE_POINTS) for token in tokens])
