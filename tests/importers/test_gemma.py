"""What is particular to Gemma and Hunyuan. test_llama.py compares their text and scores with transformers too."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import sentencepiece
import torch
import transformers

import fairseq_nucleus
from fairseq_nucleus.devices import HOST, Uploads
from fairseq_nucleus.importers import locate_model
from fairseq_nucleus.model import Model
from fairseq_nucleus.models.folders.manifest import ModelManifest
from fairseq_nucleus.models.folders.model_folder import ModelFolder
from fairseq_nucleus.runner import attention
from fairseq_nucleus.runner.choice import restore_weights, runner_for
from fairseq_nucleus.runner.interface import Feed, Normalization, Source
from fairseq_nucleus.runner.native import kernels
from fairseq_nucleus.runner.source_attention import heads_of, source_attention
from fairseq_nucleus.settings.decode import DecodeSettings
from tests.importers.test_llama import GREEDY, TEXTS, changed, check_lprobs
from tests.support.commands import nucleus
from tests.support.families import ENGLISH, FRENCH, OTHERS, train_pieces
from tests.support.llamas import GEMMA3, GEMMA_TURNS, YARN

PROMPT, REST = "The house is", " small, and the garden is large."
TRANSLATING = """{% set names = {"en": "English", "ru": "Russian"} %}{{ bos_token }}{% for message in messages %}
{% if message.role == "user" %}{% set part = message.content[0] %}
<start_of_turn>user
Put this {{ names[part.source_lang_code] }} text into {{ names[part.target_lang_code] }}:

{{ part.text | trim }}<end_of_turn>
{% else %}
<start_of_turn>model
{{ message.content | trim }}<end_of_turn>
{% endif %}{% endfor %}
{% if add_generation_prompt %}<start_of_turn>model
{% endif %}"""


def score(folder, **settings):
    return fairseq_nucleus.rescore(folder, [PROMPT], [REST], no_chat=True, **settings)[0]["model_score"]


def change_weights(folder, change):
    """From a tensor's name and the tensor to new ones. All end up in one file."""
    weights = {}
    for file in folder.glob("model*"):
        weights.update(safetensors.torch.load_file(file) if file.suffix == ".safetensors" else {})
        file.unlink()
    weights = dict(change(name, tensor) for name, tensor in weights.items())
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("kind", ["gemma2", "gemma3_text", "gemma3", "hunyuan"])
@pytest.mark.parametrize("path", ["kernels", "plain PyTorch", "accelerator"])
@torch.no_grad()
def test_a_prompt_and_each_step_equal_transformers_past_the_window(llamas, kind, path, monkeypatch, request):
    if path == "accelerator":
        request.getfixturevalue("as_accelerator")
    if path == "plain PyTorch":
        monkeypatch.setattr(kernels, "_loaded", lambda: (None, "this test says so"))
        monkeypatch.setattr(attention, "_MOST_CAPPED_SCORES", 1)  # Each row then goes alone.
    model, text = Model(llamas(kind).folder).load(), PROMPT + REST
    tokens, runner = model.conventions.decoder_input(model.conventions.source.encode(text)), runner_for(model.networks)
    logits = llamas(kind).original(torch.tensor([llamas(kind).tokenizer(text).input_ids])).logits[0]
    expected, state = logits.log_softmax(1).topk(50).values, runner.start([Source([], {})] * 2)
    for start, stop in [(0, 3), (3, 4), (4, 11), *((place, place + 1) for place in range(11, len(tokens)))]:
        feed = Feed(state, np.array(tokens[start:stop] * 2), np.array([stop - start] * 2))
        output = runner.forward(feed, Uploads(HOST), every_token=True)
        state, found = output.state, output.predict(slice(0, 2 * (stop - start)), Normalization()).lprobs
        torch.testing.assert_close(found.topk(50).values, expected[start:stop].repeat(2, 1), atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "rope"),
    [
        ("qwen2", {"type": "yarn", "factor": 4.0, "beta_fast": 4, "beta_slow": 2, "mscale": 2, "mscale_all_dim": 1}),
        ("hunyuan", {**YARN, "attention_factor": 0.002}),
    ],
)
def test_yarn_in_other_families(llamas, kind, rope, tmp_path):
    folder = changed(llamas(kind), tmp_path, rope_parameters={**rope, "rope_theta": 100.0})
    original = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    check_lprobs(type(llamas(kind))(folder=folder, original=original, tokenizer=llamas(kind).tokenizer), PROMPT, REST)


