"""Tiny random models of the Llama family, with the tokenizers and chat templates of their kinds."""

import copy
import json
from typing import NamedTuple

import tokenizers
import torch
import transformers
from tokenizers import decoders, normalizers, pre_tokenizers, processors

from .families import ENGLISH, FRENCH

TURNS = """{{ bos_token }}{% for message in messages %}
<|turn|>{{ message.role }}
{% if message.role == 'assistant' %}{% generation %}{{ message.content }}{% endgeneration %}
{% else %}{{ message.content | trim }}{% endif %}<|done|>
{% endfor %}
{% if add_generation_prompt %}<|turn|>assistant
{% endif %}"""
BRACKETS = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role == 'system' %}{{ raise_exception('no system messages, please') }}"
    "{% elif message.role == 'user' %}{{ '[Q] ' + message.content + ' [A]' }}"
    "{% else %}{{ ' ' + message.content + eos_token }}{% endif %}{% endfor %}"
)
GEMMA_TURNS = """{{ bos_token }}{% for message in messages %}
<start_of_turn>{{ 'model' if message.role == 'assistant' else message.role }}
{{ message.content | trim }}<end_of_turn>
{% endfor %}
{% if add_generation_prompt %}<start_of_turn>model
{% endif %}"""
SIZES = {
    **{"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256},
}
STRETCHED = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
QWEN_WINDOWS = {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 12, "sliding_window": 5}
GEMMA3 = {**GEMMA, "sliding_window_pattern": 2, "rope_theta": 500.0, "rope_local_base_freq": 20.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
ALPHA = {"type": "dynamic", "alpha": 30.0, "factor": 1.0, "beta_fast": 32, "beta_slow": 1, "mscale": 1.0}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32}


class Kind(NamedTuple):
    family: str
    config: dict
    has_pieces: bool = False  # as Llama 2's tokenizer does
    has_start: bool = True
    dtype: torch.dtype = torch.bfloat16


KINDS = {
    "llama 3": Kind(
        "Llama", {"rope_scaling": {**STRETCHED, "original_max_position_embeddings": 64}, "tie_word_embeddings": True}
    ),
    "llama 2": Kind("Llama", {"attention_bias": True, "mlp_bias": True}, has_pieces=True, dtype=torch.float16),
    "mistral": Kind("Mistral", {"sliding_window": 5}, has_pieces=True, dtype=torch.float32),
    "qwen2": Kind("Qwen2", {**QWEN_WINDOWS, "rope_theta": 1e6}, has_start=False),
    "qwen3": Kind("Qwen3", {"head_dim": 16, "attention_bias": True, "tie_word_embeddings": True}, has_start=False),
    "gemma2": Kind("Gemma2", {**GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 6.0}),
    "gemma3_text": Kind("Gemma3Text", {**GEMMA3, "rope_scaling": YARN}),
    "gemma3": Kind("Gemma3", {**GEMMA3, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}),
    "hunyuan": Kind(
        "HunYuanDenseV1", {"head_dim": 16, "rope_scaling": ALPHA, "tie_word_embeddings": True}, has_start=False
    ),
}
NETWORKS = [kind for kind in KINDS if kind != "gemma3"]  # Once it is imported, that is the network of gemma3_text.


def _tokenizer(kind):
    specials = ["<s>", "</s>", "<|turn|>", "<|done|>"]
    if kind.has_pieces:
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        specials = ["<unk>", *specials[:2], *(f"<0x{byte:02X}>" for byte in range(256))]
        trainer = tokenizers.trainers.BpeTrainer(vocab_size=400, special_tokens=specials, limit_alphabet=45)
    else:
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
        trainer = tokenizers.trainers.BpeTrainer(vocab_size=330, special_tokens=specials, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(ENGLISH[:-3] + FRENCH[:-3], trainer)
    if kind.has_pieces:  # as the older files have it
        content = json.loads(tokenizer.to_str())
        tokenizer = tokenizers.Tokenizer.from_str(
            json.dumps({**content, "added_tokens": content["added_tokens"][:3], "pre_tokenizer": None})
        )
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
        tokenizer.decoder = decoders.Sequence(steps)
    if kind.has_start:
        start = [("<s>", tokenizer.token_to_id("<s>"))]
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=start)
    return tokenizer


def _save_tokenizer(folder, kind):
    """It returns the config's settings that follow from the tokenizer."""
    tokenizer = _tokenizer(kind)
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"bos_token": "<s>" if kind.has_start else None, "eos_token": "</s>", "pad_token": "</s>"}
    names["tokenizer_class"] = "PreTrainedTokenizerFast"  # With this class, transformers 5 follows the file too.
    if kind.has_pieces:
        names["chat_template"] = BRACKETS
    else:
        (folder / "chat_template.jinja").write_text(TURNS if kind.has_start else TURNS.replace("{{ bos_token }}", ""))
    (folder / "tokenizer_config.json").write_text(json.dumps(names))
    ids = {"bos_token_id": tokenizer.token_to_id("<s>"), "eos_token_id": tokenizer.token_to_id("</s>")}
    return {"vocab_size": tokenizer.get_vocab_size() + 3, **ids}


def _save_gemmas_tokenizer(folder, kind):
    """It has line breaks and HTML as whole tokens, and the image's token has no embedding."""
    specials = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "<start_of_turn>", "<end_of_turn>"]
    whole = ["\n", "\n\n", "<b>", "</b>", "<s>", "</s>"]
    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    first = [*specials, *whole, *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=400, special_tokens=first)
    trained.train_from_iterator(ENGLISH[:-3] + FRENCH[:-3], trainer)
    model = json.loads(trained.to_str())["model"]
    merges = list(map(tuple, model["merges"]))
    tokenizer = transformers.GemmaTokenizer(model["vocab"], merges, add_bos_token=True, chat_template=GEMMA_TURNS)
    tokenizer.add_tokens([tokenizers.AddedToken(token, normalized=False) for token in whole])
    tokenizer.add_tokens([*specials[5:], "<image_soft_token>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    return {"vocab_size": len(model["vocab"]), "eos_token_id": 1 if kind.family == "Gemma2" else [1, 6]}


def save_llama(folder, kind="llama 3", **sizes):
    """It returns the model in float32, with the values of the files. Those are in several shards."""
    kind = KINDS[kind]
    folder.mkdir()
    tokens = (_save_gemmas_tokenizer if kind.family.startswith("Gemma") else _save_tokenizer)(folder, kind)
    options = copy.deepcopy({**SIZES, **tokens, **kind.config, **sizes})
    if kind.family == "Gemma3":
        options = {"eos_token_id": options.pop("eos_token_id"), "text_config": options, "vision_config": dict(VISION)}
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(getattr(transformers, f"{kind.family}Config")(**options))
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * 0.25)
    model.to(kind.dtype).save_pretrained(folder, max_shard_size="40KB")
    # Some releases take SDPA for Gemma 2, which leaves out its cap on the attention's scores.
    as_published = {"dtype": torch.float32, "attn_implementation": "eager"}
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **as_published).eval()
