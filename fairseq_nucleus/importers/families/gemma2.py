"""Gemma 2 and Tower+ 9B: a Llama with norms after its blocks, soft caps, and a window in every other layer."""

from __future__ import annotations

from typing import Any

from .. import llama_family
from ..converted import Converted
from ..pretrained import Pretrained

DEFAULTS = {
    **{"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "tie_word_embeddings": True},
    **{"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256},
    **{"hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 8192, "sliding_window": 4096},
    **{"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0, "eos_token_id": 1},
    **{"rms_norm_eps": 1e-6, "rope_theta": 1e4},
}


def convert(pretrained: Pretrained, global_every: int = 2, **switches: Any) -> Converted:
    config, bias = pretrained.config, bool(pretrained.config.get("attention_bias"))
    pretrained.refuse_any({"its use_bidirectional_attention is true": config.get("use_bidirectional_attention")})
    numbers = range(1, config["num_hidden_layers"] + 1)
    usual = ["sliding_attention" if number % global_every else "full_attention" for number in numbers]
    return llama_family.convert(
        pretrained,
        config.get("layer_types") or usual,
        activation_key="hidden_activation",
        gemma_norms=True,
        embed_scale=config["hidden_size"] ** 0.5,
        query_scale=config["query_pre_attn_scalar"] ** -0.5,
        score_cap=config["attn_logit_softcapping"] or 0.0,
        logit_cap=config["final_logit_softcapping"] or 0.0,
        projection_bias=bias,
        attention_output_bias=bias,
        **switches,
    )
