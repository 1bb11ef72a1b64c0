"""One Transformer layer on packed weights, for the encoder and the decoder of every architecture."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .layout import LayerLayout, Transform
from .products import Product


class Layer:
    def __init__(self, layout: LayerLayout, int8: bool, many_rows: bool = False) -> None:
        """Products with `many_rows`, as an encoder's have, gain too little from a packed copy of their weights."""
        self.layout = layout
        product = partial(Product, int8=int8, packs=not many_rows)
        own, cross, feed = layout.self_attention, layout.cross_attention, layout.feed_forward
        self.heads, self.head_size = own.heads, own.query.out_features // own.heads
        self.query_key_value = product([own.query, own.key, own.value], scale=own.scale)
        self.self_output = product([own.output])
        if cross is not None:
            self.cross_query = product([cross.query], scale=cross.scale)
            self.cross_key_value = product([cross.key, cross.value], packs=False)
            self.cross_output = product([cross.output])
        self.up = product([feed.up] if feed.gate is None else [feed.up, feed.gate])
        self._widens = layout.overflows_half and feed.down.weight.dtype == torch.float16
        self.down = product([feed.down], dtype=torch.float32 if self._widens else None)

    def __call__(self, x: Tensor, attend_self: Transform, attend_source: Transform | None = None) -> Tensor:
        """x is [N, C]. The callbacks take [N, 3, heads, size] and [N, heads, size], and give [N, C]."""
        layout = self.layout

        def self_attention(x: Tensor) -> Tensor:
            return self.self_output(attend_self(self.query_key_value(x).view(-1, 3, self.heads, self.head_size)))

        x = self._residual(x, layout.self_attention.norm, self_attention)
        if attend_source is not None and (cross := layout.cross_attention) is not None:

            def cross_attention(x: Tensor) -> Tensor:
                return self.cross_output(attend_source(self.cross_query(x).view(x.shape[0], cross.heads, -1)))

            x = self._residual(x, cross.norm, cross_attention)
        return self._residual(x, layout.feed_forward.norm, self._feed_forward)

    def _feed_forward(self, x: Tensor) -> Tensor:
        feed = self.layout.feed_forward
        hidden = self.up(x).float() if self._widens else self.up(x)
        if feed.gate is not None:
            hidden, gate = hidden.chunk(2, dim=1)
            return self.down(feed.activation(hidden) * gate)
        return self.down(hidden.relu_() if feed.activation is F.relu else feed.activation(hidden))

    def _residual(self, x: Tensor, norm: Transform, block: Callable[[Tensor], Tensor]) -> Tensor:
        if not self.layout.pre_norm:
            return norm(block(x).add_(x))
        change = block(norm(x))
        return change.add_(x) if change.dtype == x.dtype else x + change
