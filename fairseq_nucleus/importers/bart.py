"""BART, to fairseq's own architecture. transformers kept fairseq's token order and most of its names."""

from __future__ import annotations

import torch

from ..errors import InputError
from .pretrained import ACTIVATIONS, Converted, Pretrained

_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
_BOS, _EOS = 0, 2


def convert(pretrained: Pretrained) -> Converted:
    config, generation = pretrained.config, pretrained.generation_config()
    vocabulary = pretrained.read_json("vocab.json")
    forced = generation.get("forced_bos_token_id", _BOS if config.get("force_bos_token_to_be_generated") else None)
    activation = config.get("activation_function", "gelu")
    original = {key.removeprefix("model."): value for key, value in pretrained.weights().items()}
    embeddings = original.get("shared.weight", original.get("decoder.embed_tokens.weight"))
    if embeddings is None:
        raise KeyError("shared.weight")
    tables = ("lm_head.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
    obstacles = {
        "its special tokens are numbered differently": [vocabulary.get(s) for s in _SPECIALS] != [0, 1, 2, 3],
        "it does not start decoding from </s>": generation.get("decoder_start_token_id", _EOS) != _EOS,
        f"it forces the first token to be {forced}": forced not in (None, _BOS),
        f"its activation is {activation}": activation not in ACTIVATIONS,
        "its output layer has a bias": bool(original.get("final_logits_bias", torch.zeros(1)).any()),
        "its embeddings are not shared": not all(torch.equal(original.get(t, embeddings), embeddings) for t in tables),
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise InputError(f"{pretrained.name} does not fit fairseq's BART: {obstacle}")

    weights = {key: value for key, value in original.items() if key.startswith(("encoder.", "decoder."))}
    weights["decoder.output_projection.weight"] = embeddings
    settings = {
        "arch": "bart_large",
        "bpe": "gpt2",
        "activation_fn": ACTIVATIONS[activation],
        "no_scale_embedding": not config.get("scale_embedding", False),
        "max_source_positions": config["max_position_embeddings"],
        "max_target_positions": config["max_position_embeddings"],
    }
    for stack in ("encoder", "decoder"):
        weights[f"{stack}.embed_tokens.weight"] = embeddings
        weights[f"{stack}.version"] = torch.tensor([3.0])
        settings[f"{stack}_embed_dim"] = config["d_model"]
        settings[f"{stack}_ffn_embed_dim"] = config[f"{stack}_ffn_dim"]
        settings[f"{stack}_layers"] = config[f"{stack}_layers"]
        settings[f"{stack}_attention_heads"] = config[f"{stack}_attention_heads"]
    # With transformers' vocabulary as the BPE's table, a token's number is its index in the dictionary.
    symbols = [str(index) for index in range(len(_SPECIALS), len(embeddings))]
    return Converted(
        settings, weights, symbols, pretrained.byte_level_bpe(), {"force_bos": True} if forced == _BOS else {}
    )
