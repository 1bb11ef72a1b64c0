"""The fast path's encoder. Its matrix products see real tokens only."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import devices
from .interface import Source, on_device
from .layers import Layer
from .layout import StackLayout, Transform

# Enough for full-speed products, and few enough for the activations to stay in the CPU's cache.
_HOST_GROUP_TOKENS = 1024
_DEVICE_GROUP_TOKENS = 16384


class Encoded(NamedTuple):
    order: np.ndarray  # [B] the sentences, in the order of their tokens
    lengths: np.ndarray  # [B] in the batch's order
    groups: Iterator[Tensor]  # [tokens, C] for one run of sentences after another


class Encoder:
    def __init__(self, layout: StackLayout, pad: int, int8: bool) -> None:
        self.layout, self.pad = layout, pad
        self._dtype = layout.layers[0].self_attention.query.weight.dtype
        self.layers = [Layer(layer, int8, many_rows=True) for layer in layout.layers]

    def __call__(self, source: Source, device: torch.device) -> Encoded:
        tokens = source["src_tokens"].cpu().numpy()
        lengths = (tokens != self.pad).sum(1)
        right_padded = np.take_along_axis(tokens, np.argsort(tokens == self.pad, axis=1, kind="stable"), 1)
        order = np.argsort(-lengths, kind="stable")
        groups = (
            self._encode(devices.to_device(right_padded[group, :longest], device), lengths[group])
            for group, longest in length_groups(order, lengths, device)
        )
        return Encoded(order, lengths, groups)

    def _encode(self, tokens: Tensor, lengths: np.ndarray) -> Tensor:
        longest = tokens.shape[1]
        is_real = np.arange(longest) < lengths[:, None]  # [G, T]
        x = self.layout.embed(tokens).flatten(0, 1)[devices.to_device(np.flatnonzero(is_real), tokens.device)]
        mask = None
        if self.layout.position_bias is not None:
            positions = torch.arange(longest, device=tokens.device)
            mask = self.layout.position_bias(positions - positions[:, None])[None].contiguous()
        if not is_real.all():
            hidden = devices.to_device(np.where(is_real, 0, -math.inf).astype(np.float32), x.device)
            mask = hidden[:, None, None].to(self._dtype) + (0 if mask is None else mask)
        attend = attend_within(is_real, mask, tokens.device)
        for layer in self.layers:
            x = layer(x, attend)
        return self.layout.finish(x)


def length_groups(order: np.ndarray, lengths: np.ndarray, device: torch.device) -> Iterator[tuple[np.ndarray, int]]:
    """Runs of the sentences in `order`, which has the longest first, each with its greatest length."""
    budget = _HOST_GROUP_TOKENS if devices.is_host(device) else _DEVICE_GROUP_TOKENS
    while len(order):
        longest = max(1, int(lengths[order[0]]))
        group, order = np.split(order, [max(1, budget // longest)])
        yield group, longest


def attend_within(is_real: np.ndarray, mask: Tensor | None, device: torch.device, causal: bool = False) -> Transform:
    """Self-attention for the real tokens [N, 3, heads, size] of a right-padded grid [G, T]."""
    real = devices.to_device(np.flatnonzero(is_real), device)
    # Padding reads some real token's values, and is masked.
    spread, padded = devices.to_device(is_real.cumsum() - 1, device), not is_real.all()

    def attend(projected: Tensor) -> Tensor:
        grid = projected.index_select(0, spread) if padded else projected
        queries, keys, values = grid.unflatten(0, is_real.shape).permute(2, 0, 3, 1, 4)
        mixed = devices.attention(queries, keys, values, mask, causal)
        mixed = mixed.transpose(1, 2).reshape(is_real.size, -1)
        return mixed.index_select(0, real) if padded else mixed

    return attend


def run_own_encoder(encoder: Any, source: Source, device: torch.device) -> Encoded:
    """The output of an encoder that the fast path does not know, such as a speech model's."""
    output = encoder.forward_torchscript(on_device(source, device))
    states = output["encoder_out"][0].transpose(0, 1)  # [B, T, C]
    masks = output["encoder_padding_mask"]
    real = ~masks[0].bool() if masks and masks[0] is not None else torch.ones_like(states[..., 0], dtype=torch.bool)
    return Encoded(np.arange(len(states)), real.sum(1).cpu().numpy(), iter([states[real]]))
