"""What Llama and its relatives share. Each family's file gives its defaults, and how it differs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ..errors import InputError
from ..models.architectures.llama import ARCHITECTURE
from ..models.architectures.llama_config import FULL, SLIDING
from ..models.folders.subwords import is_control
from ..rules.requirements import WORD_START
from . import rotary
from .converted import Converted
from .pretrained import Pretrained, PretrainedWeights
from .vocabulary import TOKENIZER_JSON, Numbering, Vocabulary, chat_format, from_tokenizer_json

_TARGET_TOKENIZER = "target.tokenizer.json"
_PIECES = "tokenizer.model"
# In a model that also reads images, releases of transformers have put these in either order.
_PREFIX = r"(model\.|language_model\.)+"

# As in transformers' config classes.
DEFAULTS = {
    **{"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "hidden_act": "silu"},
    **{"rms_norm_eps": 1e-6, "tie_word_embeddings": False, "rope_theta": 10000.0},
}
_ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}
_LAYER_KINDS = {"full_attention": FULL, "sliding_attention": SLIDING}


def vocabularies(pretrained: Pretrained) -> tuple[Vocabulary, Vocabulary]:
    """The vocabularies of prompts and of outputs. Only the end token becomes one of fairseq's four symbols."""
    if not pretrained.find(TOKENIZER_JSON) and pretrained.find(_PIECES):
        raise InputError(
            f"{pretrained.name} has {_PIECES} but no {TOKENIZER_JSON}: with the model in a local FOLDER, convert it by "
            "transformers.AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"
        )
    pretrained.require(TOKENIZER_JSON)
    words = from_tokenizer_json(pretrained)
    assert words is not None
    end, chat = words.tokens.get(next(iter(pretrained.end_ids), -1)), chat_format(pretrained, words)
    pretrained.refuse_any({f"its eos_token_id is {pretrained.token_id('eos')}": end not in words.added})
    controls = [
        *(token for token, is_special in words.added.items() if is_special),
        end,
        *(chat.markers if chat else ()),
    ]
    words = words.with_spec(is_numbered=True, specials={end: "</s>"}, controls=tuple(dict.fromkeys(controls)))
    # To Gemma, <s> and </s> are HTML, which a text may spell.
    plain = set(filter(is_control, words.added)) - {*controls, *(words.frame or ())}
    words = words.with_spec(added=tuple(sorted(plain)))
    content = json.loads(words.text_of(TOKENIZER_JSON))
    steps = [step for part in ("normalizer", "pre_tokenizer") for step in _steps(content[part])]
    if not any(step["type"] in ("Prepend", "Metaspace") for step in steps):
        return words, words

    others = [step["type"] for step in steps if step["type"] not in ("Prepend", "Metaspace", "Replace")]
    pretrained.refuse_any({f"its tokenizer has {others} beside Llama 2's steps": others})
    # Llama 2 puts a space before a text, and takes it off again. A continuation must keep its own.
    metaspace = {"type": "Metaspace", "replacement": WORD_START, "prepend_scheme": "never", "split": False}
    unspaced = {**content, "normalizer": None, "pre_tokenizer": metaspace}
    # Otherwise prompts follow the file. transformers 5 does not, and drops the space that training had after <s>.
    is_llamas = pretrained.config["model_type"] == "llama" and pretrained.tokenizer_class.startswith("LlamaTokenizer")
    if is_llamas and pretrained.tokenizer_config.get("add_prefix_space") is False:
        words = replace(words, files={TOKENIZER_JSON: json.dumps(unspaced)})
    decoder = {"type": "Sequence", "decoders": [one for one in _steps(content["decoder"]) if one["type"] != "Strip"]}
    target = replace(words, files={_TARGET_TOKENIZER: json.dumps({**unspaced, "decoder": decoder})})
    return words, target.with_spec(files=(Path(_TARGET_TOKENIZER),))


def _steps(part: dict[str, Any] | None) -> list[dict[str, Any]]:
    """The steps of a tokenizer's normalizer, pre-tokenizer or decoder."""
    if part is None:
        return []
    return part.get("normalizers") or part.get("pretokenizers") or part.get("decoders") or [part]


