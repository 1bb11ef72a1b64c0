"""Llama (Touvron et al. 2023), Mistral, Qwen, Gemma and Hunyuan as one fairseq language model, for decoding."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from fairseq.incremental_decoding_utils import with_incremental_state
from fairseq.models import FairseqIncrementalDecoder, FairseqLanguageModel, register_model
from torch import Tensor, nn

from ...runner.attention import dense_attention, soft_capped
from ...runner.layers import Rotation
from ...runner.layout import (
    AttentionLayout,
    FeedForwardLayout,
    LayerLayout,
    StackLayout,
    Transform,
    TransformerLayout,
    gelu_tanh,
    require_stock,
)
from .llama_config import SLIDING, LlamaConfig, plain_frequencies, stretched_frequencies
from .parts import GemmaNorm, RMSNorm

_QUERIES_AT_ONCE = 1024  # This keeps the mask linear in the text's length.

ARCHITECTURE = "nucleus_llama"
_ACTIVATIONS: dict[str, Transform] = {"silu": F.silu, "gelu_tanh": gelu_tanh}


class StoredLinear(nn.Linear):
    """It has no matrix until a checkpoint is loaded, and then keeps that very tensor, in the type that it came in."""

    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__(inputs, outputs, bias=False, device="meta")
        if bias:
            self.bias = nn.Parameter(torch.zeros(outputs))

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        stored = state.get(f"{prefix}weight")
        if stored is not None and stored.shape == self.weight.shape:
            self.weight = nn.Parameter(stored, requires_grad=False)
        super()._load_from_state_dict(state, prefix, *rest)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.to(x.dtype), self.bias)


def _norm(cfg: Any, width: int) -> RMSNorm:
    return (GemmaNorm if cfg.gemma_norms else RMSNorm)(width, cfg.norm_eps)


def _output_norm(cfg: Any) -> RMSNorm | None:
    """Its results, and so the sum of the layers, overflow float16."""
    return GemmaNorm(cfg.embed_dim, cfg.norm_eps, widens=True) if cfg.gemma_norms else None


def _fast(norm: RMSNorm | None) -> Transform | None:
    return None if norm is None else norm.for_fast_path()


def _normed(x: Tensor, norm: RMSNorm | None) -> Tensor:
    return x if norm is None else norm(x)


@with_incremental_state
class LlamaAttention(nn.Module):
    get_incremental_state: Any
    set_incremental_state: Any

    def __init__(self, cfg: Any, window: int | None) -> None:
        super().__init__()
        self.heads, self.key_heads, self.window = cfg.heads, cfg.key_heads, window
        self.scale, self.cap = cfg.query_scale or cfg.head_dim**-0.5, cfg.score_cap or None
        self.norm, self.output_norm = _norm(cfg, cfg.embed_dim), _output_norm(cfg)
        self.query = StoredLinear(cfg.embed_dim, cfg.heads * cfg.head_dim, cfg.projection_bias)
        self.key = StoredLinear(cfg.embed_dim, cfg.key_heads * cfg.head_dim, cfg.projection_bias)
        self.value = StoredLinear(cfg.embed_dim, cfg.key_heads * cfg.head_dim, cfg.projection_bias)
        self.output = StoredLinear(cfg.heads * cfg.head_dim, cfg.embed_dim, cfg.attention_output_bias)
        self.query_norm = _norm(cfg, cfg.head_dim) if cfg.query_key_norm else None
        self.key_norm = _norm(cfg, cfg.head_dim) if cfg.query_key_norm else None
        self.rotates_first = cfg.rotates_first
        # The rotation here keeps lengths. YaRN's gain goes into the scores, unless norms would then take it away.
        gain = 1.0 if window and cfg.local_rope_theta else cfg.rope_gain
        if self.rotates_first and self.query_norm and self.key_norm:
            self.query_norm.eps = self.key_norm.eps = cfg.norm_eps / gain**2
        else:
            self.scale *= gain**2

    def forward(self, x: Tensor, rotation: Rotation, state: Any) -> Tensor:
        """x [B, T, C] after the block."""
        normed = self.norm(x)

        def turned(projection: nn.Linear, heads: int, norm: RMSNorm | None) -> Tensor:
            by_head = projection(normed).unflatten(2, (heads, -1))
            by_head = by_head if self.rotates_first else _normed(by_head, norm)
            rotation.apply_(by_head.flatten(0, 1), heads)
            return (_normed(by_head, norm) if self.rotates_first else by_head).transpose(1, 2)

        queries = turned(self.query, self.heads, self.query_norm) * self.scale
        keys = turned(self.key, self.key_heads, self.key_norm)
        values = self.value(normed).unflatten(2, (self.key_heads, -1)).transpose(1, 2)
        if (past := self.get_incremental_state(state, "past")) is not None:
            keys, values = torch.cat([past["keys"], keys], 2), torch.cat([past["values"], values], 2)
        self.set_incremental_state(state, "past", {"keys": keys, "values": values})
        places, mixed = torch.arange(keys.shape[2], device=x.device), []
        for start in range(0, x.shape[1], _QUERIES_AT_ONCE):
            span = slice(start, start + _QUERIES_AT_ONCE)
            queried = places[-x.shape[1] :][span, None]
            is_seen = (places <= queried) & (places > queried - (self.window or len(places)))
            mask = queries.new_zeros(is_seen.shape).masked_fill_(~is_seen, -math.inf).expand(len(x), 1, -1, -1)
            mixed.append(dense_attention(queries[:, :, span], keys, values, mask, cap=self.cap))
        return x + _normed(self.output(torch.cat(mixed, 2).transpose(1, 2).flatten(2)), self.output_norm)

    def reorder_incremental_state(self, state: Any, new_order: Tensor) -> None:
        if (past := self.get_incremental_state(state, "past")) is not None:
            self.set_incremental_state(state, "past", {name: t.index_select(0, new_order) for name, t in past.items()})

    def layout(self) -> AttentionLayout:
        return AttentionLayout(
            self.norm.for_fast_path(),
            *(self.query, self.key, self.value, self.output),
            self.heads,
            self.scale,
            query_norm=_fast(self.query_norm),
            key_norm=_fast(self.key_norm),
            window=self.window,
            rotates_first=self.rotates_first,
            output_norm=_fast(self.output_norm),
        )


class LlamaFeedForward(nn.Module):
    def __init__(self, cfg: Any) -> None:
        super().__init__()
        self.norm, self.output_norm = _norm(cfg, cfg.embed_dim), _output_norm(cfg)
        self.activation, self.overflows_half = _ACTIVATIONS[cfg.gate_activation], cfg.gemma_norms
        self.up = StoredLinear(cfg.embed_dim, cfg.ffn_dim, cfg.ffn_bias)
        self.gate = StoredLinear(cfg.embed_dim, cfg.ffn_dim, cfg.ffn_bias)
        self.down = StoredLinear(cfg.ffn_dim, cfg.embed_dim, cfg.ffn_bias)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        hidden = self.up(normed)
        hidden = hidden.float() if self.overflows_half and hidden.dtype == torch.float16 else hidden
        return x + _normed(self.down(self.activation(hidden) * self.gate(normed)), self.output_norm)

    def layout(self) -> FeedForwardLayout:
        norm, output_norm = self.norm.for_fast_path(), _fast(self.output_norm)
        return FeedForwardLayout(norm, self.up, self.activation, self.down, self.gate, output_norm)


class LlamaLayer(nn.Module):
    def __init__(self, cfg: Any, window: int | None) -> None:
        super().__init__()
        self.self_attention, self.feed_forward = LlamaAttention(cfg, window), LlamaFeedForward(cfg)

    def forward(self, x: Tensor, rotation: Rotation, state: Any) -> Tensor:
        return self.feed_forward(self.self_attention(x, rotation, state))

    def layout(self) -> LayerLayout:
        attention, feed = self.self_attention, self.feed_forward
        return LayerLayout(attention.layout(), None, feed.layout(), pre_norm=True, overflows_half=feed.overflows_half)


class LlamaDecoder(FairseqIncrementalDecoder):
    def __init__(self, cfg: Any, dictionary: Any) -> None:
        super().__init__(dictionary)
        # The first weight gives a model's precision, so it must not be one of the matrices, which may have fewer bits.
        self.norm = _norm(cfg, cfg.embed_dim)
        self.embed_tokens = StoredLinear(cfg.embed_dim, len(dictionary))
        self.is_tied = cfg.tied_output
        if self.is_tied:  # As a submodule, it would make the matrix count as shared, and stay beside its packed copy.
            object.__setattr__(self, "output_projection", self.embed_tokens)
        else:
            self.output_projection = StoredLinear(cfg.embed_dim, len(dictionary))
        windows = (cfg.sliding_window if kind == SLIDING else None for kind in cfg.layer_kinds)
        self.layers: Any = nn.ModuleList(LlamaLayer(cfg, window) for window in windows)
        self.frequencies = stretched_frequencies(cfg)  # These are no buffers, since --fp16 would round those.
        self.local_frequencies = plain_frequencies(cfg.local_rope_theta, cfg.head_dim) if cfg.local_rope_theta else None
        self.embed_scale, self.logit_cap = cfg.embed_scale, cfg.logit_cap or None
        self.absent = (dictionary.bos(), dictionary.pad(), dictionary.unk())
        self._start, self._positions = cfg.start_token, cfg.max_target_positions

    def max_positions(self) -> int:
        return self._positions

    def upgrade_state_dict_named(self, state: dict[str, Tensor], name: str) -> None:
        if self.is_tied:
            state.pop(f"{name}.output_projection.weight", None)

    def embed_at(self, tokens: Tensor, positions: Tensor, bound: int, rows: Transform | None = None) -> Tensor:
        """fairseq starts a text with </s>, and these models with a token of their own, if with any."""
        if self._start >= 0:
            tokens = tokens.masked_fill((positions == 0) & (tokens == self.dictionary.eos()), self._start)
        x = self.embed_tokens.weight[tokens] if rows is None else rows(tokens)
        return x.to(self.norm.weight.dtype) if self.embed_scale == 1 else x.float() * self.embed_scale

    def forward(
        self, prev_output_tokens: Tensor, encoder_out: Any = None, incremental_state: Any = None, **_: Any
    ) -> tuple[Tensor, dict[str, Any]]:
        length, device = prev_output_tokens.shape[1], prev_output_tokens.device
        start = 0 if incremental_state is None else length - 1
        positions = torch.arange(start, length, device=device)
        x = self.embed_at(prev_output_tokens[:, start:], positions, length)
        of_global = of_local = Rotation.at(positions.repeat(len(x)), self.frequencies.to(device))
        if self.local_frequencies is not None:
            of_local = Rotation.at(positions.repeat(len(x)), self.local_frequencies.to(device))
        for layer in self.layers:
            x = layer(x, of_global if layer.self_attention.window is None else of_local, incremental_state)
        logits = self.output_projection(self.norm(x))
        logits = logits if self.logit_cap is None else soft_capped(logits, self.logit_cap)
        logits[..., self.absent] = -math.inf
        return logits, {"attn": [None]}


@register_model(ARCHITECTURE, dataclass=LlamaConfig)
class LlamaModel(FairseqLanguageModel):
    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> LlamaModel:
        return cls(LlamaDecoder(cfg, task.target_dictionary))

    def fast_path_layout(self) -> TransformerLayout:
        decoder, like = self.decoder, self.decoder.norm.weight
        require_stock(self, (LlamaModel,), ("get_normalized_probs",))
        require_stock(decoder, (LlamaDecoder,), ("forward", "get_normalized_probs"))
        stack = StackLayout(
            [layer.layout() for layer in decoder.layers],
            decoder.norm.for_fast_path(),
            embed_at=decoder.embed_at,
            rotary_frequencies=decoder.frequencies.to(like.device),
            local_frequencies=None if decoder.local_frequencies is None else decoder.local_frequencies.to(like.device),
            score_cap=decoder.layers[0].self_attention.cap,
        )
        output, pad = decoder.output_projection, decoder.dictionary.pad()
        return TransformerLayout(
            stack, None, output, pad, decoder.absent, like.dtype, logit_cap=decoder.logit_cap, is_tied=decoder.is_tied
        )
