"""One Transformer layer on packed weights, for the encoder and the decoder of every architecture."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, NamedTuple

import torch
import torch.nn.functional as F
from fairseq.modules import gelu
from torch import Tensor, nn

from ..devices import release_freed_memory
from .layout import LayerLayout, Transform, gelu_tanh
from .native import kernels
from .originals import Originals
from .products import Product

# From queries [N, heads, size], and keys and values [N, 2, key heads, size], to [N, heads * size].
SelfAttention = Callable[[Tensor, Tensor], Tensor]

_NATIVE_ACTIVATIONS = {F.silu: kernels.SILU, F.gelu: kernels.GELU, gelu: kernels.GELU, gelu_tanh: kernels.GELU_TANH}


class Rotation(NamedTuple):
    """A rotary embedding at the positions of N tokens. Both are [N, 1, head size / 2]."""

    cos: Tensor
    sin: Tensor

    @classmethod
    def at(cls, positions: Tensor, frequencies: Tensor | None) -> Rotation | None:
        if frequencies is None:
            return None
        angles = positions[:, None, None] * frequencies.float()
        return cls(angles.cos(), angles.sin())

    def apply_(self, x: Tensor, heads: int) -> None:
        """Turn the first `heads` of `x` [N, all heads, size] in place. A head's two halves are the coordinates."""
        if kernels.serve(x) and not x.requires_grad:
            kernels.rotate_(x, heads, self.cos, self.sin)
            return
        x = x[:, :heads]
        first, second = x.chunk(2, dim=2)
        x.copy_(torch.cat([first * self.cos - second * self.sin, second * self.cos + first * self.sin], dim=2))


def _then_norm(product: Product, norm: Transform | None) -> Callable[[Tensor, Tensor], Tensor]:
    """A block's last product, which adds the residual. Any `norm` comes between the two."""
    return product if norm is None else lambda x, residual: residual + norm(product(x))


def _as_kernel(norm: Any) -> Transform:
    """A kernel takes the place of torch's own layer norm, where it serves."""
    is_stock = type(norm) is nn.LayerNorm and "forward" not in vars(norm)
    if is_stock and norm.bias is not None and kernels.serve(norm.weight):
        return partial(kernels.norm, weight=norm.weight, epsilon=norm.eps, bias=norm.bias)
    return norm


class Layer:
    def __init__(self, layout: LayerLayout, like: Tensor, int8: bool, originals: Originals | None) -> None:
        """`like` has the device and the type of the arithmetic."""
        self.layout = layout
        product = partial(Product, int8=int8, dtype=like.dtype, originals=originals)
        attention, cross, feed = layout.self_attention, layout.cross_attention, layout.feed_forward
        self.heads, self.key_heads, self.head_size = attention.heads, attention.key_heads, attention.head_size
        scale = attention.scale if attention.query_norm is None else 1  # A norm would undo it.
        self.query_key_value = product([attention.query, attention.key, attention.value], scale=scale)
        self._norms_before_rotating = attention.query_norm is not None and not attention.rotates_first
        self._norms_after_rotating = attention.query_norm is not None and attention.rotates_first
        self.self_output = _then_norm(product([attention.output]), attention.output_norm)
        if cross is not None:
            self._cross_norm = _as_kernel(cross.norm)
            self.cross_query = product([cross.query], scale=cross.scale)
            self.cross_key_value = product([cross.key, cross.value])
            self.cross_output = product([cross.output])
        self.up = product([feed.up] if feed.gate is None else [feed.up, feed.gate])
        self._widens = layout.overflows_half and like.dtype == torch.float16
        down_type = torch.float32 if self._widens else like.dtype
        down = product([feed.down], dtype=down_type, is_sparse=feed.activation is F.relu)
        self.down = _then_norm(down, feed.output_norm)
        fills_vectors = kernels.serve(like) and feed.up.out_features % kernels.lanes() == 0
        self._native_activation = _NATIVE_ACTIVATIONS.get(feed.activation) if fills_vectors else None
        self._self_norm, self._feed_norm = _as_kernel(attention.norm), _as_kernel(feed.norm)
        if originals is not None and originals.any_freed:
            release_freed_memory()  # Otherwise the whole model and its packed copy take room together.

    def __call__(
        self, x: Tensor, rotation: Rotation | None, attend_self: SelfAttention, attend_source: Transform | None = None
    ) -> Tensor:
        """`x` is [N, C]. `attend_source` takes queries [N, heads, size]."""
        layout = self.layout

        def self_attention(x: Tensor, residual: Tensor) -> Tensor:
            projected = self.query_key_value(x).view(x.shape[0], -1, self.head_size)
            if self._norms_before_rotating:
                self._norm_heads_(projected)
            if rotation is not None:
                rotation.apply_(projected, self.heads + self.key_heads)
            if self._norms_after_rotating:
                self._norm_heads_(projected)
            queries, others = projected.split_with_sizes([self.heads, 2 * self.key_heads], 1)
            return self.self_output(
                attend_self(queries, others.view(x.shape[0], 2, self.key_heads, self.head_size)), residual
            )

        x = self._residual(x, self._self_norm, self_attention)
        if attend_source is not None and (cross := layout.cross_attention) is not None:

            def cross_attention(x: Tensor, residual: Tensor) -> Tensor:
                return self.cross_output(attend_source(self.cross_query(x).view(x.shape[0], cross.heads, -1)), residual)

            x = self._residual(x, self._cross_norm, cross_attention)
        return self._residual(x, self._feed_norm, self._feed_forward)

    def _norm_heads_(self, projected: Tensor) -> None:
        """`projected` [N, all heads, size] has the queries, then the keys, then the values."""
        attention = self.layout.self_attention
        assert attention.query_norm is not None
        assert attention.key_norm is not None
        queries, keys, _ = projected.split_with_sizes([self.heads, self.key_heads, self.key_heads], 1)
        queries.copy_(attention.query_norm(queries.flatten(0, 1)).view_as(queries) * attention.scale)
        keys.copy_(attention.key_norm(keys.flatten(0, 1)).view_as(keys))

    def _feed_forward(self, x: Tensor, residual: Tensor) -> Tensor:
        feed = self.layout.feed_forward
        is_relu = feed.activation is F.relu and feed.gate is None  # The product does that itself.
        hidden = self.up(x, None, is_relu)
        if self._native_activation is not None:
            return self.down(kernels.activate(hidden, self._native_activation, feed.gate is not None), residual)
        hidden = hidden.float() if self._widens else hidden
        if feed.gate is not None:
            hidden, gate = hidden.chunk(2, dim=1)
            return self.down(feed.activation(hidden) * gate, residual)
        return self.down(hidden if is_relu else feed.activation(hidden), residual)

    def _residual(self, x: Tensor, norm: Transform, block: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """A `block` adds its result to its second argument."""
        return block(norm(x), x) if self.layout.pre_norm else norm(block(x, x))
