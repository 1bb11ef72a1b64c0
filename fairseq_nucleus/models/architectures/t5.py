"""T5 (Raffel et al. 2020) and Flan-T5 as an ordinary fairseq model, for decoding."""

# No postponed annotations here: fairseq reads the config's field types.
import math
from dataclasses import dataclass
from typing import Any, Dict, List, Optional, Tuple

import torch
import torch.nn.functional as F
from fairseq.dataclass import FairseqDataclass
from fairseq.incremental_decoding_utils import with_incremental_state
from fairseq.models import FairseqEncoder, FairseqEncoderDecoderModel, FairseqIncrementalDecoder, register_model
from torch import Tensor, nn

from ... import devices
from ...conventions import SpecialTokens
from ...errors import InputError
from ...runner.layout import (
    AttentionLayout,
    FeedForwardLayout,
    LayerLayout,
    StackLayout,
    TransformerLayout,
    gelu_tanh,
    require_stock,
)
from .parts import RMSNorm, option

ACTIVATIONS: Dict[str, Any] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_new": gelu_tanh,
}

ARCHITECTURE = "nucleus_t5"


class PositionBias(nn.Embedding):
    """A learned bias for each head and bucket of distance: exact when near, logarithmic when far."""

    def __init__(self, cfg: Any, bidirectional: bool) -> None:
        super().__init__(cfg.position_buckets, cfg.heads)
        self.reach = cfg.position_max_distance
        offsets = torch.arange(-self.reach, self.reach + 1)
        count = cfg.position_buckets // 2 if bidirectional else cfg.position_buckets
        distance = offsets.abs() if bidirectional else (-offsets).clamp(min=0)
        near = count // 2
        far = near + (torch.log(distance.clamp(min=1) / near) / math.log(self.reach / near) * (count - near)).long()
        buckets = torch.where(distance < near, distance, far.clamp(max=count - 1))
        self.buckets: Tensor
        self.register_buffer("buckets", buckets + count * (offsets > 0) * bidirectional, persistent=False)

    def forward(self, offsets: Tensor) -> Tensor:
        """Key position minus query position [...] to [heads, ...]."""
        return super().forward(self.buckets[offsets.clamp(-self.reach, self.reach) + self.reach]).movedim(-1, 0)


@with_incremental_state
class T5Attention(nn.Module):
    get_incremental_state: Any
    set_incremental_state: Any

    def __init__(self, cfg: Any, cross: bool) -> None:
        super().__init__()
        self.heads, self.cross = cfg.heads, cross
        inner = cfg.heads * cfg.head_dim
        self.norm = RMSNorm(cfg.embed_dim, cfg.norm_eps)
        self.query = nn.Linear(cfg.embed_dim, inner, bias=False)
        self.key = nn.Linear(cfg.embed_dim, inner, bias=False)
        self.value = nn.Linear(cfg.embed_dim, inner, bias=False)
        self.output = nn.Linear(inner, cfg.embed_dim, bias=False)

    def forward(
        self,
        x: Tensor,
        bias: Tensor,
        state: Any = None,
        source: Optional[Tensor] = None,
        need_weights: bool = False,
    ) -> Tuple[Tensor, Optional[Tensor]]:
        """x [B, T, C] after the block, and the heads' mean weights [B, T, keys] if needed."""

        def by_head(projection: nn.Linear, inputs: Tensor) -> Tensor:
            return projection(inputs).unflatten(2, (self.heads, -1)).transpose(1, 2)

        normed = self.norm(x)
        cache = self.get_incremental_state(state, "cache")
        if cache is None or not self.cross:
            inputs = normed if source is None else source
            new = {"keys": by_head(self.key, inputs), "values": by_head(self.value, inputs)}
            cache = {n: t.contiguous() if cache is None else torch.cat([cache[n], t], 2) for n, t in new.items()}
            self.set_incremental_state(state, "cache", cache)
        queries = by_head(self.query, normed)
        mixed = devices.attention(queries, cache["keys"], cache["values"], bias)
        weights = (queries @ cache["keys"].mT + bias).float().softmax(-1).mean(1) if need_weights else None
        return x + self.output(mixed.transpose(1, 2).flatten(2)), weights

    def reorder_incremental_state(self, state: Any, new_order: Tensor) -> None:
        cache = self.get_incremental_state(state, "cache")
        # Like fairseq's attention, assume that the same number of rows means the same sources.
        if cache is not None and not (self.cross and len(cache["keys"]) == len(new_order)):
            self.set_incremental_state(state, "cache", {n: t.index_select(0, new_order) for n, t in cache.items()})

    def layout(self) -> AttentionLayout:
        return AttentionLayout(
            self.norm.for_fast_path(), self.query, self.key, self.value, self.output, self.heads, scale=1.0
        )


