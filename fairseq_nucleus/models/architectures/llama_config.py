"""The settings in which Llama and its relatives differ, and the rotary embeddings that follow from them."""

# No postponed annotations here: fairseq reads the config's field types.
import math
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from torch import Tensor

from .parts import option

FULL, SLIDING = "f", "s"


@dataclass
class LlamaConfig(FairseqDataclass):
    embed_dim: int = option(4096, "model width")
    ffn_dim: int = option(11008, "feed-forward width")
    heads: int = option(32, "heads of the queries")
    key_heads: int = option(32, "heads of the keys and values")
    head_dim: int = option(128, "width of a head")
    layer_kinds: str = option(FULL * 32, f"a letter for each layer: {FULL} sees all keys, and {SLIDING} a window")
    sliding_window: int = option(4096, "the keys in that window")
    gate_activation: str = option("silu", "silu or gelu_tanh")
    projection_bias: bool = option(False, "add a bias to the queries, keys and values")
    attention_output_bias: bool = option(False, "add a bias to the attention's output")
    ffn_bias: bool = option(False, "add biases in the feed-forward layers")
    query_key_norm: bool = option(False, "norm each head's queries and keys")
    rotates_first: bool = option(False, "apply the rotary embedding before those norms")
    gemma_norms: bool = option(False, "norm each block's result too, and add one to the weights of all norms")
    embed_scale: float = option(1.0, "by which the embeddings are multiplied")
    query_scale: float = option(0.0, "by which the queries are multiplied, if not by the usual 1 / sqrt(head width)")
    score_cap: float = option(0.0, "the soft cap on attention's scores, if there is one")
    logit_cap: float = option(0.0, "the soft cap on the logits, if there is one")
    tied_output: bool = option(False, "use the embeddings as the output layer")
    norm_eps: float = option(1e-6, "added to the variance in each norm")
    rope_theta: float = option(10000.0, "the base of the rotary embedding's wavelengths")
    rope_type: str = option("llama3", "how the wavelengths are stretched: linear, llama3 or yarn")
    rope_factor: float = option(1.0, "by which the long wavelengths are stretched, or under linear all")
    rope_low_turns: float = option(1.0, "with fewer turns within the original positions, a wavelength is long")
    rope_high_turns: float = option(4.0, "with more, it stays as it is")
    rope_original_positions: int = option(8192, "the context before it was stretched")
    rope_gain: float = option(1.0, "by which YaRN's rotation lengthens the queries and the keys")
    local_rope_theta: float = option(0.0, "if layers with a window have their own, unstretched embedding: its base")
    max_target_positions: int = option(2048, "the context")
    start_token: int = option(-1, "the token that stands for fairseq's first </s>, if the model has its own")


def plain_frequencies(theta: float, head_dim: int) -> Tensor:
    """[head size / 2]"""
    return 1.0 / theta ** (torch.arange(0, head_dim, 2).float() / head_dim)


def stretched_frequencies(cfg: Any) -> Tensor:
    """Between their two thresholds, Llama 3 and YaRN blend the stretched frequency with the original."""
    frequencies = plain_frequencies(cfg.rope_theta, cfg.head_dim)
    if cfg.rope_factor == 1 or cfg.rope_type == "linear":
        return frequencies / cfg.rope_factor
    if cfg.rope_type == "yarn":  # Its blend is linear in the frequency's number, where Llama 3's is in its turns.
        first = max(math.floor(_number_with_turns(cfg, cfg.rope_high_turns)), 0)
        last = min(math.ceil(_number_with_turns(cfg, cfg.rope_low_turns)), cfg.head_dim - 1)
        kept = 1 - ((torch.arange(len(frequencies)) - first) / (last - first or 0.001)).clamp(0, 1)
    else:
        turns = cfg.rope_original_positions / (2 * math.pi / frequencies)
        kept = ((turns - cfg.rope_low_turns) / (cfg.rope_high_turns - cfg.rope_low_turns)).clamp(0, 1)
    return (1 - kept) * frequencies / cfg.rope_factor + kept * frequencies


def _number_with_turns(cfg: Any, turns: float) -> float:
    """Which of the plain frequencies would make this many turns within the original positions."""
    return cfg.head_dim / 2 * math.log(cfg.rope_original_positions / (2 * math.pi * turns), cfg.rope_theta)
