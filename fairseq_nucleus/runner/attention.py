"""Dense attention for tokens that are packed without padding."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from .. import devices
from ..rows import ranges

# From scaled queries [N, heads, head size] and one layer's cache, to [N, heads * head size].
Attend = Callable[[Tensor, Tensor], Tensor]

_MOST_BATCHED = 32768  # CUDA's attention kernels fail above 65,535.
_MOST_CAPPED_SCORES = 1 << 26  # No fused kernel has a soft cap, so these are all in memory at once.


class AttentionPlan(Protocol):
    """Which cached keys each token of a forward pass attends to."""

    def kernel(self) -> Attend:
        """Do the work that all layers share, such as building a mask."""


class Grid(NamedTuple):
    """Where N packed tokens lie in a padded batch of [lines, width]. Without padding, both indices are None."""

    lines: int
    width: int
    to_grid: Any  # [lines * width] the token in each cell
    to_tokens: Any  # [N] the cell of each token

    @classmethod
    def of(cls, lines: np.ndarray, counts: np.ndarray, shape: tuple[int, int], size: int | None = None) -> Grid:
        """The next `counts[i]` tokens go to line `lines[i]`. With a `size`, filler tokens follow, up to that many."""
        cells = ranges(lines * shape[1], counts)
        if size is None and np.array_equal(cells, np.arange(shape[0] * shape[1])):
            return cls(*shape, None, None)
        # A padding cell repeats its line's first token, so that a NaN in another line cannot reach it.
        firsts = np.zeros(shape[0], int)
        firsts[lines] = counts.cumsum() - counts
        to_grid = firsts.repeat(shape[1])
        to_grid[cells] = np.arange(len(cells))
        return cls(*shape, to_grid, padded(cells, size or len(cells)))

    def spread(self, x: Tensor) -> Tensor:
        """[N, ...] to [lines, width, ...]."""
        cells = x if self.to_grid is None else x.index_select(0, self.to_grid)
        return cells.view(self.lines, self.width, *x.shape[1:])

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor | None,
        causal: bool = False,
        cap: float | None = None,
    ) -> Tensor:
        """[N, heads * size], from `queries` [N, heads, size] and each line's `keys` [lines, key heads, T, size]."""
        mixed = dense_attention(self.spread(queries).transpose(1, 2), keys, values, mask, causal, cap)
        mixed = mixed.transpose(1, 2).reshape(self.lines * self.width, -1)
        return mixed if self.to_tokens is None else mixed.index_select(0, self.to_tokens)


def dense_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, causal: bool = False, cap: float | None = None
) -> Tensor:
    """For scaled queries [B, heads, Q, size], and keys and values [B, key heads, T, size]. The `mask` is added."""
    (lines, heads, width, size), (_, key_heads, length, _) = queries.shape, keys.shape
    attention, most = devices.attention, _MOST_BATCHED
    if cap is not None:
        attention, most = partial(_capped_attention, cap), max(1, _MOST_CAPPED_SCORES // (heads * width * length))
    if lines > most:
        parts = (
            dense_attention(queries[s], keys[s], values[s], None if mask is None else mask[s], causal, cap)
            for s in (slice(start, start + most) for start in range(0, lines, most))
        )
        return torch.cat(list(parts))
    sharing = heads // key_heads
    if sharing == 1:
        return attention(queries, keys, values, mask, causal)
    if causal or width > size:  # For a prompt, copies of the keys take less room than copies of the mask would.
        keys, values = keys.repeat_interleave(sharing, 1), values.repeat_interleave(sharing, 1)
        return attention(queries, keys, values, mask, causal)
    # The heads that share a key head become more queries of that head, so no key is copied.
    if mask is not None and mask.shape[1:3] != (1, 1):
        groups = key_heads if mask.shape[1] == heads else 1
        mask = mask.expand(-1, groups * sharing, width, -1).reshape(len(mask), groups, sharing * width, -1)
    mixed = attention(queries.reshape(lines, key_heads, sharing * width, size), keys, values, mask)
    return mixed.reshape(queries.shape)


def _capped_attention(
    cap: float, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, causal: bool = False
) -> Tensor:
    scores = soft_capped(queries @ keys.mT, cap)
    if causal:
        mask = scores.new_full(scores.shape[2:], -torch.inf).triu(1)
    return (scores if mask is None else scores.add_(mask)).softmax(3).to(values.dtype) @ values


def soft_capped(x: Tensor, cap: float) -> Tensor:
    """cap * tanh(x / cap), in float32. It may overwrite `x`."""
    x = x.float().div_(cap).tanh_()
    return x * cap if x.requires_grad else x.mul_(cap)


def padded(array: np.ndarray, size: int, value: int = 0) -> np.ndarray:
    """With more rows, up to `size`."""
    if len(array) == size:
        return array
    return np.concatenate([array, np.full((size - len(array), *array.shape[1:]), value, array.dtype)])
