"""One unfinished output, as rules and searches see it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

Items = TypeVar("Items", str, tuple)


class Prefix:
    """Its `tokens` are the start symbol, any prompt, and the `length` tokens of the output so far."""

    __slots__ = ("length", "max_rank", "model_score", "row", "score", "state", "token_scores", "tokens")

    def __init__(
        self,
        tokens: tuple[int, ...],
        token_scores: tuple[float, ...] = (),
        score: float = 0.0,
        model_score: float = 0.0,
        max_rank: int = 1,
        row: int = 0,
        state: Any = None,
    ) -> None:
        self.tokens = tokens
        self.length = len(token_scores)
        self.token_scores = token_scores
        self.score = score  # as the search adds up
        self.model_score = model_score  # before rescaling and penalties
        self.max_rank = max_rank  # the worst that it has held in the beam, from 1
        self.row = row  # Of its request's rows in the last forward pass, the one that holds its past.
        self.state = state  # whatever the search keeps for it

    @property
    def output(self) -> tuple[int, ...]:
        return self.tokens[len(self.tokens) - self.length :]


def common_prefix(sequences: Sequence[Items]) -> Items:
    """Whatever the first and the last in sorted order begin with, all of them do."""
    first, last = min(sequences), max(sequences)
    return first[: next((i for i, item in enumerate(first) if item != last[i]), len(first))]
