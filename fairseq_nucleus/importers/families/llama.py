"""Llama 1 to 3, and the models that share its code, such as SmolLM2."""

from __future__ import annotations

from .. import llama_family
from ..converted import Converted
from ..pretrained import Pretrained

DEFAULTS = {**llama_family.DEFAULTS, "intermediate_size": 11008, "max_position_embeddings": 2048, "eos_token_id": 2}


def convert(pretrained: Pretrained) -> Converted:
    attention, ffn = bool(pretrained.config.get("attention_bias")), bool(pretrained.config.get("mlp_bias"))
    return llama_family.convert(pretrained, projection_bias=attention, attention_output_bias=attention, ffn_bias=ffn)
