"""Mistral: a Llama whose layers may all have a sliding window."""

from __future__ import annotations

from .. import llama_family
from ..converted import Converted
from ..pretrained import Pretrained

DEFAULTS = {
    **llama_family.DEFAULTS,
    **{"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072},
    **{"sliding_window": 4096, "eos_token_id": 2},
}


def convert(pretrained: Pretrained) -> Converted:
    config = pretrained.config
    kind = "sliding_attention" if config["sliding_window"] else "full_attention"
    return llama_family.convert(pretrained, config.get("layer_types") or [kind] * config["num_hidden_layers"])
