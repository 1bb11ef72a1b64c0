"""The fast path's encoder. Its matrix products see real tokens only."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import devices
from .attention import Grid
from .interface import Source, collate
from .layers import Layer, Rotation
from .layout import StackLayout
from .originals import Originals

# Enough for full-speed products, and few enough for the activations to stay in the CPU's cache.
_HOST_GROUP_TOKENS = 1024
_DEVICE_GROUP_TOKENS = 16384


class Encoded(NamedTuple):
    order: np.ndarray  # [B] the sources' indices, in the order in which their states come
    lengths: np.ndarray  # [B] in the caller's order
    groups: Iterator[Tensor]  # [tokens, C] for one group of sources after another


class Encoder:
    def __init__(self, layout: StackLayout, pad: int, like: Tensor, int8: bool, originals: Originals | None) -> None:
        self.layout, self.pad = layout, pad
        self._dtype = like.dtype
        self.layers = [Layer(layer, like, int8, originals) for layer in layout.layers]

    def __call__(self, sources: list[Source], device: torch.device) -> Encoded:
        lengths = np.array([len(source.tokens) for source in sources])
        order = np.argsort(-lengths, kind="stable")
        groups = ([sources[i].tokens for i in group] for group in length_groups(order, lengths, device))
        return Encoded(order, lengths, (self._encode(group, device) for group in groups))

    def _encode(self, sources: list[list[int]], device: torch.device) -> Tensor:
        lengths, longest = np.array(list(map(len, sources))), len(sources[0])
        tokens = np.array([source + [self.pad] * (longest - len(source)) for source in sources])
        hidden = np.where(np.arange(longest) < lengths[:, None], 0, -math.inf).astype(np.float32)
        grid = Grid.of(np.arange(len(sources)), lengths, (len(sources), longest))
        grid, padded, padding_mask = devices.Uploads(device).send((grid, tokens, hidden))

        def real(cells: Tensor) -> Tensor:
            return cells if grid.to_tokens is None else cells.index_select(0, grid.to_tokens)

        def attend(queries: Tensor, keys_and_values: Tensor) -> Tensor:
            keys, values = grid.spread(keys_and_values).permute(2, 0, 3, 1, 4)
            return grid.attend(queries, keys, values, mask)

        positions, mask, rotation = torch.arange(longest, device=device), None, None
        if self.layout.position_bias is not None:
            mask = self.layout.position_bias(positions - positions[:, None])[None].contiguous()
        if grid.to_tokens is not None:
            mask = padding_mask[:, None, None].to(self._dtype) + (0 if mask is None else mask)
        if self.layout.rotary_frequencies is not None:
            rotation = Rotation.at(real(positions.repeat(len(sources))), self.layout.rotary_frequencies)
        x = real(self.layout.embed(padded).flatten(0, 1))
        for layer in self.layers:
            x = layer(x, rotation, attend)
        return self.layout.finish(x)


def length_groups(order: np.ndarray, lengths: np.ndarray, device: torch.device) -> Iterator[np.ndarray]:
    """Split `order`, which has the longest first, into groups of a good size for one pass."""
    budget = _HOST_GROUP_TOKENS if devices.is_host(device) else _DEVICE_GROUP_TOKENS
    while len(order):
        group, order = np.split(order, [max(1, budget // max(1, int(lengths[order[0]])))])
        yield group


def run_models_encoder(encoder: Any, sources: list[Source], device: torch.device) -> Encoded:
    """The output of an encoder that the fast path does not know, such as a speech model's."""
    output = encoder.forward_torchscript(collate(sources, device))
    states = output["encoder_out"][0].transpose(0, 1)  # [B, T, C]
    masks = output["encoder_padding_mask"]
    real = ~masks[0].bool() if masks and masks[0] is not None else torch.ones_like(states[..., 0], dtype=torch.bool)
    return Encoded(np.arange(len(states)), real.sum(1).cpu().numpy(), iter([states[real]]))
