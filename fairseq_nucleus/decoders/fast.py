"""The fast path: any Transformer with a known layout, on packed weights and shared caches."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import devices
from ..rows import Rows
from .attention import runs
from .cache import Store, TreeCache, filled
from .encoder import Encoder, run_own_encoder
from .interface import Footprint, Prediction, Predictor, Source, from_logits, from_model
from .layers import Layer
from .layout import TransformerLayout
from .products import OutputLayer
from .prompts import read_prompts
from .source_memory import SourceMemory


class FastDecoder:
    mixes_prompt_lengths = mixes_steps = True

    def __init__(self, model: Any, layout: TransformerLayout, int8: bool) -> None:
        self.model = weakref.proxy(model)  # the cache of decoders must not keep a model alive
        self.layout = layout
        self.layers = [Layer(layer, int8) for layer in layout.decoder.layers]
        self.encoder = None if layout.encoder is None else Encoder(layout.encoder, layout.pad, int8)
        self.output = None if layout.output is None else OutputLayer(layout.output, int8, layout.absent_tokens)
        self.mixes_batches = self.encoder is not None or not hasattr(model, "encoder")
        self.description = "fast path" + ("" if self.mixes_batches else ", after the model's own encoder")
        self._like = layout.decoder.layers[0].self_attention.query.weight.detach()
        self._masks = self._like.new_empty(0)

    def footprint(self, source_tokens: int, target_tokens: int) -> Footprint:
        token_bytes = sum(2 * layer.heads * layer.head_size for layer in self.layers) * self._like.element_size()
        return Footprint(token_bytes * source_tokens, token_bytes * target_tokens)

    def start(self, source: Source, rows: Rows) -> FastState:
        store = Store(self._like, len(self.layers), self.layers[0].heads, self.layers[0].head_size)
        if source.get("is_prompt"):
            return FastState(self, None, *read_prompts(source["src_tokens"], self.layout, self.layers, store))
        past = TreeCache(store, np.zeros((rows.count, 0), int), np.zeros(rows.count, int))
        return FastState(self, self._remember(source, rows.device), past)

    def _remember(self, source: Source, device: torch.device) -> SourceMemory | None:
        attending = {i: cross for i, layer in enumerate(self.layers) if (cross := layer.layout.cross_attention)}
        if not attending:
            return None
        order, lengths, groups = (self.encoder or partial(run_own_encoder, self.model.encoder))(source, device)
        lanes, room = (devices.bucket(size, device) for size in (len(lengths), int(lengths.max())))
        tables = {
            i: devices.large_zeros(self._like, 2, lanes, cross.heads, room, cross.key.out_features // cross.heads)
            for i, cross in attending.items()
        }
        places = [np.repeat(order, lengths[order]), runs(np.zeros_like(order), lengths[order])]
        (lane, position), done = devices.to_device_together(places, device), 0
        for states in groups:
            span, done = slice(done, done + len(states)), done + len(states)
            for i, table in tables.items():
                projected = self.layers[i].cross_key_value(states).unflatten(1, (2, table.shape[2], -1))
                table[:, lane[span], :, position[span]] = projected
        return SourceMemory(tables, np.arange(len(lengths)), lengths)

    def masks(self, bound: int) -> Tensor:
        """[T, heads or 1, T] with T >= `bound`: what a query at each position adds to its scores."""
        if len(self._masks) < bound:
            positions = torch.arange(devices.power_of_two(max(bound, 64)), device=self._like.device)
            offsets, bias = positions - positions[:, None], self.layout.decoder.position_bias
            added = self._like.new_zeros(1, *offsets.shape) if bias is None else bias(offsets)
            self._masks = added.masked_fill(offsets > 0, -math.inf).transpose(0, 1).contiguous()
        return self._masks

    def predict(self, features: Tensor, block: slice, temperature: float, with_offset: bool) -> Prediction:
        if self.output is None:
            return from_model(self.model, features[block, None], None, temperature, with_offset)
        if devices.is_host(features.device):
            return from_logits(self.output(features[block]), temperature, with_offset)
        return from_logits(self.output(features)[block], temperature, with_offset)  # in the bucket's shape


@dataclass
class FastState:
    decoder: FastDecoder
    source: SourceMemory | None
    past: TreeCache
    prompt_features: Tensor | None = None  # [tokens, C] the last layer's, one prompt after another
    features: Tensor = field(init=False)  # [R, C] from the last `advance`

    def advance(self, tokens: Tensor, rows: Rows) -> Predictor:
        decoder, stack, store = self.decoder, self.decoder.layout.decoder, self.past.store
        assert stack.embed_at is not None
        size = devices.bucket(rows.count, rows.device, least=32)
        last = filled(tokens[:, -1].cpu().numpy(), size)
        rows.stage(last)
        prepare_past = self.past.extend(rows, size, decoder.masks, stack.position_bias is not None)
        to_source = None if self.source is None else self.source.attention(rows, size)()
        step = prepare_past()

        def attend_self(layer: int, projected: Tensor) -> Tensor:
            store.write(layer, step.fresh, projected[:, 1:])
            return step.attend(projected[:, 0], store.tables[layer])

        def attend_source(layer: int, queries: Tensor) -> Tensor:
            assert to_source is not None
            assert self.source is not None
            return to_source(queries, self.source.tables[layer])

        x = stack.embed_at(rows.tensor(last), step.positions, step.bound)
        for i, layer in enumerate(decoder.layers):
            x = layer(x, partial(attend_self, i), partial(attend_source, i))
        features = stack.finish(x)
        self.features = features[: rows.count]
        return partial(decoder.predict, features)

    def select(self, parents: Tensor, rows: Rows, keep_original: bool) -> FastState:
        return FastState(self.decoder, self.source, self.past.select(parents.cpu().numpy()))

    def join(self, places: np.ndarray, other: FastState) -> FastState:
        source = self.source and other.source and self.source.join(places, other.source)
        return FastState(self.decoder, source, self.past.join(other.past))
