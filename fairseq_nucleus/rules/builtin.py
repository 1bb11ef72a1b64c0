"""fairseq's rules: the lengths, forced tokens and n-gram blocking for all rows at once, and a caller's function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from ..conventions import PAD
from ..prefix import Prefix
from ..rows import is_any
from .protocol import Allow, Ban, End, Force

NO_TOKEN = -1  # It fills up the shorter rows of a matrix of tokens.


class Weaken:
    """transformers' repetition penalty: it acts on the logits in greedy search and sampling, and rescales nothing."""


class RowsAnswer(NamedTuple):
    """A rule's answer for many rows: it bans, forces, ends with, biases or weakens `tokens[i]` in `rows[i]`."""

    kind: type  # `Ban`, `Force`, `End`, `Bias` or `Weaken`
    rows: np.ndarray
    tokens: np.ndarray
    reason: str = ""  # for `explain`
    amounts: np.ndarray | float = 0  # the nats of each bias, or the factor by which it weakens


def length_limits(
    owners: np.ndarray,
    lengths: np.ndarray,
    least: np.ndarray,
    limit: np.ndarray,
    free_end: np.ndarray,
    ends: tuple[int, ...],
) -> list[RowsAnswer]:
    """An output has from `least` to `limit` tokens before its end. Where the two conflict, the limit wins.

    Those arrays have a value for each request, and `owners` has the request of each row.
    """
    answers = []
    for kind, applies, tokens in (
        (Force, lengths >= limit, ends[:1]),
        (End, lengths >= free_end, ends[:1]),
        (Ban, lengths < least, ends),
    ):
        if len(rows := applies[owners].nonzero()[0]):
            reason = "--match-source-len" if kind is not Force and np.isfinite(free_end[0]) else "a length limit"
            answers.append(RowsAnswer(kind, rows.repeat(len(tokens)), np.tile(tokens, len(rows)), reason))
    return answers


def forced_tokens(tokens: np.ndarray) -> RowsAnswer:
    """One for each row. As in fairseq, a pad leaves its row free."""
    rows = np.flatnonzero(tokens != PAD)
    return RowsAnswer(Force, rows, tokens[rows], "a forced token")


def repeated_ngrams(tokens: np.ndarray, size: int, ends: tuple[int, ...]) -> RowsAnswer:
    """Bans what would repeat an n-gram of `tokens` [R, T], whose rows end in the last column. An end stays allowed."""
    # An n-gram that ends at a column would repeat if the tokens before that column are the newest ones.
    last = tokens[:, size - 1 :]
    rows, columns = np.nonzero(last != NO_TOKEN if size == 1 else tokens[:, size - 2 : -1] == tokens[:, -1:])
    for back in range(2, min(size, tokens.shape[1])):
        matches = tokens[rows, columns + size - 1 - back] == tokens[rows, -back]
        rows, columns = rows[matches], columns[matches]
    banned = last[rows, columns]
    is_word = ~is_any(banned, ends)
    return RowsAnswer(Ban, rows[is_word], banned[is_word], "n-gram blocking")


class AllowedByFunction(NamedTuple):
    """fairseq's `prefix_allowed_tokens_fn`, which takes a sentence's id and the tokens so far, as a tensor."""

    function: Callable[[int, torch.Tensor], Any]
    id: int

    @property
    def reason(self) -> str:
        return "prefix_allowed_tokens_fn"

    def __call__(self, prefix: Prefix) -> Allow:
        return Allow(torch.as_tensor(self.function(self.id, torch.tensor(prefix.tokens))).flatten().tolist())


def name_of(rule: Any) -> str:
    return getattr(rule, "__name__", type(rule).__name__)
