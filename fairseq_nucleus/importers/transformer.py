"""The mapping that BART and its relatives share. transformers kept most of fairseq's names for their weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from ..backports import zip
from ..conventions import EOS, PAD
from ..languages import Languages
from ..models.architectures.biased_transformer import ARCHITECTURE as BIASED
from .converted import ACTIVATIONS, Converted
from .pretrained import Pretrained, PretrainedWeights
from .vocabulary import Numbering, Vocabulary

ABSENT_LOGIT = -1e4
FIRST_POSITION = 2  # fairseq counts from the index of <pad> plus one
_STACKS = ("encoder", "decoder")
# As in transformers' config classes.
_SIZES = {"layers": 12, "attention_heads": 16, "ffn_dim": 4096}
DEFAULTS = {
    **{"d_model": 1024, "max_position_embeddings": 1024},
    **{f"{stack}_{name}": size for stack in _STACKS for name, size in _SIZES.items()},
}
_UNNEEDED = r"(en|de)coder\.(version|embed_positions\._float_tensor)"
# A tied table is stored once, under any of its names.
_TABLES = {
    "encoder": ("encoder.embed_tokens", "shared", "decoder.embed_tokens", "decoder.output_projection"),
    "decoder": ("decoder.embed_tokens", "shared", "lm_head", "decoder.output_projection", "encoder.embed_tokens"),
}


@dataclass(frozen=True)
class Shape:
    """How a family differs from fairseq's base Transformer."""

    pre_norm: bool = False
    embedding_norm: bool = False
    positions: Literal["fairseq's sinusoids", "Marian's sinusoids", "learned"] = "fairseq's sinusoids"
    activation: str = "gelu"  # unless the config names one
    scales_embeddings: bool = False  # likewise
    architecture: str = "transformer"
    never_pads: bool = False  # <pad> is no token of the original's, only a row that a converter added


def convert(
    pretrained: Pretrained,
    shape: Shape,
    source: Vocabulary,
    target: Vocabulary | None = None,
    languages: Languages | None = None,
) -> Converted:
    config, languages = pretrained.config, languages or Languages()
    original = pretrained.weights(r"model\.")
    tables = {stack: original.first(*_TABLES[stack]) for stack in _STACKS}
    output = original.first("lm_head", "decoder.output_projection", "shared", *_TABLES["decoder"])
    tags = tuple(dict.fromkeys(filter(None, [*languages.sources.values(), *languages.targets.values()])))
    sides = {
        stack: Numbering(vocabulary.with_tags(tags), len(tables[stack]))
        for stack, vocabulary in zip(_STACKS, (source, target or source), strict=True)
    }
    activation = config.get("activation_function", shape.activation)
    # Without a start token, transformers takes <s>.
    starts = (token for token in map(pretrained.token_id, ("decoder_start", "bos")) if token is not None)
    start = None if languages.in_target == "start" else next(starts, None)
    starts_as_fairseq = start is None or sides["decoder"].places.get(start) == EOS
    is_learned = shape.positions != "fairseq's sinusoids"
    pretrained.refuse_any(
        {
            f"its activation is {activation}": activation not in ACTIVATIONS,
            "its tokenizer has no </s>": any(EOS in side.absent for side in sides.values()),
            f"it starts decoding from {start}": not (
                starts_as_fairseq or (is_learned and start in sides["decoder"].places)
            ),
        }
    )

    is_joint = sides["encoder"].symbols == sides["decoder"].symbols and _same(*tables.values())
    is_tied = _same(output, tables["decoder"])
    is_scaled = config.get("scale_embedding", shape.scales_embeddings)
    modules = (module for stack in _STACKS for module in _modules(stack, config[f"{stack}_layers"], shape))
    weights = {f"{module}.{kind}": original[f"{module}.{kind}"] for module in modules for kind in ("weight", "bias")}
    settings: dict[str, Any] = {
        "arch": shape.architecture,
        "activation_fn": ACTIVATIONS[activation],
        "no_scale_embedding": not is_scaled,
        "layernorm_embedding": shape.embedding_norm,
        "share_all_embeddings": is_joint and is_tied,
        "share_decoder_input_output_embed": is_tied,
        **dict.fromkeys(("max_source_positions", "max_target_positions"), config["max_position_embeddings"]),
    }
    for stack in _STACKS:
        shared = weights["encoder.embed_tokens.weight"] if is_joint and stack == "decoder" else None
        weights[f"{stack}.embed_tokens.weight"] = sides[stack].reorder(tables[stack]) if shared is None else shared
        weights[f"{stack}.version"] = torch.tensor([3.0])
        if is_learned:
            weights[f"{stack}.embed_positions.weight"] = _positions(original, stack, shape, config)
        else:
            weights[f"{stack}.embed_positions._float_tensor"] = torch.zeros(1)
        settings.update(
            {
                f"{stack}_embed_dim": config["d_model"],
                f"{stack}_ffn_embed_dim": config[f"{stack}_ffn_dim"],
                f"{stack}_layers": config[f"{stack}_layers"],
                f"{stack}_attention_heads": config[f"{stack}_attention_heads"],
                f"{stack}_normalize_before": shape.pre_norm,
                f"{stack}_learned_pos": is_learned,
            }
        )
    embeddings = weights["decoder.embed_tokens.weight"]
    weights["decoder.output_projection.weight"] = embeddings if is_tied else sides["decoder"].reorder(output)
    if not starts_as_fairseq:
        # fairseq starts from </s>, so the first position makes up the difference. Its own search then works too.
        difference = (tables["decoder"][start] - embeddings[EOS]) * (config["d_model"] ** 0.5 if is_scaled else 1)
        weights["decoder.embed_positions.weight"][FIRST_POSITION] += difference

    absent = (PAD,) if shape.never_pads else ()
    bias = sides["decoder"].reorder(original.get("final_logits_bias", torch.zeros(len(output))).flatten().clone())
    bias[[*sides["decoder"].absent, *absent]] = ABSENT_LOGIT
    if bias.any():
        settings["arch"], weights["decoder.output_projection.bias"] = BIASED, bias
    languages = _with_forced_target(pretrained, languages, sides["decoder"].vocabulary)
    unneeded = _UNNEEDED if is_learned else rf"{_UNNEEDED}|.*embed_positions\..*"
    return Converted(settings, weights, sides["encoder"], sides["decoder"], languages, absent, unneeded=unneeded)


