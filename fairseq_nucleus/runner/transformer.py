"""The fast path's arithmetic: a model's packed weights, its encoder, and its decoder as a pure function."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import devices
from ..backports import zip
from .attention import AttentionPlan, Grid
from .interface import Source, collate
from .layers import Layer, Rotation
from .layout import StackLayout, TransformerLayout
from .native import kernels
from .native.recording import Recordings
from .originals import Originals
from .products import OutputLayer

# Enough for full-speed products, and few enough for the activations to stay in the CPU's cache.
_HOST_GROUP_TOKENS = 1024
_DEVICE_GROUP_TOKENS = 16384

_LEAST_BIAS_REACH = 64
_MOST_RECORDED_ROWS = 32  # With more, the time between the kernels hardly counts.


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
        kept = [source.encodings[self] for source in sources if source.encodings and self in source.encodings]
        if len(kept) == len(sources):
            return Encoded(np.arange(len(sources)), lengths, iter([torch.cat(kept)]))
        order = np.argsort(-lengths, kind="stable")
        groups = ([sources[i] for i in group] for group in length_groups(order, lengths, device))
        return Encoded(order, lengths, (self._encode_and_keep(group, device) for group in groups))

    def _encode_and_keep(self, sources: list[Source], device: torch.device) -> Tensor:
        states, start = self._encode([source.tokens for source in sources], device), 0
        for source in sources:
            if source.encodings is not None:
                source.encodings[self] = states[start : start + len(source.tokens)]
            start += len(source.tokens)
        return states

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


class Head(NamedTuple):
    """One of the decoder's attention heads."""

    layer: int
    number: int


class ForwardPlan(NamedTuple):
    """All that differs between two forward passes, for N tokens. The host fills it with arrays, and uploads them."""

    tokens: Any  # [N]
    positions: Any  # [N]
    slots: Any  # [N] where their keys and values go
    bound: int  # above every position
    past: tuple[AttentionPlan, ...]  # one for each of the model's `windows`
    sources: AttentionPlan | None


class Transformer:
    """It holds nothing of any request, so all the runners of a model share one."""

    def __init__(self, layout: TransformerLayout, int8: bool, originals: Originals | None) -> None:
        self.layout = layout
        # It gives the device and the type of the arithmetic.
        self.like = like = layout.decoder.layers[0].self_attention.query.weight.new_empty(0, dtype=layout.dtype)
        # The largest matrix is packed first, while a mapped checkpoint's others take no room yet.
        self.output, self._embed_at = None, cast(Any, layout.decoder.embed_at)
        if layout.output is not None:
            self.output = OutputLayer(
                layout.output, int8, layout.absent_tokens, originals, like.dtype, layout.logit_cap
            )
            if layout.is_tied:
                self._embed_at = partial(self._embed_at, rows=self.output.rows)
        self.layers = [Layer(layer, like, int8, originals) for layer in layout.decoder.layers]
        self.encoder = None if layout.encoder is None else Encoder(layout.encoder, layout.pad, like, int8, originals)
        self.windows = list(dict.fromkeys(layer.self_attention.window for layer in layout.decoder.layers))
        self.token_bytes = sum(2 * one.key_heads * one.head_size for one in self.layers) * self.like.element_size()
        self._biases: dict[tuple[int, int | None], Tensor] = {}
        self._recordings = Recordings()

    def forward(
        self, plan: ForwardPlan, past: list[Tensor], sources: dict[int, Tensor], heads: Sequence[Head] = ()
    ) -> Tensor:
        """The last hidden states [N, C]. It writes the plan's slots in `past`, and reads no value on the host.

        With `heads`, it gives their queries of the source instead, as [N, heads, size], and skips the layers above.
        """
        stack = self.layout.decoder
        attend_past = {window: one.kernel() for window, one in zip(self.windows, plan.past, strict=True)}
        attend_source = None if plan.sources is None else plan.sources.kernel()
        asked: dict[int, Tensor] = {}  # Each layer's last queries. Only a language model's are of its own past.

        def self_attention(layer: int, queries: Tensor, keys_and_values: Tensor) -> Tensor:
            if heads:
                asked[layer] = queries
            table, attend = past[layer], attend_past[stack.layers[layer].self_attention.window]
            if isinstance(attend, kernels.Attention):
                attend.store_newest(keys_and_values, table)
                return attend(queries, table)
            if padding := table.shape[3] - keys_and_values.shape[3]:
                keys_and_values = F.pad(keys_and_values, (0, padding))
            return attend(queries, table.index_copy_(0, plan.slots, keys_and_values))

        def cross_attention(layer: int, queries: Tensor) -> Tensor:
            assert attend_source is not None
            if heads:
                asked[layer] = queries
            return attend_source(queries, sources[layer])

        x = self._embed_at(plan.tokens, plan.positions, plan.bound)
        of_global = of_local = Rotation.at(plan.positions, stack.rotary_frequencies)
        if stack.local_frequencies is not None:
            of_local = Rotation.at(plan.positions, stack.local_frequencies)

        def through_layers(x: Tensor) -> Tensor:
            for i, layer in enumerate(self.layers[: max(heads).layer + 1] if heads else self.layers):
                rotation = of_global if layer.layout.self_attention.window is None else of_local
                x = layer(x, rotation, partial(self_attention, i), partial(cross_attention, i))
            return x

        if heads:
            through_layers(x)
            return torch.stack([asked[layer][:, head] for layer, head in heads], 1)
        attentions = [*attend_past.values(), *filter(None, [attend_source])]
        if x.shape[0] > _MOST_RECORDED_ROWS or not all(isinstance(one, kernels.Attention) for one in attentions):
            return stack.finish(through_layers(x))
        x = x.contiguous()
        inputs = [x, *(of_global or ()), *(of_local or ()), *attentions, *past, *sources.values()]
        return stack.finish(self._recordings.run(partial(through_layers, x), inputs, key=x.shape[0]))

    def bias_by_offset(self, length: int, window: int | None = None) -> Tensor:
        """[heads or 1, 2 T + 1] what is added to a key's score, for offsets from -T to T, with T >= `length`."""
        reach = devices.power_of_two(max(length, _LEAST_BIAS_REACH))
        if (reach, window) not in self._biases:
            offsets, bias = torch.arange(-reach, reach + 1, device=self.like.device), self.layout.decoder.position_bias
            added = self.like.new_zeros(1, len(offsets)) if bias is None else bias(offsets)
            is_hidden = (offsets > 0) | (offsets <= -(window or math.inf))
            self._biases[reach, window] = added.masked_fill(is_hidden, -math.inf).contiguous()
        return self._biases[reach, window]
