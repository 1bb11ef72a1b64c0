"""Qwen2 and Qwen2.5: a Llama with biases on its queries, keys and values."""

from __future__ import annotations

from .. import llama_family
from ..converted import Converted
from ..pretrained import Pretrained

DEFAULTS = {
    **llama_family.DEFAULTS,
    **{"intermediate_size": 22016, "num_key_value_heads": 32, "max_position_embeddings": 32768},
    "sliding_window": 4096,
}


def convert(pretrained: Pretrained) -> Converted:
    return llama_family.convert(pretrained, llama_family.windows_of_qwen(pretrained.config), projection_bias=True)
