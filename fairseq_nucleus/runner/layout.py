"""How a Transformer is built, as the fast path needs to know it, and how that is read from fairseq's own."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

import torch
import torch.nn.functional as F
from fairseq.models import BaseFairseqModel, FairseqDecoder
from fairseq.models.speech_to_text.s2t_transformer import S2TTransformerModel, TransformerDecoderScriptable
from fairseq.models.transformer import TransformerDecoderBase, TransformerEncoderBase, TransformerModelBase
from fairseq.modules import MultiheadAttention, gelu_accurate
from fairseq.modules.transformer_layer import TransformerDecoderLayerBase, TransformerEncoderLayerBase
from torch import Tensor, nn

from ..backports import cache
from ..conventions import SpecialTokens
from ..devices import power_of_two

Transform = Callable[[Tensor], Tensor]
gelu_tanh: Transform = partial(F.gelu, approximate="tanh")

_NORMALIZE = ("get_normalized_probs", "get_normalized_probs_scriptable")
_DECODE = ("forward", "extract_features", "extract_features_scriptable", "output_layer")
_ENCODE = (
    "forward",
    "forward_scriptable",
    "forward_torchscript",
    "forward_non_torchscript",
    "forward_embedding",
)
_USUAL_POSITIONS = 256
_LAYER_OPTIONS = ("cross_self_attention", "c_attn", "attn_ln", "ffn_layernorm", "w_resid")


@dataclass
class AttentionLayout:
    norm: Transform
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    output: nn.Linear
    heads: int
    scale: float
    # These norm each head [N, head size]. A model has both or neither.
    query_norm: Transform | None = None
    key_norm: Transform | None = None
    window: int | None = None  # A token sees only this many keys, its own included.
    rotates_first: bool = False  # Whether the rotary embedding comes before the heads' norms.
    output_norm: Transform | None = None  # of the block's result, before the residual is added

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
    output_norm: Transform | None = None  # of the block's result, before the residual is added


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
    local_frequencies: Tensor | None = None  # the same for a decoder's layers with a window, if they have their own
    score_cap: float | None = None  # the soft cap on a decoder's self-attention scores


@dataclass
class TransformerLayout:
    decoder: StackLayout
    encoder: StackLayout | None  # It is None if the model has none, or runs its own.
    output: nn.Linear | None  # It is None if the model normalizes the hidden states itself.
    pad: int
    absent_tokens: tuple[int, ...] = ()  # Their probability is exactly zero.
    dtype: torch.dtype | None = None  # of the arithmetic, if the matrices may be stored in fewer bits
    logit_cap: float | None = None  # the soft cap on the output layer's logits
    # Whether the embeddings are the output layer's matrix. `embed_at` is then given `rows`, which looks tokens up.
    is_tied: bool = False


class Unsupported(Exception):
    """Names what the fast path does not serve."""


def layout_of(model: Any) -> TransformerLayout:
    """An architecture that is not fairseq's Transformer offers its own with a `fast_path_layout` method."""
    for module in model.modules():
        if module.training or getattr(module, "apply_during_inference", False):
            raise Unsupported("dropout at inference")
        # Quantization noise is a hook that does nothing at inference.
        hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
        if any(getattr(hook, "__module__", "") != "fairseq.modules.quant_noise" for hook in hooks):
            raise Unsupported(f"a hook on {type(module).__name__}")
    if hasattr(model, "fast_path_layout"):
        return model.fast_path_layout()
    decoder = getattr(model, "decoder", model)
    require_stock(decoder, (TransformerDecoderBase, TransformerDecoderScriptable), _DECODE)
    require_stock(decoder, (FairseqDecoder,), _NORMALIZE)
    require_stock(model, (BaseFairseqModel, TransformerModelBase, S2TTransformerModel), _NORMALIZE)
    try:
        encoder = _encoder(getattr(model, "encoder", None))
    except Unsupported:
        encoder = None
    output = linear(decoder.output_projection) if decoder.adaptive_softmax is None else None
    stack, absent = _decoder(decoder, hasattr(model, "encoder")), SpecialTokens.of(model).absent
    return TransformerLayout(stack, encoder, output, decoder.padding_idx, absent)


