"""Attention on a CPU that reads keys and values where they were written, without gathering or padding them."""

from __future__ import annotations

import math
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ... import devices
from ...backports import cache
from ...rows import ranges

# The kernel is four times slower for a head that does not fill the CPU's vectors.
VECTOR_SIZE = 16


class SparseAttention:
    """Query q attends to the next `lengths[q]` of the table rows that `index` names.

    The scores are a dense product sampled at a sparse pattern, and their weighted sum is an embedding bag.
    """

    def __init__(self, index: np.ndarray, lengths: np.ndarray, table_rows: int, bias: Tensor | None = None) -> None:
        count, self._longest, self._bias = len(lengths), int(lengths.max()), bias
        self._index = torch.from_numpy(index.astype(np.int32, copy=False))
        self._bounds = torch.from_numpy(np.concatenate([[0], lengths.cumsum()]).astype(np.int32))
        self._scores = torch.sparse_csr_tensor(
            self._bounds, self._index, torch.zeros(len(index)), (count, table_rows), check_invariants=False
        )
        self._cells = None
        if len(index) < count * self._longest:  # Only the softmax is padded.
            self._cells = torch.from_numpy(ranges(np.arange(count) * self._longest, lengths))
            self._grid = torch.full((count * self._longest,), -math.inf)

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """[Q, head size], from `keys` and `values` [table rows, head size]."""
        torch.sparse.sampled_addmm(self._scores, queries, keys.T, beta=0, out=self._scores)
        weights = self._scores.values() if self._bias is None else self._scores.values() + self._bias
        if self._cells is not None:
            weights = self._grid.scatter_(0, self._cells, weights)
        weights = weights.view(-1, self._longest).softmax(1).view(-1)
        if self._cells is not None:
            weights = weights.index_select(0, self._cells)
        return F.embedding_bag(
            self._index, values, self._bounds, mode="sum", per_sample_weights=weights, include_last_offset=True
        )


def serves(like: Tensor) -> bool:
    """Whether the kernel works for tensors of this device and type."""
    return devices.is_host(like.device) and like.dtype == torch.float32 and _has_operators()


@cache
def _has_operators() -> bool:
    (keys, values), queries = torch.arange(24.0).view(2, 3, 4).sin(), torch.arange(8.0).view(2, 4).cos()
    index = np.array([[1, 0], [0, 2]])  # The kernel must take these in any order.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch says, once, that its sparse tensors are in beta.
            found = SparseAttention(index.ravel(), np.array([2, 2]), 3)(queries, keys, values)
    except devices.UNAVAILABLE:
        return False
    return torch.allclose(found, devices.attention(queries[:, None], keys[index], values[index], None)[:, 0], atol=1e-5)
