"""Reads a language model's prompts into the cache in one pass, whatever their lengths."""

from __future__ import annotations

from functools import partial

import numpy as np
from torch import Tensor

from .. import devices
from .cache import Store, TreeCache
from .encoder import attend_within, length_groups
from .layers import Layer
from .layout import Transform, TransformerLayout


def read_prompts(
    tokens: Tensor, layout: TransformerLayout, layers: list[Layer], store: Store
) -> tuple[TreeCache, Tensor | None]:
    """All but the last of each of `tokens` [B, T], which the first step reads. Also their hidden states [N, C]."""
    stack, device, given = layout.decoder, store.tables[0].device, tokens[:, :-1].cpu().numpy()
    assert stack.embed_at is not None
    packed, lengths = given[given != layout.pad], (given != layout.pad).sum(1)
    starts, taken = lengths.cumsum() - lengths, store.take(len(packed))
    slots = np.zeros((len(lengths), lengths.max()), int)
    slots[np.arange(lengths.max()) < lengths[:, None]] = taken
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    features = None
    for group, longest in length_groups(order, lengths, device):
        grid = np.arange(longest) < lengths[group, None]
        members, positions = grid.nonzero()
        own = starts[group][members] + positions
        words, at, there, places = devices.to_device_together([packed[own], positions, taken[own], own], device)
        x, attend = stack.embed_at(words, at, longest), attend_within(grid, None, device, causal=True)
        for i, layer in enumerate(layers):
            x = layer(x, partial(_keep_and_attend, store, i, there, attend))
        x = stack.finish(x)
        features = x.new_empty(len(packed), x.shape[1]) if features is None else features
        features[places] = x
    return TreeCache(store, slots, lengths), features


def _keep_and_attend(store: Store, layer: int, slots: Tensor, attend: Transform, projected: Tensor) -> Tensor:
    store.write(layer, slots, projected[:, 1:])
    return attend(projected)
