"""The best tokens of each row, without sorting the vocabulary."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from .. import devices

_BLOCK = 64


class Shortlist(NamedTuple):
    """Best first, then by token id. An unlisted token scores no more than the last one listed."""

    lprobs: Tensor  # [R, k]
    tokens: Tensor  # [R, k]


def top_tokens(lprobs: Tensor, k: int) -> Shortlist:
    rows, vocab = lprobs.shape
    k = min(k, vocab)
    if devices.is_host(lprobs.device) and 4 * k * _BLOCK <= vocab:
        # On the CPU a maximum is vectorized and topk is not. The best k tokens lie in the best k blocks.
        whole = vocab - vocab % _BLOCK
        blocks = lprobs[:, :whole].unflatten(1, (-1, _BLOCK)).amax(2).topk(k, sorted=False).indices
        within = (blocks[:, :, None] * _BLOCK + torch.arange(_BLOCK)).flatten(1)
        pool = torch.cat([within, torch.arange(whole, vocab).expand(rows, -1)], dim=1)
        tokens = pool.gather(1, lprobs.gather(1, pool).topk(k, sorted=False).indices)
    else:
        tokens = lprobs.topk(k, sorted=False).indices
    tokens = tokens.sort().values
    return _by_value(lprobs.gather(1, tokens), tokens)


def in_order(lprobs: Tensor, tokens: Tensor) -> Shortlist:
    """From the same in any order."""
    tokens, order = tokens.sort()
    return _by_value(lprobs.gather(1, order), tokens)


def _by_value(lprobs: Tensor, tokens: Tensor) -> Shortlist:
    values, order = lprobs.sort(descending=True, stable=True)
    return Shortlist(values, tokens.gather(1, order))
