"""GPT-2 of any size, to fairseq's own Transformer language model."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...backports import zip
from ...models.folders.subwords import END_OF_TEXT
from .. import vocabulary
from ..converted import ACTIVATIONS, Converted
from ..pretrained import Pretrained
from ..transformer import ABSENT_LOGIT, FIRST_POSITION
from ..vocabulary import Numbering

DEFAULTS = {"n_embd": 768, "n_layer": 12, "n_head": 12}
_MASKS = r"h\.\d+\.attn\.(masked_)?bias"
_NORMS = {"ln_1": "self_attn_layer_norm", "ln_2": "final_layer_norm"}
_LINEAR = {
    "attn.c_attn": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "attn.c_proj": ("self_attn.out_proj",),
    "mlp.c_fc": ("fc1",),
    "mlp.c_proj": ("fc2",),
}


def convert(pretrained: Pretrained) -> Converted:
    config = pretrained.config
    original = pretrained.weights(r"transformer\.")
    embeddings, words = original["wte.weight"], vocabulary.byte_level(pretrained)
    # Its end of text becomes fairseq's </s>, and it has none of fairseq's other three symbols.
    ends: Any = config.get("eos_token_id")
    end = END_OF_TEXT if END_OF_TEXT in words.added else words.tokens.get(ends[0] if isinstance(ends, list) else ends)
    activation, width = config.get("activation_function", "gelu_new"), config["n_embd"]
    absent_row = _absent_row(original["ln_f.weight"], original["ln_f.bias"])
    obstacles = {
        f"its activation is {activation}": activation not in ACTIVATIONS,
        "it scales attention in another way": config.get("scale_attn_by_inverse_layer_idx")
        or not config.get("scale_attn_weights", True),
        "it attends to an encoder": config.get("add_cross_attention"),
        "its norms have another epsilon than 1e-5": config.get("layer_norm_epsilon", 1e-5) != 1e-5,
        "its embeddings are not shared": not torch.equal(original.get("lm_head.weight", embeddings), embeddings),
        f"it ends a text with {ends}": end is None,
        f"its tokenizer puts {words.frame} around a text": words.frame not in (None, [], [end]),
        "its last norm has no bias, as if it were untrained": not absent_row.isfinite().all(),
    }
    pretrained.refuse_any(obstacles)

    numbering = Numbering(words.with_spec(specials={end: "</s>"}), len(embeddings))
    table = numbering.reorder(embeddings, absent_row)
    weights = {
        "decoder.version": torch.tensor([3.0]),
        "decoder.embed_tokens.weight": table,
        "decoder.output_projection.weight": table,
        "decoder.embed_positions.weight": torch.cat([torch.zeros(FIRST_POSITION, width), original["wpe.weight"]]),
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
    reads_start = bool(words.frame or pretrained.tokenizer_config.get("add_bos_token"))
    return Converted(settings, weights, numbering, numbering, reads_start=reads_start, unneeded=_MASKS)


def _absent_row(gain: Tensor, bias: Tensor) -> Tensor:
    """An output row whose logit is always `ABSENT_LOGIT`, even in a fairseq without this package.

    The features are gain * z + bias, where z sums to zero, so their product with 1 / gain is a constant.
    """
    return ABSENT_LOGIT / (bias / gain).sum() / gain
