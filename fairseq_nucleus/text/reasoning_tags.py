"""Where a model's reasoning ends and its answer begins, in the tokens of a prompt and of an output."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

from ..backports import removeprefix, removesuffix
from ..conventions import MARK, Conventions

_ENDING = 8  # tokens of a prompt, which are enough for a tag and the space after it


class ReasoningReader:
    """A tag that the model has a token for counts only as that token, and not where it spells a user's text."""

    def __init__(self, model: Conventions) -> None:
        assert model.reasoning is not None
        self._side, self._tags = model.source, model.reasoning
        self._whole = {model.source.tokens_of(tag)[-1]: tag for tag in self._tags if tag.startswith(MARK)}
        self._piece = lru_cache(None)(lambda token: self._whole.get(token) or self._decoded([token]))

    def skipping(self, prompt: list[int]) -> list[int]:
        """The prompt with an empty reasoning, so that the answer comes next."""
        tags, ending = self._tags, self._ending(prompt)
        opens_answer = tags.answer_start and f"{tags.answer_start}\n"
        if ending.endswith(tags.end):
            return prompt + self._side.tokens_of(opens_answer)
        closing = f"\n\n{tags.end}\n" + (opens_answer or "\n")
        if not ending.endswith(tags.start):
            return prompt + self._side.tokens_of(tags.start + closing)
        return prompt[: len(prompt) - self._piece(prompt[-1]).isspace()] + self._side.tokens_of(closing)

    def before_answer(self, prompt: Sequence[int], output: Sequence[int]) -> list[int] | None:
        """The tokens that the `output` has before its answer. None if that has not begun."""
        tags, pieces = self._tags, list(map(self._piece, output))
        text = "".join(pieces)
        rest = tags.start + text if self._ending(prompt).endswith(tags.start) else text.lstrip()
        if rest.startswith(tags.start):
            rest = rest.partition(tags.end)[2].lstrip()
        if tags.start.startswith(rest) or tags.answer_start.startswith(rest):  # It is empty, or a tag's first letters.
            return None
        start = len(text) - len(removeprefix(rest, tags.answer_start).lstrip())
        if start == len(text):
            return None
        ends = [0, *accumulate(map(len, pieces))]
        count = bisect_right(ends, start) - 1
        shared = text[ends[count] : start].strip()  # One token may have both the end of a tag and the answer's start.
        return [*output[:count], *self._side.tokens_of(shared)]

    def text_of(self, reasoning: Sequence[int]) -> str:
        """Without its tags."""
        start, end, answer_start, _ = (removeprefix(tag, MARK) for tag in self._tags)
        text = removesuffix(self._decoded(reasoning).strip(), answer_start).rstrip()
        return removeprefix(removesuffix(text, end), start).strip()

    def _ending(self, prompt: Sequence[int]) -> str:
        return "".join(map(self._piece, prompt[-_ENDING:])).rstrip()

    def _decoded(self, tokens: Sequence[int]) -> str:
        return self._side.tokenizer.decode(self._side.dictionary.string(tokens))
