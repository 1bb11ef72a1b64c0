"""The KV cache of self-attention. A prefix is the list of its tokens' slots, so a shared past is stored once."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import devices
from ..rows import ranges
from .attention import Attend, AttentionPlan, Grid, key_head_of, padded
from .kernels import sparse
from .transformer import Transformer

PADDING_SLOT = 0  # It holds zeros, and is read but masked.
SCRATCH_SLOT = 1  # The rows that only fill a bucket write here.
_STEPS_OF_ROOM = 8
_FEW_SLOTS = 96  # Up to this many, gathering them takes fewer calls than the sparse kernel.


class KVCache:
    """Each token has one slot in every layer's table. The tables stay in place until they are full."""

    def __init__(self, model: Transformer) -> None:
        self._model, layer = model, model.layers[0]
        self._is_sparse, size = sparse.serves(model.like), layer.head_size
        if self._is_sparse:
            size = -(-size // sparse.VECTOR_SIZE) * sparse.VECTOR_SIZE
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
        if width == 1 and self._is_sparse and slots.size > _FEW_SLOTS:
            return self._plan_sparse(slots, lengths)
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

    def _plan_sparse(self, slots: np.ndarray, lengths: np.ndarray) -> SparsePast:
        (capacity, _, key_heads, _), layer = self.tables[0].shape, self._model.layers[0]
        index = slots[:, None] * np.int32(2 * key_heads) + key_head_of(layer.heads, key_heads)[:, None]
        if lengths.min() < slots.shape[1]:
            index = index[np.broadcast_to((np.arange(slots.shape[1]) < lengths[:, None])[:, None], index.shape)]
        lengths, bias = lengths.repeat(layer.heads), None
        if self._model.layout.decoder.position_bias is not None:
            by_offset = self._model.bias_by_offset(slots.shape[1])
            zeros = np.tile(np.arange(layer.heads), len(slots)) * by_offset.shape[1] + by_offset.shape[1] // 2
            bias = by_offset.view(-1).index_select(0, torch.from_numpy(ranges(zeros + 1 - lengths, lengths)))
        return SparsePast(sparse.SparseAttention(index.ravel(), lengths, (2 * capacity - 1) * key_heads, bias))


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


class SparsePast(NamedTuple):
    attention: sparse.SparseAttention

    def kernel(self) -> Attend:
        def attend(queries: Tensor, table: Tensor) -> Tensor:
            (count, _, head_size), (_, _, key_heads, size) = queries.shape, table.shape
            flat = table.view(-1, size)  # A slot's values follow its keys.
            queries = queries if head_size == size else F.pad(queries, (0, size - head_size))
            mixed = self.attention(queries.reshape(-1, size), flat[:-key_heads], flat[key_heads:])
            return mixed[:, :head_size].reshape(count, -1)

        return attend
