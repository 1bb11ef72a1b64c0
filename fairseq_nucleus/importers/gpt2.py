"""GPT-2 of any size, to fairseq's own Transformer language model."""

from __future__ import annotations

import torch
from torch import Tensor

from ..conventions import SpecialTokens
from ..errors import InputError
from .pretrained import ACTIVATIONS, Converted, Pretrained

_ABSENT = (0, 1, 3)  # fairseq's <s>, <pad> and <unk>. Its </s> is GPT-2's end of text.
_EOS = 2
_ABSENT_LOGIT = -1e4
_FIRST_POSITION = 2  # fairseq counts from the index of <pad> plus one
_NORMS = {"ln_1": "self_attn_layer_norm", "ln_2": "final_layer_norm"}
_LINEAR = {
    "attn.c_attn": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "attn.c_proj": ("self_attn.out_proj",),
    "mlp.c_fc": ("fc1",),
    "mlp.c_proj": ("fc2",),
}


def convert(pretrained: Pretrained) -> Converted:
    config = pretrained.config
    original = {key.removeprefix("transformer."): value for key, value in pretrained.weights().items()}
    embeddings, end_of_text = original["wte.weight"], config["eos_token_id"]
    activation, width = config.get("activation_function", "gelu_new"), config["n_embd"]
    absent_row = _absent_row(original["ln_f.weight"], original["ln_f.bias"])
    obstacles = {
        f"its activation is {activation}": activation not in ACTIVATIONS,
        "it scales attention in another way": config.get("scale_attn_by_inverse_layer_idx")
        or not config.get("scale_attn_weights", True),
        "it attends to an encoder": config.get("add_cross_attention"),
        "its norms have another epsilon than 1e-5": config.get("layer_norm_epsilon", 1e-5) != 1e-5,
        "its embeddings are not shared": not torch.equal(original.get("lm_head.weight", embeddings), embeddings),
        f"it ends a text with {end_of_text}": end_of_text not in range(len(embeddings)),
        "its last norm has no bias, as if it were untrained": not absent_row.isfinite().all(),
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise InputError(f"{pretrained.name} does not fit fairseq's language model: {obstacle}")

    numbers = [number for number in range(len(embeddings)) if number != end_of_text]
    table = torch.cat([absent_row.expand(len(_ABSENT) + 1, -1), embeddings[numbers]])
    table[_EOS] = embeddings[end_of_text]
    weights = {
        "decoder.version": torch.tensor([3.0]),
        "decoder.embed_tokens.weight": table,
        "decoder.output_projection.weight": table,
        "decoder.embed_positions.weight": torch.cat([torch.zeros(_FIRST_POSITION, width), original["wpe.weight"]]),
    }
    for kind in ("weight", "bias"):
        weights[f"decoder.layer_norm.{kind}"] = original[f"ln_f.{kind}"]
        for layer in range(config["n_layer"]):
            for old, new in _NORMS.items():
                weights[f"decoder.layers.{layer}.{new}.{kind}"] = original[f"h.{layer}.{old}.{kind}"]
            for old, names in _LINEAR.items():
                parts = original[f"h.{layer}.{old}.{kind}"].t().chunk(len(names))  # transformers has inputs first
                for new, part in zip(names, parts, strict=True):
                    weights[f"decoder.layers.{layer}.{new}.{kind}"] = part.clone(memory_format=torch.contiguous_format)
    settings = {
        "task": "language_modeling",
        "arch": "transformer_lm",
        "bpe": "gpt2",
        "decoder_normalize_before": True,
        "activation_fn": ACTIVATIONS[activation],
        "decoder_layers": config["n_layer"],
        "decoder_attention_heads": config["n_head"],
        "decoder_ffn_embed_dim": config.get("n_inner") or 4 * width,
        **dict.fromkeys(("decoder_embed_dim", "decoder_input_dim", "decoder_output_dim"), width),
        **dict.fromkeys(("max_target_positions", "tokens_per_sample"), len(original["wpe.weight"])),
        **dict.fromkeys(("decoder_learned_pos", "no_scale_embedding", "share_decoder_input_output_embed"), True),
    }
    tokens = SpecialTokens(reads_start=False, absent=_ABSENT)
    return Converted(settings, weights, list(map(str, numbers)), pretrained.byte_level_bpe(), {"min_len": 0}, tokens)


def _absent_row(gain: Tensor, bias: Tensor) -> Tensor:
    """An output row whose logit is always `_ABSENT_LOGIT`, even in a fairseq without this package.

    The features are gain * z + bias, where z sums to zero, so their product with 1 / gain is a constant.
    """
    return _ABSENT_LOGIT / (bias / gain).sum() / gain
