"""Attention of one query a row over keys and values that stay where they were written.

A table [2, heads, slots, head size] holds keys and values. Rows name their slots, so prefixes share their
common past and their sentence's source, and nothing is copied when the rows are reordered.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import devices
from ..rows import Rows
from .products import UNAVAILABLE

# (scaled queries [R, heads, head size], table) to [R, heads * head size]. One serves every layer of a step.
Attend = Callable[[Tensor, Tensor], Tensor]


def attend_to_past(slots: Tensor, bias: Tensor | None, table: Tensor) -> Attend:
    """Each row attends to its own `slots` [R, T], with a `bias` [heads, T], in tables shaped like `table`."""
    if _reads_in_place(table):
        return _in_place(slots, None if bias is None else bias[:, None], table)
    mask = None if bias is None else bias[None, :, None]
    return lambda queries, table: _gathered(queries[:, None], table, slots, mask)[:, 0]


def attend_to_source(slots: Tensor, padding: Tensor, rows: Rows, table: Tensor) -> Attend:
    """Each row attends to its sentence's `slots` [S, T], except where `padding` [S, T] is true."""
    bias = torch.zeros_like(padding, dtype=table.dtype).masked_fill_(padding, -math.inf)
    if _reads_in_place(table):
        return _in_place(slots[rows.groups], bias[rows.groups], table)

    def attend(queries: Tensor, table: Tensor) -> Tensor:
        return _gathered(rows.to_grid(queries, 0), table, slots, bias[:, None, None]).flatten(0, 1)[
            rows.cells
        ]

    return attend


def _gathered(queries: Tensor, table: Tensor, slots: Tensor, mask: Tensor | None) -> Tensor:
    """Dense attention of `queries` [G, Q, heads, head size] over `slots` [G, T], one layer's copy at a time."""
    keys, values = table.index_select(2, slots.flatten()).unflatten(2, slots.shape).transpose(1, 2)
    mixed = F.scaled_dot_product_attention(queries.transpose(1, 2), keys, values, mask, scale=1.0)
    return mixed.transpose(1, 2).flatten(2)


def _in_place(slots: Tensor, bias: Tensor | None, table: Tensor) -> Attend:
    """An embedding bag is a weighted sum of table rows, and its weights' gradient is their dot products."""
    _, heads, capacity, size = table.shape
    count, length = slots.shape
    # Heads go outermost, so that a sentence's rows find their shared keys in the CPU's cache.
    index = (
        slots.int() + torch.arange(0, heads * capacity, capacity, dtype=torch.int)[:, None, None]
    ).flatten()
    offsets = torch.arange(0, len(index), length, dtype=torch.int)
    bags = torch.arange(heads * count, dtype=torch.int)[:, None].expand(-1, length).flatten()
    dot_products = torch.ops.aten._embedding_bag_per_sample_weights_backward.default

    def attend(queries: Tensor, table: Tensor) -> Tensor:
        keys, values = table.view(2, -1, size)
        queries = queries.transpose(0, 1).reshape(-1, size)
        scores = dot_products(queries, keys, index, offsets, bags, 0).view(heads, count, length)
        weights = (scores if bias is None else scores.add_(bias)).softmax(2)
        mixed = F.embedding_bag(index, values, offsets, mode="sum", per_sample_weights=weights.flatten())
        return mixed.view(heads, count, size).transpose(0, 1).flatten(1)

    return attend


def _reads_in_place(table: Tensor) -> bool:
    return devices.is_host(table.device) and table.dtype == torch.float32 and _has_in_place_operators()


@cache
def _has_in_place_operators() -> bool:
    table, queries = torch.arange(48.0).view(2, 2, 3, 4).sin(), torch.arange(16.0).view(2, 2, 4).cos()
    slots = torch.tensor([[0, 1], [0, 2]])
    try:
        found = _in_place(slots, None, table)(queries, table)
    except UNAVAILABLE:
        return False
    return torch.allclose(found, _gathered(queries[:, None], table, slots, None)[:, 0], atol=1e-5)
