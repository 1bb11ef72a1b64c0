"""How a Transformer is built: all that the fast path knows of an architecture."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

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
    overflows_half: bool = False  # the feed-forward's second half, and the sum of the layers, need float32's range


@dataclass
class StackLayout:
    layers: list[LayerLayout]
    finish: Transform
    # Key position minus query position [...] to a self-attention bias [heads, ...].
    position_bias: Transform | None = None
    # An encoder's: right-padded tokens [B, T] to [B, T, C].
    embed: Any = None
    # A decoder's: tokens [N], their positions [N] from 0, and a bound on those, to [N, C].
    embed_at: Callable[[Tensor, Tensor, int], Tensor] | None = None


@dataclass
class TransformerLayout:
    decoder: StackLayout
    encoder: StackLayout | None  # None: the model has none, or runs its own
    output: nn.Linear | None  # None: the model normalizes the features itself
    pad: int
    absent_tokens: tuple[int, ...] = ()  # their probability is exactly zero
