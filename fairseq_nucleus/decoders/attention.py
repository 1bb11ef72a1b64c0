"""Attention of one query a row over keys and values that stay where they were written.

A table [2, heads, slots, head size] holds keys and values. Rows name their slots, so prefixes share their
common past and their sentence's source, and nothing is copied when the rows are reordered.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import devices
from ..rows import Rows

# (scaled queries [R, heads, head size], table) to [R, heads * head size]. One serves every layer of a step.
Attend = Callable[[Tensor, Tensor], Tensor]


def attend_to_past(slots: Tensor, bias: Tensor | None, table: Tensor, gaps: np.ndarray | None = None) -> Attend:
    """Each row attends to its own `slots` [R, T], in tables shaped like `table`.

    Either there is a `bias` [heads, T], or each row may leave out its first `gaps` [R] slots.
    """
    is_real, lengths = None, np.full(len(slots), slots.shape[1])
    if gaps is not None and gaps.any():
        is_real, lengths = devices.to_device(np.arange(slots.shape[1]) >= gaps[:, None], slots.device), lengths - gaps
    if _reads_in_place(table):
        return _in_place(slots.flatten() if is_real is None else slots[is_real], lengths, bias, table)
    mask = None if bias is None else bias[None, :, None]
    mask = mask if is_real is None else is_real[:, None, None]
    return lambda queries, table: _gathered(queries[:, None], table, slots, mask)[:, 0]


def attend_to_source(starts: np.ndarray, lengths: np.ndarray, rows: Rows, table: Tensor) -> Attend:
    """Each row attends to its sentence's run of slots, given by `starts` [S] and `lengths` [S]."""
    if _reads_in_place(table):
        starts, lengths = np.repeat(starts, rows.widths), np.repeat(lengths, rows.widths)
        return _in_place(_runs(starts, lengths), lengths, None, table)
    places = np.arange(lengths.max())
    slots = rows.tensor(starts[:, None] + np.minimum(places, lengths[:, None] - 1))
    is_real = rows.tensor(places < lengths[:, None])[:, None, None]

    def attend(queries: Tensor, table: Tensor) -> Tensor:
        return _gathered(rows.to_grid(queries, 0), table, slots, is_real).flatten(0, 1)[rows.cells]

    return attend


def _runs(starts: np.ndarray, lengths: np.ndarray) -> Tensor:
    """The ranges from each of `starts`, one after another."""
    return torch.from_numpy(np.arange(lengths.sum()) + np.repeat(starts + lengths - lengths.cumsum(), lengths))


def _gathered(queries: Tensor, table: Tensor, slots: Tensor, mask: Tensor | None) -> Tensor:
    """Dense attention of `queries` [G, Q, heads, head size] over `slots` [G, T], one layer's copy at a time."""
    keys, values = table.index_select(2, slots.flatten()).unflatten(2, slots.shape).transpose(1, 2)
    mixed = F.scaled_dot_product_attention(queries.transpose(1, 2), keys, values, mask, scale=1.0)
    return mixed.transpose(1, 2).flatten(2)


def _in_place(slots: Tensor, lengths: np.ndarray, bias: Tensor | None, table: Tensor) -> Attend:
    """Row r attends to the next `lengths[r]` of `slots`, which ascend within a row.

    The scores are a dense product sampled at a sparse pattern, and their weighted sum is an embedding bag.
    """
    _, heads, capacity, size = table.shape
    count, longest = len(lengths), int(lengths.max())
    # Heads go outermost, so that a sentence's rows find their shared keys in the CPU's cache.
    index = (slots.int() + torch.arange(0, heads * capacity, capacity, dtype=torch.int)[:, None]).flatten()
    bounds = F.pad(torch.from_numpy(np.tile(lengths, heads).cumsum()), (1, 0)).int()
    shape = (heads * count, heads * capacity)
    scores = torch.sparse_csr_tensor(bounds, index, torch.zeros(len(index)), shape, check_invariants=False)
    if ragged := len(slots) < count * longest:  # only the softmax is padded
        cells = _runs(np.arange(count) * longest, lengths).expand(heads, -1)
        grid = torch.full((heads, count * longest), -math.inf)

    def attend(queries: Tensor, table: Tensor) -> Tensor:
        keys, values = table.view(2, -1, size)
        torch.sparse.sampled_addmm(scores, queries.transpose(0, 1).reshape(-1, size), keys.T, beta=0, out=scores)
        weights = grid.scatter_(1, cells, scores.values().view(heads, -1)) if ragged else scores.values()
        weights = weights.view(heads, count, longest)
        weights = (weights if bias is None else weights + bias[:, None]).softmax(2)
        weights = weights.view(heads, -1).gather(1, cells) if ragged else weights
        mixed = F.embedding_bag(
            index, values, bounds, mode="sum", per_sample_weights=weights.flatten(), include_last_offset=True
        )
        return mixed.view(heads, count, size).transpose(0, 1).flatten(1)

    return attend


def _reads_in_place(table: Tensor) -> bool:
    return devices.is_host(table.device) and table.dtype == torch.float32 and _has_in_place_operators()


@cache
def _has_in_place_operators() -> bool:
    table, queries = torch.arange(48.0).view(2, 2, 3, 4).sin(), torch.arange(16.0).view(2, 2, 4).cos()
    slots = torch.tensor([[0, 1], [0, 2]])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch says, once, that its sparse tensors are in beta
            found = _in_place(slots.flatten(), np.array([2, 2]), None, table)(queries, table)
    except devices.UNAVAILABLE:
        return False
    return torch.allclose(found, _gathered(queries[:, None], table, slots, None)[:, 0], atol=1e-5)
