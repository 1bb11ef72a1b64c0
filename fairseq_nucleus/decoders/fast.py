"""The fast path: any Transformer with a known layout, on packed weights and shared caches."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import devices
from ..rows import Rows
from .attention import Attend, attend_to_past, attend_to_source
from .cache import TreeCache
from .encoder import Encoder, run_own_encoder
from .interface import Footprint, Prediction, Predictor, Source, from_logits, from_model
from .layers import Layer
from .layout import TransformerLayout
from .products import Product
from .prompts import Prompts, read_prompts


@dataclass
class SourceMemory:
    """One copy of each sentence's encoder keys and values, without padding."""

    tables: dict[int, Tensor]  # for each layer that attends to the source, [2, heads, tokens, head size]
    starts: np.ndarray  # [B] each sentence's first slot
    lengths: np.ndarray  # [B]

    def attention(self, rows: Rows) -> Attend:
        table = next(iter(self.tables.values()))
        return attend_to_source(self.starts[rows.sentences], self.lengths[rows.sentences], rows, table)


class FastDecoder:
    mixes_prompt_lengths = True

    def __init__(self, model: Any, layout: TransformerLayout, int8: bool) -> None:
        self.model = weakref.proxy(model)  # the cache of decoders must not keep a model alive
        self.layout = layout
        self.layers = [Layer(layer, int8) for layer in layout.decoder.layers]
        self.encoder = None if layout.encoder is None else Encoder(layout.encoder, layout.pad, int8)
        self.output = None
        if layout.output is not None:
            self.output = Product([layout.output], int8, is_output=True, ignored=layout.absent_tokens)
        own_encoder = hasattr(model, "encoder") and self.encoder is None
        self.description = "fast path" + (", after the model's own encoder" if own_encoder else "")
        self._like = layout.decoder.layers[0].self_attention.query.weight.detach()

    def footprint(self, source_tokens: int, target_tokens: int) -> Footprint:
        token_bytes = sum(2 * layer.heads * layer.head_size for layer in self.layers) * self._like.element_size()
        return Footprint(token_bytes * source_tokens, token_bytes * target_tokens)

    def start(self, source: Source, rows: Rows) -> FastState:
        if source.get("is_prompt"):
            return FastState(self, None, *read_prompts(source["src_tokens"], self.layout, self.layers, self._like))
        tables = [self._like.new_empty(2, layer.heads, 0, layer.head_size) for layer in self.layers]
        slots = torch.empty(rows.count, 0, dtype=torch.long, device=rows.device)
        return FastState(self, self._remember(source), TreeCache(tables, slots, 0))

    def _remember(self, source: Source) -> SourceMemory | None:
        attending = {i: cross for i, layer in enumerate(self.layers) if (cross := layer.layout.cross_attention)}
        if not attending:
            return None
        order, lengths, groups = (self.encoder or partial(run_own_encoder, self.model.encoder))(source)
        tables = {
            i: devices.large_empty(
                self._like, 2, cross.heads, int(lengths.sum()), cross.key.out_features // cross.heads
            )
            for i, cross in attending.items()
        }
        filled = 0
        for states in groups:
            for i, table in tables.items():
                projected = self.layers[i].cross_key_value(states).unflatten(1, (2, table.shape[1], -1))
                table[:, :, filled : filled + len(states)] = projected.permute(1, 2, 0, 3)
            filled += len(states)
        starts = np.empty_like(lengths)
        starts[order] = np.cumsum(lengths[order]) - lengths[order]
        return SourceMemory(tables, starts, lengths)

    def predict(self, features: Tensor, block: slice, temperature: float, with_offset: bool) -> Prediction:
        if self.output is None:
            return from_model(self.model, features[block, None], None, temperature, with_offset)
        features = features[block]
        at_once = devices.rows_at_once(features.device, self.output.width) * 5 // 4
        if len(features) <= at_once:
            logits = self.output(features)
        else:  # one wide sentence
            logits = devices.large_empty(features, len(features), self.output.width)
            parts = -(-len(features) // at_once)
            for some, place in zip(features.tensor_split(parts), logits.tensor_split(parts), strict=True):
                place.copy_(self.output(some))
        for token in self.layout.absent_tokens:
            logits[:, token] = -torch.inf
        return from_logits(logits, temperature, with_offset)


@dataclass
class FastState:
    decoder: FastDecoder
    source: SourceMemory | None
    past: TreeCache
    prompts: Prompts | None = None
    features: Tensor = field(init=False)  # [R, C] from the last `advance`

    def advance(self, tokens: Tensor, rows: Rows) -> Predictor:
        stack = self.decoder.layout.decoder
        fresh = self.past.extend()
        bias = None
        if stack.position_bias is not None:
            bias = stack.position_bias(torch.arange(1 - tokens.shape[1], 1, device=tokens.device)).contiguous()
        gaps = None if self.prompts is None else self.prompts.gaps[rows.owners]
        to_past = attend_to_past(self.past.slots, bias, self.past.tables[0], gaps)
        to_source = None if self.source is None else self.source.attention(rows)

        def attend_self(table: Tensor, projected: Tensor) -> Tensor:
            table[:, :, fresh] = projected[:, 1:].permute(1, 2, 0, 3)
            return to_past(projected[:, 0], table)

        def attend_source(layer: int, queries: Tensor) -> Tensor:
            assert to_source is not None
            assert self.source is not None
            return to_source(queries, self.source.tables[layer])

        if gaps is None or stack.embed_at is None:
            x = stack.embed(tokens)
        else:
            lengths = self.past.slots.shape[1] - gaps
            x = stack.embed_at(tokens[:, -1], rows.tensor(lengths - 1), int(lengths.max()))
        for i, layer in enumerate(self.decoder.layers):
            x = layer(x, partial(attend_self, self.past.tables[i]), partial(attend_source, i))
        self.features = stack.finish(x)
        return partial(self.decoder.predict, self.features)

    def select(self, parents: Tensor, rows: Rows, keep_original: bool) -> FastState:
        return FastState(self.decoder, self.source, self.past.select(parents, keep_original), self.prompts)