class T5FeedForward(nn.Module):
    def __init__(self, cfg: Any) -> None:
        super().__init__()
        self.norm = RMSNorm(cfg.embed_dim, cfg.norm_eps)
        self.activation = ACTIVATIONS[cfg.activation]
        self.up = nn.Linear(cfg.embed_dim, cfg.ffn_dim, bias=False)
        self.gate = nn.Linear(cfg.embed_dim, cfg.ffn_dim, bias=False) if cfg.gated else None
        self.down = nn.Linear(cfg.ffn_dim, cfg.embed_dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        dtype = torch.float32 if normed.dtype == torch.float16 else normed.dtype  # T5's values overflow float16 here
        hidden = self.activation(self.up(normed).to(dtype))
        return x + F.linear(hidden if self.gate is None else hidden * self.gate(normed), self.down.weight.to(dtype))

    def layout(self) -> FeedForwardLayout:
        return FeedForwardLayout(self.norm.for_fast_path(), self.up, self.activation, self.down, self.gate)


class T5Layer(nn.Module):
    def __init__(self, cfg: Any, in_decoder: bool) -> None:
        super().__init__()
        self.self_attention = T5Attention(cfg, cross=False)
        self.cross_attention = T5Attention(cfg, cross=True) if in_decoder else None
        self.feed_forward = T5FeedForward(cfg)

    def layout(self) -> LayerLayout:
        cross = None if self.cross_attention is None else self.cross_attention.layout()
        return LayerLayout(
            self.self_attention.layout(), cross, self.feed_forward.layout(), pre_norm=True, overflows_half=True
        )


@dataclass
class T5Config(FairseqDataclass):
    embed_dim: int = option(512, "model width")
    ffn_dim: int = option(2048, "feed-forward width")
    heads: int = option(8, "attention heads")
    head_dim: int = option(64, "width of a head")
    encoder_layers: int = option(6, "encoder layers")
    decoder_layers: int = option(6, "decoder layers")
    activation: str = option("relu", "relu, gelu or gelu_new")
    gated: bool = option(False, "gate the feed-forward layers")
    tied_output: bool = option(False, "use the embeddings as the output layer")
    scale_output: bool = option(False, "divide the features by the square root of the width")
    position_buckets: int = option(32, "buckets of relative position")
    position_max_distance: int = option(128, "the distance at which the last bucket starts")
    norm_eps: float = option(1e-6, "added to the variance in each norm")
    separate_embeddings: bool = option(False, "give the decoder embeddings of its own")


def _padding_bias(padding: Tensor, like: Tensor) -> Tensor:
    """[B, T] to [B, 1, 1, T]."""
    return torch.zeros_like(padding, dtype=like.dtype).masked_fill(padding, -math.inf)[:, None, None]


class T5Encoder(FairseqEncoder):
    def __init__(self, cfg: Any, dictionary: Any, embed_tokens: nn.Embedding) -> None:
        super().__init__(dictionary)
        self.embed_tokens = embed_tokens
        self.position_bias = PositionBias(cfg, bidirectional=True)
        self.layers: Any = nn.ModuleList(T5Layer(cfg, in_decoder=False) for _ in range(cfg.encoder_layers))
        self.norm = RMSNorm(cfg.embed_dim, cfg.norm_eps)

    def embed(self, tokens: Tensor) -> Tensor:
        """The layers add up in float32, whatever their own precision."""
        return self.embed_tokens(tokens).float()

    def forward(self, src_tokens: Tensor, src_lengths: Any = None, **_: Any) -> Dict[str, List[Tensor]]:
        x = self.embed(src_tokens)
        padding = src_tokens == self.dictionary.pad()
        positions = torch.arange(x.shape[1], device=x.device)
        padding_bias = _padding_bias(padding, self.norm.weight)
        bias = self.position_bias(positions - positions[:, None]).contiguous() + padding_bias
        for layer in self.layers:
            x = layer.feed_forward(layer.self_attention(x, bias)[0])
        return {"encoder_out": [self.norm(x)], "encoder_padding_mask": [padding]}  # both batch first

    def reorder_encoder_out(self, encoder_out: Dict[str, List[Tensor]], new_order: Tensor) -> Dict[str, List[Tensor]]:
        return {name: [value.index_select(0, new_order)] for name, (value,) in encoder_out.items()}


class T5Decoder(FairseqIncrementalDecoder):
    def __init__(self, cfg: Any, dictionary: Any, embed_tokens: nn.Embedding) -> None:
        super().__init__(dictionary)
        self.embed_tokens = embed_tokens
        self.position_bias = PositionBias(cfg, bidirectional=False)
        self.layers: Any = nn.ModuleList(T5Layer(cfg, in_decoder=True) for _ in range(cfg.decoder_layers))
        self.norm = RMSNorm(cfg.embed_dim, cfg.norm_eps)
        self.output_scale = cfg.embed_dim**-0.5 if cfg.scale_output else 1.0
        self.output_projection = nn.Linear(cfg.embed_dim, len(dictionary), bias=False)
        if cfg.tied_output:
            self.output_projection.weight = embed_tokens.weight
        self.need_attn = False

    def embed_at(self, tokens: Tensor, positions: Tensor, bound: int) -> Tensor:
        """fairseq starts decoding from EOS, and T5 from its pad."""
        return self.embed_tokens(tokens.masked_fill(positions == 0, self.dictionary.pad())).float()

    def forward(
        self, prev_output_tokens: Tensor, encoder_out: Any = None, incremental_state: Any = None, **_: Any
    ) -> Tuple[Tensor, Dict[str, Any]]:
        length = prev_output_tokens.shape[1]
        start = 0 if incremental_state is None else length - 1
        positions = torch.arange(length, device=prev_output_tokens.device)
        x = self.embed_at(prev_output_tokens[:, start:], positions[start:], length)
        offsets = positions - positions[start:, None]
        self_bias = self.position_bias(offsets).masked_fill(offsets > 0, -math.inf)[None].contiguous()
        (source,), (padding,) = encoder_out["encoder_out"], encoder_out["encoder_padding_mask"]
        source_bias = _padding_bias(padding, self.norm.weight)
        for layer in self.layers:
            x, _weights = layer.self_attention(x, self_bias, incremental_state)
            wanted = self.need_attn and layer is self.layers[-1]
            x, weights = layer.cross_attention(x, source_bias, incremental_state, source, wanted)
            x = layer.feed_forward(x)
        logits = self.output_projection(self.norm(x) * self.output_scale)
        logits[..., self.dictionary.bos()] = -math.inf  # T5 has no <s>
        return logits, {"attn": [weights]}

    def make_generation_fast_(self, need_attn: bool = False, **_: Any) -> None:
        self.need_attn = bool(need_attn)


@register_model(ARCHITECTURE, dataclass=T5Config)
class T5Model(FairseqEncoderDecoderModel):
    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "T5Model":
        dictionary = task.target_dictionary
        if task.source_dictionary != dictionary:
            raise InputError("T5 needs the same source and target dictionary: use those of its model folder")
        embed_tokens = nn.Embedding(len(dictionary), cfg.embed_dim)
        is_separate = getattr(cfg, "separate_embeddings", False)
        of_targets = nn.Embedding(len(dictionary), cfg.embed_dim) if is_separate else embed_tokens
        model = cls(T5Encoder(cfg, dictionary, embed_tokens), T5Decoder(cfg, dictionary, of_targets))
        SpecialTokens(absent=(dictionary.bos(),)).attach_to(model)
        return model

    def fast_path_layout(self) -> TransformerLayout:
        encoder, decoder = self.encoder, self.decoder
        require_stock(self, (T5Model,), ("get_normalized_probs",))
        require_stock(encoder, (T5Encoder,))
        require_stock(decoder, (T5Decoder,), ("forward", "get_normalized_probs"))
        last_norm = decoder.norm.for_fast_path()
        return TransformerLayout(
            decoder=StackLayout(
                [layer.layout() for layer in decoder.layers],
                lambda x: last_norm(x).mul_(decoder.output_scale),
                decoder.position_bias,
                embed_at=decoder.embed_at,
            ),
            encoder=StackLayout(
                [layer.layout() for layer in encoder.layers],
                encoder.norm.for_fast_path(),
                encoder.position_bias,
                embed=encoder.embed,
            ),
            output=decoder.output_projection,
            pad=decoder.dictionary.pad(),
            absent_tokens=(decoder.dictionary.bos(),),
        )
