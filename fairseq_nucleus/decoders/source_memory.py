"""The encoder's keys and values: one copy for each sentence, in a lane that the next sentence takes over."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .. import devices
from ..rows import Rows
from .attention import VECTOR_SIZE, Attend, Sparse, dense, has_sparse, runs
from .cache import filled

_HEADROOM = 1.125


@dataclass
class SourceMemory:
    tables: dict[int, Tensor]  # for each layer that attends to the source, [2, lanes, heads, tokens, head size]
    lanes: np.ndarray  # [B] each sentence's
    lengths: np.ndarray  # [B]

    def __post_init__(self) -> None:
        _, count, _, room, _ = self._first.shape
        lengths = np.ones(count, int)
        lengths[self.lanes] = self.lengths
        mask = np.where(np.arange(room) < lengths[:, None], 0, -math.inf).astype(np.float32)
        self._mask = devices.to_device(mask, self._first.device).to(self._first.dtype)[:, None, None]

    @property
    def _first(self) -> Tensor:
        return next(iter(self.tables.values()))

    def join(self, places: np.ndarray, other: SourceMemory) -> SourceMemory:
        """Our sentences at `places`, then its own. Both are used up."""
        lanes, lengths = self.lanes[places], np.concatenate([self.lengths[places], other.lengths])
        (_, count, heads, room, size), device = self._first.shape, self._first.device
        longest, shared = int(lengths.max()), min(room, int(lengths.max()))
        needed = [devices.bucket(math.ceil(n * _HEADROOM), device) for n in (len(lengths), longest)]
        if len(lengths) > count or longest > room or count * room > 2 * needed[0] * needed[1]:
            kept = devices.to_device(lanes, device)
            for layer, table in self.tables.items():
                self.tables[layer] = devices.large_zeros(table, 2, needed[0], heads, needed[1], size)
                self.tables[layer][:, : len(lanes), :, :shared] = table[:, :, :, :shared].index_select(1, kept)
            lanes, count = np.arange(len(lanes)), needed[0]
        free = np.setdiff1d(np.arange(count), lanes)[: len(other.lanes)]
        there, width = devices.to_device(free, device), int(other.lengths.max())
        for layer, table in self.tables.items():
            table[:, :, :, :width].index_copy_(1, there, other.tables.pop(layer)[:, : len(free), :, :width])
        return SourceMemory(self.tables, np.concatenate([lanes, free]), lengths)

    def attention(self, rows: Rows, size: int) -> Callable[[], Attend]:
        """Stage what the device needs for `size` rows. The result is called once all is staged."""
        fills_vectors = self._first.shape[4] % VECTOR_SIZE == 0
        if has_sparse(self._first) and fills_vectors and len(rows.sentences) > 1:
            return lambda: self._sparse(rows)
        # A sentence's queries lie side by side in a grid, which has a line for each lane.
        lanes, width = self.lanes[rows.sentences], devices.bucket(rows.max_width, rows.device, least=8)
        span = slice(
            int(lanes.min()) if devices.is_host(rows.device) else 0, devices.bucket(lanes.max() + 1, rows.device)
        )
        chosen = None
        if devices.is_host(rows.device) and 3 * len(lanes) < span.stop - span.start:  # copying the few is cheaper
            chosen, lanes, span = torch.from_numpy(lanes), np.arange(len(lanes)), slice(0, len(lanes))
        count = span.stop - span.start
        cells = np.repeat(lanes - span.start, rows.widths) * width + rows.ranks
        grid = np.zeros(count * width, int)
        grid[cells] = np.arange(rows.count)
        cells, longest = filled(cells, size), devices.bucket(int(self.lengths[rows.sentences].max()), rows.device)
        is_grid = devices.is_host(rows.device) and np.array_equal(cells, np.arange(len(grid)))
        rows.stage(grid, cells)
        lines = span if chosen is None else chosen

        def prepare() -> Attend:
            to_grid, to_rows, mask = rows.tensor(grid), rows.tensor(cells), self._mask[lines, :, :, :longest]

            def attend(queries: Tensor, table: Tensor) -> Tensor:
                queries = queries if is_grid else queries.index_select(0, to_grid)
                keys, values = table[:, lines, :, :longest].unbind()
                mixed = dense(queries.view(count, width, *queries.shape[1:]).transpose(1, 2), keys, values, mask)
                mixed = mixed.transpose(1, 2).reshape(len(grid), -1)
                return mixed if is_grid else mixed.index_select(0, to_rows)

            return attend

        return prepare

    def _sparse(self, rows: Rows) -> Attend:
        _, count, heads, room, size = self._first.shape
        # Heads go outermost, so that a sentence's rows find their shared keys in the CPU's cache.
        starts = (self.lanes[rows.owners] * heads + np.arange(heads)[:, None]).ravel() * room
        lengths = np.tile(self.lengths[rows.owners], heads)
        sparse = Sparse(runs(starts, lengths), lengths, count * heads * room)

        def attend(queries: Tensor, table: Tensor) -> Tensor:
            mixed = sparse(queries.transpose(0, 1).reshape(-1, size), *table.view(2, -1, size))
            return mixed.view(heads, -1, size).transpose(0, 1).flatten(1)

        return attend
