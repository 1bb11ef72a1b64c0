"""The self-attention keys and values of a tree of prefixes. Rows share their common past, and none is ever moved."""

from __future__ import annotations

import weakref
from typing import Callable, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import devices
from ..backports import zip
from ..rows import Rows
from .attention import VECTOR_SIZE, Attend, Sparse, dense, has_sparse, runs

_STEPS_OF_ROOM = 8
_PADDING, _SCRATCH = 0, 1  # slots: one that is read but masked, and one for the rows that only fill a bucket
_FEW_SLOTS = 96  # up to this many, gathering them takes fewer calls than the sparse kernel

# A bound T on the positions, to what each position adds to its scores [T, heads or 1, T].
Masks = Callable[[int], Tensor]


class Store:
    """Each decoded token has one slot in every layer's table. The host knows which are free, so no step waits."""

    def __init__(self, like: Tensor, layers: int, heads: int, head_size: int) -> None:
        self.head_size = head_size
        size = -(-head_size // VECTOR_SIZE) * VECTOR_SIZE if has_sparse(like) else head_size
        self.tables = [like.new_zeros(_SCRATCH + 1, 2, heads, size) for _ in range(layers)]
        self.holders: weakref.WeakSet[TreeCache] = weakref.WeakSet()
        self._free = np.zeros(0, int)

    def take(self, count: int) -> np.ndarray:
        if len(self._free) < count:
            in_use = np.arange(len(self.tables[0])) <= _SCRATCH
            for holder in self.holders:
                in_use[holder.slots] = True
            self._free = np.flatnonzero(~in_use)
            rows = sum(len(holder.slots) for holder in self.holders)
            if len(self._free) < count + rows:
                self._grow(max(len(in_use) * 3 // 2, int(in_use.sum()) + count + _STEPS_OF_ROOM * rows))
        taken, self._free = self._free[:count], self._free[count:]
        return taken

    def write(self, layer: int, slots: Tensor, keys_and_values: Tensor) -> None:
        table = self.tables[layer]
        table.index_copy_(0, slots, _padded(keys_and_values, table.shape[3]))

    def _grow(self, capacity: int) -> None:
        before = len(self.tables[0])
        for layer, table in enumerate(self.tables):
            self.tables[layer] = devices.large_empty(table, capacity, *table.shape[1:])
            self.tables[layer][:before] = table
        self._free = np.concatenate([self._free, np.arange(before, capacity)])


class Step(NamedTuple):
    """For the rows, with those that fill their bucket."""

    positions: Tensor
    fresh: Tensor  # the slots to write
    bound: int  # on the positions
    attend: Attend


class TreeCache:
    """A prefix is the list of its tokens' slots, so each row has its own position."""

    def __init__(self, store: Store, slots: np.ndarray, lengths: np.ndarray) -> None:
        self.store = store
        self.slots = slots  # [R, T], padded on the right
        self.lengths = lengths  # [R]
        # An accelerator's copy of `slots` at an earlier step, and which of its rows ours continue.
        self._mirror: tuple[Tensor, np.ndarray] | None = None
        store.holders.add(self)

    def select(self, parents: np.ndarray) -> TreeCache:
        selected = TreeCache(self.store, self.slots[parents], self.lengths[parents])
        if self._mirror is not None:
            selected._mirror = self._mirror[0], self._mirror[1][parents]
        return selected

    def join(self, other: TreeCache) -> TreeCache:
        """Our rows, then its own, whose prompts move to our store."""
        is_real = np.arange(other.slots.shape[1]) < other.lengths[:, None]
        moved = np.full_like(other.slots, _PADDING)
        moved[is_real] = self.store.take(int(is_real.sum()))
        if is_real.any():
            device = self.store.tables[0].device
            old, new = devices.to_device_together([other.slots[is_real], moved[is_real]], device)
            for ours, theirs in zip(self.store.tables, other.store.tables, strict=True):
                ours.index_copy_(0, new, theirs.index_select(0, old))
        lengths = np.concatenate([self.lengths, other.lengths])
        slots = np.concatenate([_with_width(part, int(lengths.max())) for part in (self.slots, moved)])
        return TreeCache(self.store, slots, lengths)

    def extend(self, rows: Rows, size: int, masks: Masks, has_bias: bool) -> Callable[[], Step]:
        """Give every row a new slot, and stage what the device needs. The result is called once all is staged."""
        positions, bound = self.lengths, devices.bucket(int(self.lengths.max()) + 1, rows.device)
        fresh = self.store.take(rows.count)
        self.slots, self.lengths = _with_width(self.slots, bound), positions + 1
        self.slots[np.arange(rows.count), positions] = fresh
        positions, fresh = filled(positions, size), filled(fresh, size, _SCRATCH)
        follows = self._mirror is not None and self._mirror[0].shape[1] == bound
        places = filled(self._mirror[1] if self._mirror and follows else self.slots, size)
        rows.stage(positions, fresh, places)

        def step() -> Step:
            there, slots = rows.tensor(positions), rows.tensor(places)
            if self._mirror and follows:
                slots = self._mirror[0].index_select(0, slots).scatter_(1, there[:, None], rows.tensor(fresh)[:, None])
            if not devices.is_host(rows.device):
                self._mirror = slots, np.arange(rows.count)
            if has_sparse(self.store.tables[0]) and self.slots.size > _FEW_SLOTS:
                attend = self._sparse(masks(bound)[-1] if has_bias else None)
            else:
                attend = self._gathered(slots, masks(bound).index_select(0, there)[:, :, None, :bound])
            return Step(there, rows.tensor(fresh), bound, attend)

        return step

    def _gathered(self, slots: Tensor, mask: Tensor) -> Attend:
        size, flat, shape = self.store.head_size, slots.view(-1), (*slots.shape, *self.store.tables[0].shape[1:])

        def attend(queries: Tensor, table: Tensor) -> Tensor:
            keys, values = table.index_select(0, flat).view(shape).narrow(4, 0, size).permute(2, 0, 3, 1, 4).unbind()
            return dense(queries.unsqueeze(2), keys, values, mask).flatten(1)

        return attend

    def _sparse(self, last_bias: Tensor | None) -> Attend:
        """`last_bias` [heads, T] is that of a query at the last of T positions."""
        capacity, _, heads, size = self.store.tables[0].shape
        (count, width), lengths = self.slots.shape, np.repeat(self.lengths, heads)
        head = np.repeat(np.tile(np.arange(heads), count), lengths)
        index = self.slots.ravel()[runs(np.repeat(np.arange(count) * width, heads), lengths)] * (2 * heads) + head
        bias = None
        if last_bias is not None:
            ends = np.tile(np.arange(1, heads + 1), count) * last_bias.shape[1]
            bias = last_bias.reshape(-1).index_select(0, torch.from_numpy(runs(ends - lengths, lengths)))
        sparse = Sparse(index, lengths, (2 * capacity - 1) * heads, bias)

        def attend(queries: Tensor, table: Tensor) -> Tensor:
            flat = table.view(-1, size)  # a slot's keys, then its values
            mixed = sparse(_padded(queries, size).reshape(-1, size), flat[:-heads], flat[heads:])
            return mixed[:, : self.store.head_size].reshape(count, -1)

        return attend


def filled(array: np.ndarray, size: int, value: int = 0) -> np.ndarray:
    """With more rows, up to `size`."""
    if len(array) == size:
        return array
    return np.concatenate([array, np.full((size - len(array), *array.shape[1:]), value, array.dtype)])


def _with_width(slots: np.ndarray, width: int) -> np.ndarray:
    resized = np.full((len(slots), width), _PADDING)
    resized[:, : slots.shape[1]] = slots[:, :width]
    return resized


def _padded(x: Tensor, size: int) -> Tensor:
    return x if x.shape[-1] == size else F.pad(x, (0, size - x.shape[-1]))
