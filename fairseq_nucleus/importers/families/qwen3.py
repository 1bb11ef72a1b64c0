"""Qwen3: a Llama that norms its queries and keys."""

from __future__ import annotations

from .. import llama_family
from ..converted import Converted
from ..pretrained import Pretrained
from . import qwen2

DEFAULTS = {**qwen2.DEFAULTS, "head_dim": 128}


def convert(pretrained: Pretrained) -> Converted:
    windows, bias = llama_family.windows_of_qwen(pretrained.config), bool(pretrained.config.get("attention_bias"))
    return llama_family.convert(
        pretrained, windows, projection_bias=bias, attention_output_bias=bias, query_key_norm=True
    )
