"""The live prefixes. They are kept on the host, where shapes may follow the data at no cost."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..backports import zip
from ..rows import Rows
from .batch import stacked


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
    """N sequences that end in one column. The shorter ones are padded between the start symbol and the rest."""

    tokens: np.ndarray  # [N, 1 + P + T], from the batch's context
    last: np.ndarray  # [N] the token that the decoder reads next
    token_scores: np.ndarray  # [N, T]
    scores: np.ndarray  # [N]
    model_scores: np.ndarray  # [N] before rescaling and penalties
    max_ranks: np.ndarray  # [N] from 1

    @classmethod
    def starting_with(cls, context: np.ndarray) -> Prefixes:
        count = len(context)
        token_scores, scores = np.zeros((count, 0), np.float32), np.zeros(count, np.float32)
        return cls(context, context[:, -1].copy(), token_scores, scores, np.zeros(count), np.ones(count, int))

    def pick(self, chosen: slice | np.ndarray) -> Prefixes:
        return Prefixes(*(column[chosen] for column in self))

    def extend(self, by: Extensions, ranks: np.ndarray | int) -> Prefixes:
        return Prefixes(
            tokens=np.column_stack([self.tokens[by.parents], by.tokens]),
            last=by.tokens,
            token_scores=np.column_stack([self.token_scores[by.parents], by.token_scores]),
            scores=by.scores,
            model_scores=self.model_scores[by.parents] + by.model_lprobs,
            max_ranks=np.maximum(self.max_ranks[by.parents], ranks),
        )

    def join(self, width: int, other: Prefixes) -> Prefixes:
        """Ours, of which none has more than `width` tokens after the start symbol, then the others."""
        tokens = np.column_stack([self.tokens[:, 0], self.tokens[:, -width:]])
        ours = self._replace(tokens=tokens, token_scores=self.token_scores[:, -width:])
        kept = [int(name == "tokens") for name in self._fields]
        return Prefixes(*(stacked([a, b], True, at) for a, b, at in zip(ours, other, kept, strict=True)))


class Distinct(NamedTuple):
    """The rows that the decoder reads for a pool's R prefixes."""

    rows: Rows
    firsts: np.ndarray | slice  # which prefixes those are
    of_prefix: np.ndarray  # [R] each one's row among them


@dataclass
class Pool:
    """Sentences that advance together. The decoder's state follows only once they fit the row budget."""

    rows: Rows
    prefixes: Prefixes
    state: Any  # the decoder's, of the previous step's rows
    parents: np.ndarray  # [R] among those
    has_twins: bool = False  # samples may be equal so far, and then share a decoder row
    shares_state: bool = False
    history: Tensor | None = None  # an accelerator's copy of their tokens, if the rules read them

    def halves(self) -> list[Pool]:
        count = len(self.rows.sentences)
        parts = (self.rows.part(0, count // 2), self.rows.part(count // 2, count))
        return [
            Pool(rows, self.prefixes.pick(span), self.state, self.parents[span], self.has_twins, shares_state=True)
            for rows, span in parts
        ]

    @cached_property
    def distinct(self) -> Distinct:
        rows, last = self.rows, self.prefixes.last
        if not self.has_twins:
            return Distinct(rows, slice(None), np.arange(rows.count))
        # A sentence's parents are adjacent, so its rows stay so in this order.
        _, firsts, of_prefix = np.unique(self.parents * (last.max() + 1) + last, return_index=True, return_inverse=True)
        widths = np.bincount(np.repeat(np.arange(len(rows.widths)), rows.widths)[firsts])
        return Distinct(Rows(rows.sentences, widths, rows.device), firsts, of_prefix)

    def selected_state(self) -> Any:
        rows, firsts, _ = self.distinct
        return self.state.select(torch.from_numpy(self.parents[firsts]), rows, keep_original=self.shares_state)

    def stage_tokens(self) -> None:
        self.rows.stage(*([self.prefixes.tokens] if self.history is None else [self.parents, self.prefixes.last]))

    def tokens_on_device(self) -> Tensor:
        rows = self.rows
        if self.history is None:
            return rows.tensor(self.prefixes.tokens)
        return torch.cat([self.history[rows.tensor(self.parents)], rows.tensor(self.prefixes.last)[:, None]], 1)