def convert(
    pretrained: Pretrained,
    layer_types: Sequence[str] | None = None,
    rope: dict[str, Any] | None = None,
    activation_key: str = "hidden_act",
    **switches: Any,
) -> Converted:
    """The `switches` are fields of `LlamaConfig`. By default every layer sees all keys, and `rope` is the config's."""
    config, activation = pretrained.config, pretrained.config[activation_key]
    width, heads, layers = config["hidden_size"], config["num_attention_heads"], config["num_hidden_layers"]
    layer_types = layer_types or ["full_attention"] * layers
    pretrained.refuse_any(
        {
            f"its {activation_key} is {activation}": activation not in _ACTIVATIONS,
            f"its layer_types are {layer_types}": len(layer_types) != layers or set(layer_types) - _LAYER_KINDS.keys(),
            "its sliding_window is not set": "sliding_attention" in layer_types and not config.get("sliding_window"),
            "its is_causal is false": config.get("is_causal") is False,
            f"its auto_map names code of its own, {config.get('auto_map')}": "AutoModelForCausalLM"
            in config.get("auto_map", ()),
        }
    )
    of_rotary = rotary.settings(pretrained, rope or rotary.stored(config))
    settings: dict[str, Any] = {
        "task": "language_modeling",
        "arch": ARCHITECTURE,
        "embed_dim": width,
        "ffn_dim": config["intermediate_size"],
        "heads": heads,
        "key_heads": config.get("num_key_value_heads") or heads,
        "head_dim": head_size(config),
        "gate_activation": _ACTIVATIONS[activation],
        "layer_kinds": "".join(_LAYER_KINDS[kind] for kind in layer_types),
        "sliding_window": config.get("sliding_window") or 0,
        "norm_eps": config["rms_norm_eps"],
        **dict.fromkeys(("max_target_positions", "tokens_per_sample"), rotary.positions(config, of_rotary)),
        **of_rotary,
        **switches,
    }
    source, target = vocabularies(pretrained)
    original = pretrained.weights(_PREFIX, dtype=None)  # Nothing large is downloaded before the refusals above.
    # The tables are copied to reorder them, so they come first, while little else is in memory.
    numbering, weights = _tables(original, source, config["tie_word_embeddings"])
    settings["tied_output"] = weights["decoder.embed_tokens.weight"] is weights["decoder.output_projection.weight"]
    weights.update({f"decoder.{ours}": original[theirs] for ours, theirs in _names(layers, switches)})
    frame = source.frame or []
    pretrained.refuse_any({f"its tokenizer puts {frame} around a text": frame != source.frame_before or len(frame) > 1})
    if frame:
        settings["start_token"] = next(numbering.places[i] for i, token in source.tokens.items() if token == frame[0])
    of_target = Numbering(target, len(numbering.places))
    unneeded = r".*rotary_emb\.inv_freq"
    return Converted(settings, weights, numbering, of_target, reads_start=bool(frame), unneeded=unneeded)


def head_size(config: dict[str, Any]) -> int:
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def windows_of_qwen(config: dict[str, Any]) -> list[str]:
    """Only the layers from `max_window_layers` on have the window."""
    is_used = config.get("use_sliding_window") and config["sliding_window"]
    config["sliding_window"] = config["sliding_window"] if is_used else None
    slides = (is_used and i >= config.get("max_window_layers", 28) for i in range(config["num_hidden_layers"]))
    return config.get("layer_types") or ["sliding_attention" if one else "full_attention" for one in slides]


def _tables(original: PretrainedWeights, vocabulary: Vocabulary, is_tied: bool) -> tuple[Numbering, dict[str, Tensor]]:
    """As in transformers, an output layer that is stored is used, whatever the config says."""
    embeddings = original.first("embed_tokens", "lm_head") if is_tied else original.first("embed_tokens")
    numbering = Numbering(vocabulary, len(embeddings))
    output = embeddings = numbering.reorder(embeddings)
    if "lm_head.weight" in original or not is_tied:
        output = numbering.reorder(original["lm_head.weight"])
    output = embeddings if output.equal(embeddings) else output
    return numbering, {"decoder.embed_tokens.weight": embeddings, "decoder.output_projection.weight": output}


def _names(layers: int, switches: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Our tensors' names, with transformers'."""
    modules = {  # Each has the switch for its bias.
        "self_attention.norm": ("input_layernorm", ""),
        "self_attention.query": ("self_attn.q_proj", "projection_bias"),
        "self_attention.key": ("self_attn.k_proj", "projection_bias"),
        "self_attention.value": ("self_attn.v_proj", "projection_bias"),
        "self_attention.output": ("self_attn.o_proj", "attention_output_bias"),
        "feed_forward.norm": ("post_attention_layernorm", ""),
        "feed_forward.up": ("mlp.gate_proj", "ffn_bias"),  # Our `up` is the one that is activated.
        "feed_forward.gate": ("mlp.up_proj", "ffn_bias"),
        "feed_forward.down": ("mlp.down_proj", "ffn_bias"),
    }
    if switches.get("gemma_norms"):
        modules["self_attention.output_norm"] = "post_attention_layernorm", ""
        modules["feed_forward.norm"] = "pre_feedforward_layernorm", ""
        modules["feed_forward.output_norm"] = "post_feedforward_layernorm", ""
    if switches.get("query_key_norm"):
        query, key = ("query_layernorm", "key_layernorm") if switches.get("rotates_first") else ("q_norm", "k_norm")
        modules["self_attention.query_norm"] = f"self_attn.{query}", ""
        modules["self_attention.key_norm"] = f"self_attn.{key}", ""
    yield "norm.weight", "norm.weight"
    for layer in range(layers):
        for ours, (theirs, bias) in modules.items():
            for kind in ("weight", "bias") if switches.get(bias) else ("weight",):
                yield f"layers.{layer}.{ours}.{kind}", f"layers.{layer}.{theirs}.{kind}"
