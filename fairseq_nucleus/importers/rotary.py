"""A config's rotary embedding as settings of `LlamaConfig`."""

from __future__ import annotations

import math
from typing import Any

from .pretrained import Pretrained

_ORIGINAL = "original_max_position_embeddings"
_KINDS = ("default", "linear", "llama3", "yarn")
_OF_ANY = ("rope_type", "type", "rope_theta", "partial_rotary_factor", "factor", _ORIGINAL)
# As in transformers, each of these does nothing under another rope_type.
_OF_LLAMA3 = ("low_freq_factor", "high_freq_factor")
_OF_YARN = ("beta_fast", "beta_slow", "attention_factor", "mscale", "mscale_all_dim", "truncate")


def stored(config: dict[str, Any]) -> dict[str, Any]:
    """As transformers 5 spells it, from that spelling or the older one."""
    return {"rope_theta": config["rope_theta"], **(config.get("rope_scaling") or config.get("rope_parameters") or {})}


def kind_of(rope: dict[str, Any]) -> str:
    return rope.get("rope_type", rope.get("type", "default"))


def settings(pretrained: Pretrained, rope: dict[str, Any]) -> dict[str, Any]:
    config, kind, factor = pretrained.config, kind_of(rope), rope.get("factor")
    unknown = sorted(rope.keys() - {*_OF_ANY, *_OF_LLAMA3, *_OF_YARN})
    share = rope.get("partial_rotary_factor", config.get("partial_rotary_factor"))
    is_factor = isinstance(factor, (int, float)) and factor > 0
    pretrained.refuse_any(
        {
            f"its rope_type is {kind}": kind not in _KINDS,
            f"its rotary embedding has {', '.join(unknown)}": unknown,
            f"its rotary embedding's factor is {factor}": kind != "default" and not is_factor,
            "its rotary embedding's truncate is false": not rope.get("truncate", True),
            f"its partial_rotary_factor is {share}": share not in (None, 1),
            "its rope_interleaved is true": config.get("rope_interleaved"),
        }
    )
    ours: dict[str, Any] = {"rope_theta": float(rope["rope_theta"])}
    if kind == "default":
        return ours
    original = config.get(_ORIGINAL) or rope.get(_ORIGINAL) or config["max_position_embeddings"]
    ours.update(rope_type=kind, rope_factor=rope["factor"], rope_original_positions=original)
    if kind == "llama3":
        ours.update(rope_low_turns=rope["low_freq_factor"], rope_high_turns=rope["high_freq_factor"])
    if kind == "yarn":
        ours.update(rope_low_turns=rope.get("beta_slow") or 1, rope_high_turns=rope.get("beta_fast") or 32)
        ours.update(rope_gain=rope.get("attention_factor") or _yarn_gain(rope))
    return ours


def positions(config: dict[str, Any], ours: dict[str, Any]) -> int:
    """Qwen's users add YaRN to get a longer context, and are not told to change max_position_embeddings too."""
    is_yarn = ours.get("rope_type") == "yarn"
    stretched = int(ours["rope_original_positions"] * ours["rope_factor"]) if is_yarn else 0
    return max(config["max_position_embeddings"], stretched)


def _yarn_gain(rope: dict[str, Any]) -> float:
    growth = 0.1 * math.log(max(rope["factor"], 1))
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        return (1 + growth * rope["mscale"]) / (1 + growth * rope["mscale_all_dim"])
    return 1 + growth
