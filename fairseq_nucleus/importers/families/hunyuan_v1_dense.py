"""Hunyuan's dense models, such as Hunyuan-MT: a Llama that norms its queries and keys after it has rotated them."""

from __future__ import annotations

from .. import llama_family, rotary
from ..converted import Converted
from ..pretrained import Pretrained

DEFAULTS = {
    **llama_family.DEFAULTS,
    **{"intermediate_size": 11008, "max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "eos_token_id": 2},
}
# Switches of Tencent's own code, with the values that transformers takes for granted.
_ASSUMED = {"use_qk_norm": True, "use_rotary_pos_emb": True, "use_cla": False, "add_classification_head": False}


def convert(pretrained: Pretrained) -> Converted:
    config, rope = pretrained.config, rotary.stored(pretrained.config)
    for name, assumed in _ASSUMED.items():
        pretrained.refuse_any({f"its {name} is {str(not assumed).lower()}": config.get(name, assumed) != assumed})
    norm, bias = config.get("norm_type", "rms"), bool(config.get("attention_bias"))
    pretrained.refuse_any({f"its norm_type is {norm}": norm not in ("rms", "hf_rms")})
    config["head_dim"] = config.get("head_dim") or config.get("attention_head_dim")
    if rotary.kind_of(rope) == "dynamic" and rope.get("alpha"):  # Despite its name, it only sets a larger base.
        size = llama_family.head_size(config)
        rope.update(rope_type="default", rope_theta=rope["rope_theta"] * rope.pop("alpha") ** (size / (size - 2)))
    return llama_family.convert(
        pretrained, rope=rope, query_key_norm=True, rotates_first=True, projection_bias=bias, attention_output_bias=bias
    )