def require_stock(module: Any, classes: tuple[type, ...], methods: tuple[str, ...] = ("forward",)) -> None:
    """`module` must be one of `classes`, with none of `methods` replaced."""
    if not isinstance(module, classes):
        raise Unsupported(type(module).__name__)
    for name in methods:
        stock = [getattr(cls, name, None) for cls in classes]
        if name in vars(module) or getattr(type(module), name, None) not in stock:
            raise Unsupported(f"{type(module).__name__}, which has its own {name}")


def linear(module: Any) -> nn.Linear:
    require_stock(module, (nn.Linear,))
    return module


def _then(x: Tensor, *modules: Any) -> Tensor:
    for module in modules:
        x = x if module is None else module(x)
    return x


def _encoder(encoder: Any) -> StackLayout:
    require_stock(encoder, (TransformerEncoderBase,), _ENCODE)
    return StackLayout(
        embed=lambda tokens: encoder.forward_embedding(tokens)[0],
        layers=[_layer(layer, TransformerEncoderLayerBase, False) for layer in encoder.layers],
        finish=lambda x: _then(x, encoder.layer_norm),
    )


def _decoder(decoder: Any, has_encoder: bool) -> StackLayout:
    @cache
    def position_table(size: int) -> Tensor:
        size = min(size, decoder.max_positions())
        any_text = torch.full((1, size), decoder.padding_idx + 1, device=next(decoder.parameters()).device)
        return decoder.embed_positions(any_text)[0]

    def embed_at(tokens: Tensor, positions: Tensor, bound: int) -> Tensor:
        x = decoder.embed_tokens(tokens[:, None])[:, 0]
        x = _then(
            x if decoder.embed_scale == 1 else x * decoder.embed_scale, decoder.quant_noise, decoder.project_in_dim
        )
        if decoder.embed_positions is not None:
            x += position_table(power_of_two(max(bound, _USUAL_POSITIONS))).index_select(0, positions)
        return _then(x, decoder.layernorm_embedding)

    return StackLayout(
        layers=[_layer(layer, TransformerDecoderLayerBase, has_encoder) for layer in decoder.layers],
        finish=lambda x: _then(x, decoder.layer_norm, decoder.project_out_dim),
        embed_at=embed_at,
    )


def _layer(layer: Any, stock: type, has_encoder: bool) -> LayerLayout:
    require_stock(layer, (stock,), ("forward", "residual_connection"))
    for option in _LAYER_OPTIONS:
        value = getattr(layer, option, None)
        if value is not None and value is not False:
            raise Unsupported(f"a layer with {option}")
    # The same function, in one pass where fairseq's takes eight.
    activation = gelu_tanh if layer.activation_fn is gelu_accurate else layer.activation_fn
    attends = has_encoder and layer.encoder_attn is not None
    return LayerLayout(
        _attention(layer.self_attn, layer.self_attn_layer_norm),
        _attention(layer.encoder_attn, layer.encoder_attn_layer_norm) if attends else None,
        FeedForwardLayout(layer.final_layer_norm, linear(layer.fc1), activation, linear(layer.fc2)),
        layer.normalize_before,
    )


def _attention(attention: Any, norm: nn.Module) -> AttentionLayout:
    require_stock(attention, (MultiheadAttention,), ("forward", "apply_sparse_mask"))
    pruned = attention.num_heads * attention.head_dim != attention.out_proj.out_features
    if attention.bias_k is not None or attention.add_zero_attn or getattr(attention, "use_xformers", 0) or pruned:
        raise Unsupported("attention with extra keys, pruned heads or xformers")
    return AttentionLayout(
        norm,
        linear(attention.q_proj),
        linear(attention.k_proj),
        linear(attention.v_proj),
        linear(attention.out_proj),
        attention.num_heads,
        attention.scaling,
    )
