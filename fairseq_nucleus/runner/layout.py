"""How a Transformer is built: all that the fast path knows of an architecture."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import torch
from torch import Tensor, nn

Transform = Callable[[Tensor], Tensor]


@dataclass
class AttentionLayout:
    norm: Transform
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    output: nn.Linear
    heads: int
    scale: float
    # These norm each head [N, head size] before the rotary embedding. A model has both or neither.
    query_norm: Transform | None = None
    key_norm: Transform | None = None
    window: int | None = None  # A token sees only this many keys, its own included.

    @property
    def head_size(self) -> int:
        return self.query.out_features // self.heads

    @property
    def key_heads(self) -> int:
        """With grouped-query attention there are fewer of these than of `heads`."""
        return self.key.out_features // self.head_size


@dataclass
class FeedForwardLayout:
    """down(activation(up(x))), or down(activation(up(x)) * gate(x))."""

    norm: Transform
    up: nn.Linear
    activation: Transform
    down: nn.Linear
    gate: nn.Linear | None = None


@dataclass
class LayerLayout:
    self_attention: AttentionLayout
    cross_attention: AttentionLayout | None
    feed_forward: FeedForwardLayout
    pre_norm: bool
    overflows_half: bool = False  # Whether `down`, and the sum of the layers, need float32's range.


@dataclass
class StackLayout:
    layers: list[LayerLayout]
    finish: Transform
    # From key position minus query position [...], to a self-attention bias [heads, ...].
    position_bias: Transform | None = None
    # An encoder embeds right-padded tokens [B, T] as [B, T, C].
    embed: Any = None
    # A decoder embeds tokens [N] as [N, C], given their positions [N] from 0 and a number above all of those.
    embed_at: Callable[[Tensor, Tensor, int], Tensor] | None = None
    # [head size / 2] the angles by which a rotary embedding turns queries and keys for each position.
    rotary_frequencies: Tensor | None = None


@dataclass
class TransformerLayout:
    decoder: StackLayout
    encoder: StackLayout | None  # It is None if the model has none, or runs its own.
    output: nn.Linear | None  # It is None if the model normalizes the hidden states itself.
    pad: int
    absent_tokens: tuple[int, ...] = ()  # Their probability is exactly zero.
    dtype: torch.dtype | None = None  # of the arithmetic, if the matrices may be stored in fewer bits
