"""The KV cache of self-attention. A prefix is the list of its tokens' slots, so a shared past is stored once."""

from __future__ import annotations

import math
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from .. import devices
from ..backports import zip
from ..rows import ranges
from .attention import Attend, AttentionPlan, Grid, padded
from .native import kernels
from .transformer import Transformer

PADDING_SLOT = 0  # It holds zeros, and is read but masked.
SCRATCH_SLOT = 1  # The rows that only fill a bucket write here.
_STEPS_OF_ROOM = 8
_LEAST_DEVICE_BYTES = 32 << 20  # Growing moves the tables, which costs an accelerator its graphs.
_LEAST_LINES, _LEAST_LINE_WIDTH = 4, 8
_SMALL_COPY_BYTES = 8 << 20  # A layer's copy below this takes less time than the operators that would shorten it.


class KVCache:
    """Each token has one slot in every layer's table. The tables stay in place until they are full."""

    def __init__(self, model: Transformer) -> None:
        self._model, layer = model, model.layers[0]
        self._is_native, size = kernels.serve(model.like), layer.head_size
        if self._is_native:
            size = -(-size // kernels.lanes()) * kernels.lanes()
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
                least = (
                    0 if devices.is_host(self._model.like.device) else _LEAST_DEVICE_BYTES // self._model.token_bytes
                )
                self._grow(max(least, len(in_use) * 3 // 2, int(in_use.sum()) + count + _STEPS_OF_ROOM * rows))
        taken, self._free = self._free[:count], self._free[count:]
        return taken

    def copy_from(self, other: KVCache, slots: np.ndarray) -> np.ndarray:
        """New slots here, which hold what `slots` hold in the other cache."""
        copies = self.allocate(len(slots), 1)
        there, here = devices.Uploads(self._model.like.device).send((slots.astype(np.int64), copies))
        for table, theirs in zip(self.tables, other.tables, strict=True):
            table.index_copy_(0, here, theirs.index_select(0, there))
        return copies

    def _grow(self, capacity: int) -> None:
        before = len(self.tables[0])
        for layer, table in enumerate(self.tables):
            self.tables[layer] = devices.large_empty(table, capacity, *table.shape[1:])
            self.tables[layer][:before] = table
        self._free = np.concatenate([self._free, np.arange(before, capacity)])

    def plan(
        self, slots: np.ndarray, lengths: np.ndarray, counts: np.ndarray, tokens_each: np.ndarray, size: int
    ) -> tuple[AttentionPlan, ...]:
        """For R rows whose last `counts` [R] of `lengths` [R] tokens are new, as part of `size` tokens in all.

        `slots` [R, T] is padded on the right. The next `tokens_each[i]` new tokens belong to request i.
        There is one plan for each of the model's windows.
        """
        model, width, columns = self._model, int(counts.max()), None
        if width == 1 and self._is_native:
            return tuple(self._plan_in_place(slots, lengths, window) for window in model.windows)
        positions = slots.shape[1]
        if width == 1:
            firsts = padded(lengths - 1, size)
            grid, slots, columns = self._line_for_each_request(slots, tokens_each, size) or (
                Grid(size, 1, None, None),
                padded(slots, size),
                None,
            )
        else:
            grid, firsts = Grid.of(np.arange(len(slots)), counts, (len(slots), width)), lengths - counts
        slots, head_size, cap = np.ascontiguousarray(slots), model.layers[0].head_size, model.layout.decoder.score_cap
        is_plain = width > 1 and not firsts.any() and model.layout.decoder.position_bias is None

        def gathered(window: int | None) -> GatheredPast:
            if is_plain and width <= (window or width):
                return GatheredPast(grid, slots[:, :width].copy(), head_size, cap, None, None, None)
            by_offset = model.bias_by_offset(positions, window)
            # The query at position p adds the T values that start at offset -p.
            starts = np.maximum(by_offset.shape[1] // 2 - firsts[:, None] - np.arange(width), 0)
            return GatheredPast(grid, slots, head_size, cap, by_offset, starts, columns)

        return tuple(map(gathered, model.windows))

    def _line_for_each_request(
        self, slots: np.ndarray, widths: np.ndarray, size: int
    ) -> tuple[Grid, np.ndarray, np.ndarray] | None:
        """A line has each slot of a request once, however many of its `widths[i]` rows share it.

        Returns None unless that halves a large copy. Otherwise, returns the grid, each line's slots, and the column of
        that line for each of `slots`.
        """
        model, device = self._model, self._model.like.device
        if widths.max() == 1 or size * slots.shape[1] * model.token_bytes < _SMALL_COPY_BYTES * len(model.layers):
            return None
        # Of the cells that have the same slot, the last one to write here stands for all.
        flat, cell_of = padded(slots, size).ravel().astype(np.int64), np.empty(len(self.tables[0]), int)
        cells = np.flatnonzero(slots != PADDING_SLOT)
        cell_of[flat[cells]] = cells
        listed = cells[cell_of[flat[cells]] == cells]
        distinct, counts = flat[listed], np.diff(listed.searchsorted(widths.cumsum() * slots.shape[1]), prepend=0)
        lines = devices.bucket(len(widths), device, _LEAST_LINES)
        width = devices.bucket(int(widths.max()), device, _LEAST_LINE_WIDTH)
        length = devices.bucket(int(counts.max()) + 1, device)  # The last column is for the padding.
        # For each column of a line, attention reads a key, a value, and a mask for each row.
        slot_values, mask_values = self.tables[0][0].numel(), width * len(model.bias_by_offset(slots.shape[1]))
        if 2 * lines * length * (slot_values + mask_values) > size * slots.shape[1] * slot_values:
            return None
        column_of, line_slots = np.empty(len(cell_of), np.int64), np.full((lines, length), PADDING_SLOT, np.int32)
        column_of[distinct], column_of[PADDING_SLOT] = ranges(0 * counts, counts), length - 1
        line_slots[np.arange(len(counts)).repeat(counts), column_of[distinct]] = distinct
        grid = Grid.of(np.arange(len(widths)), widths, (lines, width), size)
        return grid, line_slots, column_of.take(flat).reshape(size, -1)

    def _plan_in_place(self, slots: np.ndarray, lengths: np.ndarray, window: int | None) -> PastInPlace:
        model, like = self._model, self.tables[0].permute(1, 2, 0, 3)[:, None]
        cap = model.layout.decoder.score_cap
        bias = None if model.layout.decoder.position_bias is None else model.bias_by_offset(slots.shape[1])
        attention = kernels.Attention(like, model.layers[0].heads, lengths, None, slots, bias, window, cap)
        return PastInPlace(attention, model.layers[0].head_size)


class GatheredPast(NamedTuple):
    """Each line's keys and values are copied side by side. A line has one row, or all the rows of a request."""

    grid: Grid
    slots: Any  # [lines, keys]
    head_size: int
    score_cap: float | None
    bias_by_offset: Tensor | None  # Without it, the rows start at position 0.
    bias_starts: Any  # [R, new tokens] columns of that table
    columns: Any  # [R, T] Where each row's tokens are in its line, if rows share lines.

    def kernel(self) -> Attend:
        (lines, length), flat, mask = self.slots.shape, self.slots.view(-1), self._mask()

        def attend(queries: Tensor, table: Tensor) -> Tensor:
            past = table.index_select(0, flat).view(lines, length, *table.shape[1:]).narrow(4, 0, self.head_size)
            keys, values = past.permute(2, 0, 3, 1, 4).unbind()
            return self.grid.attend(queries, keys, values, mask, causal=mask is None, cap=self.score_cap)

        return attend

    def _mask(self) -> Tensor | None:
        """[lines, heads or 1, queries, keys]"""
        if self.bias_by_offset is None:
            return None
        positions = (self.slots if self.columns is None else self.columns).shape[1]
        bias = self.bias_by_offset.unfold(1, positions, 1).transpose(0, 1)[self.bias_starts]
        if self.columns is not None:  # A row does not see the other rows' tokens.
            bias = bias[:, 0]
            hidden = bias.new_full((*bias.shape[:2], self.slots.shape[1]), -math.inf)
            bias = self.grid.spread(hidden.scatter_(2, self.columns[:, None].expand_as(bias), bias))
        return bias.contiguous().transpose(1, 2)


class PastInPlace(NamedTuple):
    attention: kernels.Attention
    head_size: int  # The tables' may be larger, to fill whole vectors.

    def kernel(self) -> Attend:
        return self.attention if self.head_size == self.attention.size else self._attend_padded

    def _attend_padded(self, queries: Tensor, table: Tensor) -> Tensor:
        (count, heads, head_size), size = queries.shape, self.attention.size
        mixed = self.attention(F.pad(queries, (0, size - head_size)), table)
        return mixed.view(count, heads, size)[..., :head_size].reshape(count, -1)
