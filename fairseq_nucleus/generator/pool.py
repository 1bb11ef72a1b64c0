"""The live prefixes. They are kept on the host, where shapes may follow the data at no cost."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..decoders import DecoderState
from ..rows import Rows


class Extensions(NamedTuple):
    """Candidates on the host: [S, K] in rank order, or [N] once picked."""

    scores: np.ndarray
    parents: np.ndarray
    tokens: np.ndarray
    token_scores: np.ndarray
    model_lprobs: np.ndarray

    def pick(self, chosen: np.ndarray) -> Extensions:
        return Extensions(*(column[chosen] for column in self))


class Prefixes(NamedTuple):
    """N sequences of one length T."""

    tokens: np.ndarray  # [N, 1 + P + T], from the batch's context
    token_scores: np.ndarray  # [N, T]
    scores: np.ndarray  # [N]
    model_scores: np.ndarray  # [N] before rescaling and penalties
    max_ranks: np.ndarray  # [N] from 1

    @classmethod
    def starting_with(cls, context: np.ndarray) -> Prefixes:
        count = len(context)
        token_scores = np.zeros((count, 0), np.float32)
        return cls(context, token_scores, np.zeros(count, np.float32), np.zeros(count), np.ones(count, int))

    def pick(self, chosen: slice | np.ndarray) -> Prefixes:
        return Prefixes(*(column[chosen] for column in self))

    def extend(self, by: Extensions, ranks: np.ndarray | int) -> Prefixes:
        return Prefixes(
            np.column_stack([self.tokens[by.parents], by.tokens]),
            np.column_stack([self.token_scores[by.parents], by.token_scores]),
            by.scores,
            self.model_scores[by.parents] + by.model_lprobs,
            np.maximum(self.max_ranks[by.parents], ranks),
        )


@dataclass
class Pool:
    """Sentences that advance together. The decoder's state follows only once they fit the row budget."""

    rows: Rows
    prefixes: Prefixes
    state: DecoderState  # of the previous step's rows
    parents: np.ndarray  # [R] among those
    shares_state: bool = False

    def halves(self) -> list[Pool]:
        count = len(self.rows.sentences)
        parts = (self.rows.part(0, count // 2), self.rows.part(count // 2, count))
        return [Pool(rows, self.prefixes.pick(span), self.state, self.parents[span], True) for rows, span in parts]