@pytest.mark.parametrize("kind", ["gemma2", "gemma3_text", "hunyuan"])
@torch.no_grad()
def test_the_aligning_heads_have_transformers_weights_within_their_windows(llamas, kind, either_device):
    model = Model(llamas(kind).folder).load()
    prompt = model.conventions.decoder_input(model.conventions.source.encode(PROMPT))
    output, runner = model.conventions.target.tokens_of(REST), runner_for(model.networks)
    (found,) = source_attention(runner, [Source([], {})], [prompt + output], [len(output) + 1], heads_of(runner))
    eager = transformers.AutoModelForCausalLM.from_pretrained(
        llamas(kind).origin, attn_implementation="eager", dtype=torch.float32
    )
    every = eager(torch.tensor([llamas(kind).tokenizer(PROMPT + REST).input_ids]), output_attentions=True).attentions
    expected = torch.cat(every, 1)[0, :, len(prompt) - 1 :, : len(prompt)]
    torch.testing.assert_close(found, (expected / expected.sum(2, keepdim=True)).nan_to_num(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", ["gemma2", "gemma3_text"])
@torch.no_grad()
def test_half_precision_does_not_overflow_where_transformers_does(llamas, kind, tmp_path):
    folder = changed(llamas(kind), tmp_path)
    large = ("post_attention_layernorm", "post_feedforward_layernorm", "down_proj")
    change_weights(folder, lambda name, tensor: (name, tensor * 40_000 if name.split(".")[-2] in large else tensor))
    tokens = torch.tensor([llamas(kind).tokenizer(PROMPT).input_ids])
    assert transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float16)(tokens).logits.isnan().any()
    expected = score(folder)
    assert score(folder, fp16=True) == pytest.approx(expected, rel=0.005)
    assert score(folder, bf16=True) == pytest.approx(expected, rel=0.03)
    full, half = (Model(folder, DecodeSettings.read({"fp16": fp16})).load().networks[0] for fp16 in (False, True))
    torch.testing.assert_close(half(tokens + 3)[0].float(), full(tokens + 3)[0], atol=0.1, rtol=0)


def test_tied_embeddings_are_read_from_the_packed_output_layer_and_can_come_back(llamas):
    decoder = fairseq_nucleus.TextDecoder(llamas("gemma2").folder, max_new_tokens=6, cpu=True, **GREEDY)
    (network,) = decoder._pipeline.model.networks
    expected, table = decoder(TEXTS), network.decoder.embed_tokens
    assert table.weight.stride() == (0, 0)
    assert decoder(TEXTS[3:], int8=True) == expected[3:]
    restore_weights(network)
    assert table.weight.equal(torch.load(llamas("gemma2").folder / "model.pt")["model"]["decoder.embed_tokens.weight"])
    assert decoder(TEXTS) == expected


def test_gemmas_tokens_are_transformers_but_for_the_special_ones(llamas):
    model = llamas("gemma3_text")
    side = ModelFolder(model.folder).conventions.source
    for text in (*TEXTS, "a  <b>bold</b> <s>old</s>\n\n  word "):
        symbols = side.tokenizer.encode(text)
        assert list(map(int, symbols)) == model.tokenizer(text, add_special_tokens=False).input_ids
        assert side.tokenizer.decode(" ".join(symbols)) == text
    spelled = side.tokenizer.encode("<bos><start_of_turn><end_of_turn><eos><image_soft_token>")
    assert all(7 <= int(symbol) < model.original.config.vocab_size for symbol in spelled)


@pytest.mark.parametrize("kind", ["gemma2", "gemma3"])
def test_the_end_of_a_turn_ends_an_answer_whether_or_not_the_config_lists_it(llamas, kind):
    model = Model(llamas(kind).folder, chats=True).conventions
    assert {model.target.dictionary[end] for end in model.tokens.ends} == {"</s>", "6"}
    messages = [{"role": "user", "content": TEXTS[0]}]
    prompt = llamas(kind).tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    new = llamas(kind).original.generate(torch.tensor([prompt]), max_new_tokens=8)[0, len(prompt) :]
    found = fairseq_nucleus.decode(llamas(kind).folder, [messages], max_new_tokens=8, **{**GREEDY, "chat": True})
    assert found == [llamas(kind).tokenizer.decode(new, skip_special_tokens=True).strip()]


def test_a_translategemma_decodes_as_in_transformers_though_it_stores_sampling(llamas, tmp_path):
    model, folder, text = llamas("gemma3"), changed(llamas("gemma3"), tmp_path), OTHERS[0]
    (folder / "chat_template.jinja").write_text(TRANSLATING)
    (folder / "generation_config.json").write_text('{"do_sample": true, "top_k": 64, "eos_token_id": [1, 6]}')
    (tmp_path / "in").write_text(text, "utf-8")
    flags = "-s ru -t en --beam 1 --max-new-tokens 8 --unnormalized --no-mending --no-retry-loops --output-format jsonl"
    assert nucleus("decode", folder, flags, "-i", tmp_path / "in", "-o", tmp_path / "out").status == 0
    record = json.loads((tmp_path / "out").read_bytes())
    part = {"type": "text", "text": text, "source_lang_code": "ru", "target_lang_code": "en"}
    prompt = model.tokenizer.apply_chat_template(
        [{"role": "user", "content": [part]}], chat_template=TRANSLATING, add_generation_prompt=True
    ).input_ids
    tokens = model.original.generate(torch.tensor([prompt]), max_new_tokens=8)
    lprobs = model.original(tokens).logits[0, len(prompt) - 1 :].log_softmax(1).detach()
    assert record["text"] == model.tokenizer.decode(tokens[0, len(prompt) :]).strip()
    assert record["score"] == pytest.approx(float(lprobs[:-1].amax(1).sum() + lprobs[-1, [1, 6]].max()), abs=1e-3)


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_gemma3_as_it_is_published(llamas, tmp_path, prefix):
    """Its config leaves out defaults and has the older spelling, and its processor may have the only template."""
    model = llamas("gemma3")
    text = {name: getattr(model.original.config.text_config, name) for name in ("hidden_size", "intermediate_size")}
    text.update(GEMMA3, num_hidden_layers=3, num_attention_heads=4, num_key_value_heads=2, model_type="gemma3_text")
    folder = changed(model, tmp_path, text_config={**text, "rope_scaling": {"rope_type": "linear", "factor": 8.0}})
    change_weights(folder, lambda name, tensor: (name.replace("language_model.model.", prefix), tensor))
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": GEMMA_TURNS}))
    stored = {"cache_implementation": "hybrid", "do_sample": True, "top_k": 64, "top_p": 0.95, "eos_token_id": [1, 6]}
    (folder / "generation_config.json").write_text(json.dumps(stored))
    assert score(folder) == score(model.folder)
    manifest = ModelManifest.read(locate_model(folder))
    assert (manifest.chat.template, manifest.chat.variables["bos_token"]) == (GEMMA_TURNS, "<bos>")
    assert manifest.sampling == {"sampling": True, "sampling_topk": 64, "sampling_topp": 0.95}
    assert not manifest.unsupported


@pytest.mark.parametrize(
    ("kind", "config", "named"),
    [
        ("gemma2", {"hidden_activation": "relu"}, "hidden_activation is relu"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping is 50.0"),
        ("gemma3_text", {"rope_parameters": {"sliding_attention": YARN}}, "sliding_attention is yarn"),
        ("gemma3_text", {"rope_parameters": {"rope_type": "linear", "factor": 8}}, "have rope_type, factor"),
        ("gemma3", {"text_config": {"final_logit_softcapping": 30.0}}, "final_logit_softcapping is 30.0"),
        ("gemma3", {"quantization_config": {"bits": 4}}, "quantized"),
        ("hunyuan", {"use_cla": True}, "use_cla is true"),
        ("hunyuan", {"use_qk_norm": False}, "use_qk_norm is false"),
        ("hunyuan", {"norm_type": "fused"}, "norm_type is fused"),
        ("hunyuan", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "rope_type is dynamic"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(llamas, tmp_path, kind, config, named):
    assert named in nucleus("import", changed(llamas(kind), tmp_path, **config), tmp_path / "model").refusal()


def test_a_folder_with_only_tokenizer_model_is_told_a_conversion_that_works(llamas, tmp_path):
    folder = shutil.copytree(llamas("gemma2").origin, tmp_path / "older", ignore=shutil.ignore_patterns("tokenizer*"))
    specials = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "eos_piece": "<eos>", "bos_piece": "<bos>"}
    options = {"model_type": "bpe", "add_dummy_prefix": False, "normalization_rule_name": "identity", **specials}
    train_pieces(folder / "tokenizer.model", ENGLISH + FRENCH, **options)
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GemmaTokenizer", "add_bos_token": true}')
    advice = nucleus("import", folder, tmp_path / "model").refusal().partition("convert it by ")[2]
    eval(advice, {"transformers": transformers, "FOLDER": folder})
    conventions = ModelFolder(locate_model(folder)).conventions
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    assert list(map(int, conventions.source.tokenizer.encode(TEXTS[0]))) == pieces.encode(TEXTS[0])
    assert conventions.tokens.reads_start
