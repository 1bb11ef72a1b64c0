"""The self-attention keys and values of a tree of prefixes."""

from __future__ import annotations

import torch
from torch import Tensor

from .. import devices

_STEPS_OF_ROOM = 16


class TreeCache:
    """Each decoded token has one slot in every layer's table. A prefix is the list of its tokens' slots."""

    def __init__(self, tables: list[Tensor], slots: Tensor, used: int) -> None:
        self.tables = tables  # for each layer, [2, heads, capacity, head size]
        self.slots = slots  # [R, T]
        self.used = used

    def select(self, parents: Tensor, keep_original: bool) -> TreeCache:
        selected = TreeCache(list(self.tables) if keep_original else self.tables, self.slots[parents], self.used)
        if keep_original:
            selected._collect(reuse_tables=False)
        return selected

    def extend(self) -> slice:
        """Give every row a new slot, and say where they lie in the tables."""
        count = len(self.slots)
        if self.used + count > self.tables[0].shape[2]:
            self._collect(reuse_tables=True)
        fresh = torch.arange(self.used, self.used + count, device=self.slots.device)
        self.slots = torch.cat([self.slots, fresh[:, None]], dim=1)
        self.used += count
        return slice(self.used - count, self.used)

    def _collect(self, reuse_tables: bool) -> None:
        """Drop the slots of dead prefixes. It leaves so much room that its cost, and its wait, are rare."""
        in_use = self.slots.new_zeros(self.used, dtype=torch.bool).index_fill_(0, self.slots.flatten(), True)
        live = torch.nonzero(in_use)[:, 0]
        self.slots = (in_use.cumsum(0) - 1)[self.slots]
        self.used = len(live)
        capacity = self.used + max(self.used // 2, _STEPS_OF_ROOM * len(self.slots))
        for layer, table in enumerate(self.tables):
            kept = table.index_select(2, live)
            if not reuse_tables or table.shape[2] < capacity:
                # Ask for more than is needed, so that a growing tree is seldom moved.
                table = self.tables[layer] = devices.large_empty(
                    table, 2, table.shape[1], capacity * 3 // 2, table.shape[3]
                )
            table[:, :, : self.used] = kept
