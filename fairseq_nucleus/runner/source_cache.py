"""The KV cache of cross-attention: one entry for each source, which all of its prefixes share."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from .. import devices
from ..rows import ranges
from .attention import Attend, AttentionPlan, Grid, key_head_of
from .encoder import Encoded
from .kernels import sparse
from .transformer import Transformer

_HEADROOM = 1.125
_SMALL_BYTES = 64 << 20  # A cache below this size is not worth shrinking.


@dataclass(eq=False)
class CachedSource:
    """Its entry is free again once nothing refers to this."""

    entry: int
    length: int


class SourceCache:
    """The tables stay in place until a source comes that does not fit."""

    def __init__(self, model: Transformer) -> None:
        self._model = model
        self._sources: weakref.WeakSet[CachedSource] = weakref.WeakSet()
        crosses = {i: cross for i, layer in enumerate(model.layers) if (cross := layer.layout.cross_attention)}
        # By layer: [keys and values, entries, key heads, tokens, head size]
        self.tables = {i: model.like.new_zeros(2, 0, a.key_heads, 0, a.head_size) for i, a in crosses.items()}
        self._heads = max((cross.heads for cross in crosses.values()), default=0)
        self._masks = model.like.new_zeros(0, 1, 1, 0)  # They hide what follows each entry's last token.

    def add(self, encoded: Encoded) -> list[CachedSource]:
        order, lengths, groups = encoded
        entries = self._free_entries(lengths)
        hidden = np.where(np.arange(self._masks.shape[3]) < lengths[:, None], 0, -math.inf).astype(np.float32)
        cells = entries[order].repeat(lengths[order]), ranges(np.zeros_like(order), lengths[order])
        new, masks, entry, position = devices.to_device_together([entries, hidden, *cells], self._masks.device)
        self._masks.index_copy_(0, new, masks.to(self._masks.dtype)[:, None, None])
        for table in self.tables.values():
            table.index_fill_(1, new, 0)  # A mask does not hide a NaN that an earlier source left.
        done = 0
        for states in groups:
            span, done = slice(done, done + len(states)), done + len(states)
            for i, table in self.tables.items():
                projected = self._model.layers[i].cross_key_value(states).unflatten(1, (2, table.shape[2], -1))
                table[:, entry[span], :, position[span]] = projected
        added = list(map(CachedSource, entries.tolist(), lengths.tolist()))
        self._sources.update(added)
        return added

    def _free_entries(self, lengths: np.ndarray) -> np.ndarray:
        kept, (capacity, _, _, room) = list(self._sources), self._masks.shape
        count, longest = len(kept) + len(lengths), max([int(lengths.max()), *(source.length for source in kept)])
        if count > capacity or longest > room:
            needed = [devices.bucket(math.ceil(size * _HEADROOM), self._masks.device) for size in (count, longest)]
            grown = [max(capacity, needed[0]), max(room, needed[1])]
            # Few long sources give way to many short ones, so one side may shrink as the other grows.
            is_small = math.prod(grown) * self._model.token_bytes <= _SMALL_BYTES
            self._resize(kept, *(grown if is_small else needed))
        return np.setdiff1d(np.arange(len(self._masks)), [source.entry for source in kept])[: len(lengths)]

    def _resize(self, kept: list[CachedSource], capacity: int, room: int) -> None:
        old = devices.to_device(np.array([source.entry for source in kept], int), self._masks.device)
        shared = min(room, self._masks.shape[3])
        for layer, table in self.tables.items():
            self.tables[layer] = devices.large_zeros(table, 2, capacity, table.shape[2], room, table.shape[4])
            self.tables[layer][:, : len(kept), :, :shared] = table[:, :, :, :shared].index_select(1, old)
        masks = self._masks.new_zeros(capacity, 1, 1, room)
        masks[: len(kept), ..., shared:] = -math.inf
        masks[: len(kept), ..., :shared] = self._masks[..., :shared].index_select(0, old)
        self._masks = masks
        for entry, source in enumerate(kept):
            source.entry = entry

    def plan(self, sources: list[CachedSource], counts: np.ndarray, size: int, is_step: bool) -> AttentionPlan:
        """The next `counts[i]` of `size` tokens attend to `sources[i]`. In a step, each row has one token."""
        entries, lengths = np.array([[source.entry, source.length] for source in sources]).T
        table, device = next(iter(self.tables.values())), self._masks.device
        if is_step and len(sources) > 1 and sparse.serves(table) and table.shape[4] % sparse.VECTOR_SIZE == 0:
            return self._plan_sparse(entries.repeat(counts), lengths.repeat(counts), table)
        longest, width = devices.bucket(int(lengths.max()), device), devices.bucket(int(counts.max()), device, least=8)
        if not devices.is_host(device):
            lines = devices.bucket(int(entries.max()) + 1, device)
            return DenseSources(Grid.of(entries, counts, (lines, width), size), slice(0, lines), longest, self._masks)
        first, stop = int(entries.min()), int(entries.max()) + 1
        if 3 * len(entries) < stop - first:  # Copying a few entries is cheaper than reading all that lie between.
            grid = Grid.of(np.arange(len(entries)), counts, (len(entries), width))
            return DenseSources(grid, entries, longest, self._masks)
        grid = Grid.of(entries - first, counts, (stop - first, width))
        return DenseSources(grid, slice(first, stop), longest, self._masks)

    def _plan_sparse(self, entries: np.ndarray, lengths: np.ndarray, table: Tensor) -> SparseSources:
        _, capacity, key_heads, room, _ = table.shape
        # Heads go outermost, so that a sentence's rows find their shared keys in the CPU's cache.
        starts = (entries * key_heads + key_head_of(self._heads, key_heads)[:, None]).ravel() * room
        lengths = np.tile(lengths, self._heads)
        return SparseSources(sparse.SparseAttention(ranges(starts, lengths), lengths, capacity * key_heads * room))


class DenseSources(NamedTuple):
    """The tokens that share a source lie side by side, in one line of the grid."""

    grid: Grid
    entries: Any  # one for each line, as a slice or as indices
    longest: int
    masks: Tensor

    def kernel(self) -> Attend:
        mask = self.masks[self.entries, :, :, : self.longest]

        def attend(queries: Tensor, table: Tensor) -> Tensor:
            keys, values = table[:, self.entries, :, : self.longest].unbind()
            return self.grid.attend(queries, keys, values, mask)

        return attend


class SparseSources(NamedTuple):
    attention: sparse.SparseAttention

    def kernel(self) -> Attend:
        def attend(queries: Tensor, table: Tensor) -> Tensor:
            _, heads, size = queries.shape
            mixed = self.attention(queries.transpose(0, 1).reshape(-1, size), *table.view(2, -1, size))
            return mixed.view(heads, -1, size).transpose(0, 1).flatten(1)

        return attend
