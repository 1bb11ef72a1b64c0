"""Gemma 3: a Gemma 2 that norms its queries and keys, and whose layers with a window have their own rotary base."""

from __future__ import annotations

from .. import rotary
from ..converted import Converted
from ..pretrained import Pretrained
from . import gemma2

DEFAULTS = {
    **gemma2.DEFAULTS,
    **{"max_position_embeddings": 131072, "attn_logit_softcapping": None, "final_logit_softcapping": None},
    **{"rope_theta": 1e6, "rope_local_base_freq": 1e4, "sliding_window_pattern": 6},
}


def convert(pretrained: Pretrained) -> Converted:
    config = pretrained.config
    by_layer = dict(config.get("rope_parameters") or {})
    of_global = {"rope_theta": config["rope_theta"], **(by_layer.pop("full_attention", None) or {})}
    of_local = {"rope_theta": config["rope_local_base_freq"], **(by_layer.pop("sliding_attention", None) or {})}
    others = [name for name, value in by_layer.items() if value not in (None, "default")]
    local_kind, cap = rotary.kind_of(of_local), config["attn_logit_softcapping"]
    pretrained.refuse_any(
        {
            f"its rope_parameters have {', '.join(others)} for no kind of layer": others,
            f"its rope_type for sliding_attention is {local_kind}": local_kind != "default",
            f"its attn_logit_softcapping is {cap}, which transformers ignores in Gemma 3": cap,
        }
    )
    return gemma2.convert(
        pretrained,
        config["sliding_window_pattern"],
        rope={**of_global, **(config.get("rope_scaling") or {})},
        local_rope_theta=rotary.settings(pretrained, of_local)["rope_theta"],
        query_key_norm=True,
    )
