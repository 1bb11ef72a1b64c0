"""Reads a language model's prompts into the cache in one pass, whatever their lengths."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import devices
from .cache import TreeCache
from .encoder import attend_within, length_groups
from .layers import Layer
from .layout import Transform, TransformerLayout


class Prompts(NamedTuple):
    """All but the last token of each, which the first step reads."""

    gaps: np.ndarray  # [B] how much shorter than the longest each is
    features: Tensor  # [tokens, C] the last layer's, one prompt after another


def read_prompts(
    tokens: Tensor, layout: TransformerLayout, layers: list[Layer], like: Tensor
) -> tuple[TreeCache, Prompts]:
    """`tokens` [B, T] are padded on the left. So are the cache's slots, with a slot that no row will read."""
    stack, device = layout.decoder, tokens.device
    assert stack.embed_at is not None
    is_real = tokens[:, :-1] != layout.pad
    packed, lengths = tokens[:, :-1][is_real], is_real.sum(1).cpu().numpy()
    starts, gaps = lengths.cumsum() - lengths, lengths.max() - lengths
    tables = [devices.large_empty(like, 2, layer.heads, len(packed), layer.head_size) for layer in layers]
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    features = None
    for group, longest in length_groups(order, lengths, device):
        grid = np.arange(longest) < lengths[group, None]
        members, positions = grid.nonzero()
        slots = devices.to_device(starts[group][members] + positions, device)
        attend = attend_within(grid, None, device, causal=True)
        x = stack.embed_at(packed[slots], devices.to_device(positions.copy(), device), longest)
        for layer, table in zip(layers, tables, strict=True):
            x = layer(x, partial(_keep_and_attend, table, slots, attend))
        x = stack.finish(x)
        features = x.new_empty(len(packed), x.shape[1]) if features is None else features
        features[slots] = x
    places = np.arange(lengths.max()) - gaps[:, None]
    every_slot = devices.to_device(np.where(places < 0, 0, starts[:, None] + places), device)
    return TreeCache(tables, every_slot, len(packed)), Prompts(gaps, torch.empty(0) if features is None else features)


def _keep_and_attend(table: Tensor, slots: Tensor, attend: Transform, projected: Tensor) -> Tensor:
    table.index_copy_(2, slots, projected[:, 1:].permute(1, 2, 0, 3))
    return attend(projected)
