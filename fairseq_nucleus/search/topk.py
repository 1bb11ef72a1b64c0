"""The best tokens of each row, without sorting the vocabulary."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from ..native import kernels

_MOST_INSERTED = 512  # The kernel keeps its list in order, which is slow for a long one.


class Shortlist(NamedTuple):
    """Best first, then by token id. An unlisted token scores no more than the last one listed."""

    lprobs: Tensor  # [R, k]
    tokens: Tensor  # [R, k]


def top_tokens(lprobs: Tensor, k: int) -> Shortlist:
    k = min(k, lprobs.shape[1])
    if k <= _MOST_INSERTED and kernels.serve(lprobs):
        return Shortlist(*kernels.top_k(lprobs, k))
    tokens = lprobs.topk(k, sorted=False).indices.sort().values
    return _by_value(lprobs.gather(1, tokens), tokens)


def in_order(lprobs: Tensor, tokens: Tensor) -> Shortlist:
    """From the same in any order."""
    tokens, order = tokens.sort()
    return _by_value(lprobs.gather(1, order), tokens)


def _by_value(lprobs: Tensor, tokens: Tensor) -> Shortlist:
    values, order = lprobs.sort(descending=True, stable=True)
    return Shortlist(values, tokens.gather(1, order))