def _modules(stack: str, layers: int, shape: Shape) -> Iterator[str]:
    """The modules with a weight and a bias, which have the same names in fairseq."""
    if shape.pre_norm:
        yield f"{stack}.layer_norm"
    if shape.embedding_norm:
        yield f"{stack}.layernorm_embedding"
    attentions = ("self_attn",) if stack == "encoder" else ("self_attn", "encoder_attn")
    parts = [
        attention + part
        for attention in attentions
        for part in (".q_proj", ".k_proj", ".v_proj", ".out_proj", "_layer_norm")
    ]
    yield from (
        f"{stack}.layers.{i}.{part}" for i in range(layers) for part in (*parts, "fc1", "fc2", "final_layer_norm")
    )


def _same(one: Tensor, other: Tensor) -> bool:
    return one is other or torch.equal(one, other)


def _positions(original: PretrainedWeights, stack: str, shape: Shape, config: dict[str, Any]) -> Tensor:
    key, width = f"{stack}.embed_positions.weight", config["d_model"]
    if shape.positions == "learned":
        return original[key].clone()
    frequencies = 10000 ** (-torch.arange(0, width, 2, dtype=torch.float64) / width)
    angles = torch.arange(config["max_position_embeddings"])[:, None] * frequencies
    table = original.get(key, torch.cat([angles.sin(), angles.cos()[:, : width // 2]], 1).float())
    return torch.cat([torch.zeros(FIRST_POSITION, width), table])


def _with_forced_target(pretrained: Pretrained, languages: Languages, target: Vocabulary) -> Languages:
    """A model that was fine-tuned for one target language stores its tag."""
    role = {"first": "forced_bos", "start": "decoder_start"}.get(languages.in_target)
    forced = target.tokens.get(pretrained.token_id(role)) if role else None
    stored = next((language for language, tag in languages.targets.items() if tag == forced), None)
    return replace(languages, default_target=stored or languages.default_target)


def tags_of(pretrained: Pretrained, vocabulary: Vocabulary, pattern: str) -> dict[str, str]:
    tags = vocabulary.tags(pattern)
    pretrained.refuse_any({f"its tokenizer ({pretrained.tokenizer_class}) lists none of its family's tags": not tags})
    return tags
