"""Chat templates in the shapes of the published ones, on tiny models whose next token follows from the last alone."""

import json
import string
from types import SimpleNamespace

import tokenizers
import torch
import transformers

from .commands import nucleus

# As TranslateGemma's: a user's message is one part, with codes that the template looks up.
TRANSLATING = """{% set names = {"en": "English", "de": "German", "fr": "French",
"pt-BR": "Portuguese", "ja": "Japanese"} %}
{{ bos_token }}{% for message in messages %}
{% if message.role == "user" %}
{% if message.content is string or message.content | length != 1 %}{{ raise_exception("one part, please") }}{% endif %}
{% set part = message.content[0] %}
<|turn|>{{ names[part["source_lang_code"]] + " as " + names[part["target_lang_code"] | replace("_", "-")] }}:
{{ part.text | trim }}<|done|>
{% elif message.role == "assistant" and message.content is string %}
<|turn|>model
{{ message.content | trim }}<|done|>
{% else %}{{ raise_exception("no such message") }}{% endif %}
{% endfor %}
{% if add_generation_prompt %}<|turn|>model
{% endif %}"""
# As Gemma 3's: a message is a string, or parts that are each trimmed.
IN_PARTS = """{{ bos_token }}{% for message in messages %}
<|turn|>{{ message.role }}
{% if message.content is string %}{{ message.content | trim }}{% else %}
{% for part in message.content %}{{ part.text | trim }}{% endfor %}{% endif %}<|done|>
{% endfor %}
{% if add_generation_prompt %}<|turn|>assistant
{% endif %}"""
# As Qwen3's: only strings, a switch, and an empty reasoning before a last answer.
THINKING = r"""{% for message in messages %}
{% if message.role == "assistant" %}
{{ "<|turn|>assistant\n" + ("<think>\n\n</think>\n\n" if loop.last else "") + message.content.split("</think>")[-1] -}}
{% else %}{{ "<|turn|>" + message.role + "\n" + (tone | default("")) + message.content }}{% endif %}<|done|>
{% endfor %}
{% if add_generation_prompt %}<|turn|>assistant
{{ "<think>\n\n</think>\n\n" if enable_thinking is false else "" }}{% endif %}"""
# As those of DeepSeek's distilled models: the prompt opens the reasoning.
OPENING = THINKING.replace(r'''"<think>\n\n</think>\n\n" if enable_thinking is false else ""''', '"<think> "')
# As Hunyuan's: the user's turn opens the answer, and the tags, also the answer's, are ordinary text.
TAGGING = r"""{% for message in messages %}
{% if message.role == "user" %}{{ bos_token + message.content + "<|turn|>" }}
{%- else %}{{ message.content.split("<answer>")[-1].split("</answer>")[0] + "<|done|>" }}{% endif %}
{% endfor %}
{{- "<think>\n\n</think>\n" if enable_thinking is false else "" }}"""

ANSWER = ["Das", " Haus", " steht", "."]
# A model writes each token of a list after the one before it.
PLAIN = [["\n", *ANSWER, "<|done|>"]]
THOUGHTFUL = [["\n", "<think>", " Ein", " Gebäude", "</think>", "\n\n", *ANSWER, "<|done|>"], [" ", " Ein"]]
TAGGED = [["<|turn|>", "<thi", "nk>\n", " Ein", " Gebäude", "</think", ">\n", "<answer>", "\n", *ANSWER]]
TAGGED += [[".", "\n</answer>", "<|done|>"]]


def chat_model(folder, template, chains, whole=(), **generation):
    """The tokens in `whole` are added to the tokenizer, as markers are."""
    specials = ["<s>", "</s>", "<|turn|>", "<|done|>"]
    pieces = ["<unk>", *specials, *string.printable, *"äöü日本語", *(token for chain in chains for token in chain)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(one, -1.0) for one in dict.fromkeys(pieces)], 0))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.add_special_tokens(specials)
    tokenizer.add_tokens(list(whole))
    (origin := folder / "original").mkdir(parents=True)
    tokenizer.save(str(origin / "tokenizer.json"))
    names = {"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "PreTrainedTokenizerFast"}
    (origin / "tokenizer_config.json").write_text(json.dumps({**names, "chat_template": template}))
    sizes = {"hidden_size": 128, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=tokenizer.get_vocab_size(), max_position_embeddings=512, **sizes)
    torch.manual_seed(0)
    model, number = transformers.LlamaForCausalLM(config).requires_grad_(False), tokenizer.token_to_id
    table = torch.nn.functional.normalize(model.model.embed_tokens.weight, dim=1)
    model.model.embed_tokens.weight.copy_(table)
    for chain in chains:
        for last, following in zip(chain, chain[1:]):
            model.lm_head.weight[number(following)] += table[number(last)]
    model.generation_config.update(**generation)
    model.save_pretrained(origin)
    printed = nucleus("import", origin, folder / "model")
    assert printed.status == 0, printed.text
    tokenizer = transformers.AutoTokenizer.from_pretrained(origin)
    return SimpleNamespace(folder=folder / "model", original=model, tokenizer=tokenizer, printed=printed.text)


def as_in_transformers(conventions, tokenizer, tokens):
    symbols = [conventions.source.dictionary[token] for token in tokens]
    return [tokenizer.eos_token_id if symbol == "</s>" else int(symbol) for symbol in symbols]
