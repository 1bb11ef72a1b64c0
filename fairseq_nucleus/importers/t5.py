"""T5 and Flan-T5."""

from __future__ import annotations

import torch
from torch import Tensor

from ..checkpoints.file_names import SENTENCEPIECE_FILE
from ..checkpoints.tokenizers import SentencePiece
from ..errors import InputError
from ..models.t5 import ARCHITECTURE
from ..models.t5_modules import ACTIVATIONS
from .pretrained import Converted, Pretrained

_SENTINELS = 100
_ATTENTION = {"query": "q", "key": "k", "value": "v", "output": "o"}


def convert(pretrained: Pretrained) -> Converted:
    config = pretrained.config
    pieces_file = pretrained.require("spiece.model")
    pieces = SentencePiece(pieces_file).processor
    specials = (pieces.pad_id(), pieces.eos_id(), pieces.unk_id(), config.get("decoder_start_token_id") or 0)
    if specials != (0, 1, 2, 0) or config["vocab_size"] < len(pieces):
        raise InputError(f"{pretrained.name} does not have T5's pad, EOS, unknown and start tokens, or its vocabulary")
    # The embeddings go on past the pieces: sentinels, counted downwards, then rows that round the size up.
    symbols = [pieces.id_to_piece(i) for i in range(3, len(pieces))]
    extra = range(config["vocab_size"] - len(pieces))
    symbols += [f"<extra_id_{_SENTINELS - 1 - i}>" if i < _SENTINELS else f"<unused_{i}>" for i in extra]

    kind = config.get("feed_forward_proj", "relu")
    activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    if activation not in ACTIVATIONS:
        raise InputError(f"{pretrained.name} uses the activation {kind}, which cannot be imported")
    gated = kind.startswith("gated-")
    layers = {
        "encoder": config["num_layers"],
        "decoder": config.get("num_decoder_layers") or config["num_layers"],
    }

    original = pretrained.weights()
    shared = original["shared.weight"]
    tied = torch.equal(original.get("lm_head.weight", shared), shared)
    embeddings = _with_bos_row(shared)
    weights = {"decoder.output_projection.weight": embeddings if tied else _with_bos_row(original["lm_head.weight"])}
    for stack, count in layers.items():
        weights[f"{stack}.embed_tokens.weight"] = embeddings
        for ours, theirs in _names(stack, count, gated).items():
            weights[f"{stack}.{ours}.weight"] = original[f"{stack}.{theirs}.weight"]
    settings = {
        "arch": ARCHITECTURE,
        "bpe": "sentencepiece",
        "sentencepiece_model": SENTENCEPIECE_FILE,
        "embed_dim": config["d_model"],
        "ffn_dim": config["d_ff"],
        "heads": config["num_heads"],
        "head_dim": config["d_kv"],
        "encoder_layers": layers["encoder"],
        "decoder_layers": layers["decoder"],
        "activation": activation,
        "gated": gated,
        "tied_output": tied,
        "scale_output": config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True)),
        "position_buckets": config.get("relative_attention_num_buckets", 32),
        "position_max_distance": config.get("relative_attention_max_distance", 128),
        "norm_eps": config.get("layer_norm_epsilon", 1e-6),
    }
    return Converted(settings, weights, symbols, {SENTENCEPIECE_FILE: pieces_file})


def _with_bos_row(table: Tensor) -> Tensor:
    """fairseq's ids are T5's plus one: <s>, then <pad>, </s> and <unk> in T5's own order."""
    return torch.cat([torch.zeros_like(table[:1]), table])


def _names(stack: str, layers: int, gated: bool) -> dict[str, str]:
    """Our modules' names, with transformers'."""
    blocks = [("self_attention", "SelfAttention", _ATTENTION)]
    if stack == "decoder":
        blocks.append(("cross_attention", "EncDecAttention", _ATTENTION))
    up = {"up": "wi_0", "gate": "wi_1"} if gated else {"up": "wi"}
    blocks.append(("feed_forward", "DenseReluDense", {**up, "down": "wo"}))
    names = {
        "norm": "final_layer_norm",
        "position_bias": "block.0.layer.0.SelfAttention.relative_attention_bias",
    }
    for layer in range(layers):
        for place, (block, their_block, parts) in enumerate(blocks):
            ours, theirs = f"layers.{layer}.{block}", f"block.{layer}.layer.{place}"
            names[f"{ours}.norm"] = f"{theirs}.layer_norm"
            names |= {f"{ours}.{part}": f"{theirs}.{their_block}.{their_part}" for part, their_part in parts.items()}
    return names
