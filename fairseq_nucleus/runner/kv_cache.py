"""The KV cache of self-attention. A prefix is the list of its tokens' slots, so a shared past is stored once."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from .. import devices
from ..native import kernels
from .attention import Attend, AttentionPlan, Grid, padded
from .transformer import Transformer

PADDING_SLOT = 0  # It holds zeros, and is read but masked.
SCRATCH_SLOT = 1  # The rows that only fill a bucket write here.
_STEPS_OF_ROOM = 8


class KVCache:
    """Each token has one slot in every layer's table. The tables stay in place until they are full."""

    def __init__(self, model: Transformer) -> None:
        self._model, layer = model, model.layers[0]
        self._is_native, size = kernels.serve(model.like), layer.head_size
        if self._is_native:
            size = -(-size // kernels.HEAD_MULTIPLE) * kernels.HEAD_MULTIPLE
        # [slots, keys and values, key heads, size]
        self.tables = [model.like.new_zeros(SCRATCH_SLOT + 1, 2, layer.key_heads, size) for _ in model.layers]
        self.holders: weakref.WeakSet[Any] = weakref.WeakSet()  # A slot is in use while one has it in its `slots`.
        self._free = np.zeros(0, int)

    def allocate(self, count: int, rows: int) -> np.ndarray:
        """Slots for the `count` new tokens of `rows` rows. The host knows which are free, so no step waits."""
        if len(self._free) < count:
            in_use = np.arange(len(self.tables[0])) <= SCRATCH_SLOT
            for holder in self.holders:
                in_use[holder.slots] = True
            self._free = np.flatnonzero(~in_use)
            if len(self._free) < count + rows:
                self._grow(max(len(in_use) * 3 // 2, int(in_use.sum()) + count + _STEPS_OF_ROOM * rows))
        taken, self._free = self._free[:count], self._free[count:]
        return taken

    def _grow(self, capacity: int) -> None:
        before = len(self.tables[0])
        for layer, table in enumerate(self.tables):
            self.tables[layer] = devices.large_empty(table, capacity, *table.shape[1:])
            self.tables[layer][:before] = table
        self._free = np.concatenate([self._free, np.arange(before, capacity)])

    def plan(self, slots: np.ndarray, lengths: np.ndarray, counts: np.ndarray, size: int) -> AttentionPlan:
        """For R rows whose last `counts` [R] of `lengths` [R] tokens are new, as part of `size` tokens in all.

        `slots` [R, T] is padded on the right.
        """
        width, head_size = int(counts.max()), self._model.layers[0].head_size
        if width == 1 and self._is_native:
            return self._plan_in_place(slots, lengths)
        if width == 1:
            grid, slots, firsts = Grid(size, 1, None, None), padded(slots, size), padded(lengths - 1, size)
        else:
            grid, firsts = Grid.of(np.arange(len(slots)), counts, (len(slots), width)), lengths - counts
            if not firsts.any() and self._model.layout.decoder.position_bias is None:
                return GatheredPast(grid, slots[:, :width].copy(), head_size, None, None)
        by_offset = self._model.bias_by_offset(slots.shape[1])
        # The query at position p adds the T values that start at offset -p.
        starts = np.maximum(by_offset.shape[1] // 2 - firsts[:, None] - np.arange(width), 0)
        return GatheredPast(grid, np.ascontiguousarray(slots), head_size, by_offset, starts)

    def _plan_in_place(self, slots: np.ndarray, lengths: np.ndarray) -> PastInPlace:
        model, like = self._model, self.tables[0].permute(1, 2, 0, 3)[:, None]
        bias = None if model.layout.decoder.position_bias is None else model.bias_by_offset(slots.shape[1])
        return PastInPlace(kernels.Attention(like, model.layers[0].heads, lengths, slots=slots, bias=bias))


class GatheredPast(NamedTuple):
    """Each row's keys and values are copied side by side. Without a bias table, the rows start at position 0."""

    grid: Grid
    slots: Any  # [R, T]
    head_size: int
    bias_by_offset: Tensor | None
    bias_starts: Any  # [R, new tokens] columns of that table

    def kernel(self) -> Attend:
        (rows, length), flat, mask = self.slots.shape, self.slots.view(-1), None
        if self.bias_by_offset is not None:
            windows = self.bias_by_offset.unfold(1, length, 1).transpose(0, 1)
            mask = windows[self.bias_starts].contiguous().transpose(1, 2)

        def attend(queries: Tensor, table: Tensor) -> Tensor:
            past = table.index_select(0, flat).view(rows, length, *table.shape[1:]).narrow(4, 0, self.head_size)
            keys, values = past.permute(2, 0, 3, 1, 4).unbind()
            return self.grid.attend(queries, keys, values, mask, causal=mask is None)

        return attend


class PastInPlace(NamedTuple):
    attention: kernels.Attention

    def kernel(self) -> Attend:
        def attend(queries: Tensor, table: Tensor) -> Tensor:
            (count, heads, head_size), size = queries.shape, table.shape[3]
            if head_size == size:
                return self.attention(queries, table)
            mixed = self.attention(F.pad(queries, (0, size - head_size)), table)
            return mixed.view(count, heads, size)[..., :head_size].reshape(count, -1)

        return attend
