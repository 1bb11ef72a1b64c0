import json
import shlex
import shutil

import pytest
import safetensors.torch
import torch

import fairseq_nucleus
from fairseq_nucleus.backports import zip
from fairseq_nucleus.model import load_models
from fairseq_nucleus.models.folders.model_folder import ModelFolder
from fairseq_nucleus.runner import fast
from fairseq_nucleus.runner.transformer import Transformer
from fairseq_nucleus.settings.decode import DecodeSettings
from tests.support.commands import interactive, nucleus
from tests.support.llamas import NETWORKS

TEXTS = ["The house is small, and the garden is large.", " Größe: 5", "你好，世界。 Привет!", "a"]  # noqa: RUF001
GREEDY = {"beam": 1, "min_len": 0, "quiet": True, "raw": True, "chat": False}


def greedy_ids(model, ids, count):
    ids = torch.tensor([ids])
    found = model.original.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False)
    return found[0, ids.shape[1] :].tolist()


def continuation(model, text, count):
    """Decoded after a letter, since some tokenizers drop a text's first space."""
    new = greedy_ids(model, model.tokenizer(text).input_ids, count)
    letter = model.tokenizer.convert_tokens_to_ids("a")
    return model.tokenizer.decode([letter, *new], skip_special_tokens=True, clean_up_tokenization_spaces=False)[1:]


def check_lprobs(model, prompt, rest):
    (record,) = fairseq_nucleus.rescore(model.folder, [prompt], [rest], no_chat=True)
    ids, start = model.tokenizer(prompt + rest).input_ids, len(model.tokenizer(prompt).input_ids)
    lprobs = model.original(torch.tensor([ids])).logits[0].log_softmax(1)[start - 1 :]
    expected = lprobs.gather(1, torch.tensor([*ids[start:], model.tokenizer.eos_token_id])[:, None])[:, 0]
    assert [token["lprob"] for token in record["tokens"]] == pytest.approx(expected.tolist(), abs=2e-3)


@pytest.mark.parametrize("kind", NETWORKS)
def test_greedy_text_and_log_probabilities_equal_transformers(llamas, kind, either_device):
    model = llamas(kind)
    expected = [continuation(model, text, 20) for text in TEXTS]
    assert fairseq_nucleus.decode(model.folder, TEXTS, max_new_tokens=20, **GREEDY) == expected
    assert len(set(expected)) > 2
    check_lprobs(model, "The house is", " small, and größer 你好." * 4)


@pytest.mark.parametrize("kind", NETWORKS)
def test_its_own_forward_pass_equals_transformers_too(llamas, kind):
    model = llamas(kind)
    folder, ids = ModelFolder(model.folder), model.tokenizer(TEXTS[0] * 3).input_ids
    ours = folder.conventions.decoder_input(folder.conventions.source.encode(TEXTS[0] * 3))
    assert len(ours) == len(ids)
    (loaded,) = load_models(folder, DecodeSettings.read({"cpu": True}))
    expected = model.original(torch.tensor([ids])).logits[0].log_softmax(1).sort(1, descending=True).values[:, :50]
    state, tokens = {}, torch.tensor([ours])
    stepwise = torch.cat([loaded.decoder(tokens[:, : i + 1], incremental_state=state)[0] for i in range(len(ours))], 1)
    for logits in (loaded(tokens)[0], stepwise):
        torch.testing.assert_close(logits[0].log_softmax(1).topk(50).values, expected, atol=2e-3, rtol=0)


@pytest.mark.hub
def test_smollm2_equals_transformers(smollm):
    texts = ["The capital of France is", "Größe: 5 – „ja“ 你好", "def f(x):\n    return  x"]  # noqa: RUF001
    side = ModelFolder(smollm.folder).conventions.source
    for text in texts:
        assert list(map(int, side.tokenizer.encode(text))) == smollm.tokenizer(text).input_ids
    expected = [continuation(smollm, text, 12) for text in texts]
    assert fairseq_nucleus.decode(smollm.folder, texts, max_new_tokens=12, **GREEDY) == expected
    check_lprobs(smollm, texts[0], " Paris, où l'on mange bien.")
    messages = [{"role": "user", "content": "The house is small."}]
    new = greedy_ids(smollm, smollm.tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids, 40)
    assert new[-1] == smollm.tokenizer.eos_token_id
    found = fairseq_nucleus.decode(smollm.folder, [messages], max_new_tokens=40, **{**GREEDY, "chat": True})
    assert found == [smollm.tokenizer.decode(new[:-1])]


def changed(model, tmp_path, **config):
    folder = shutil.copytree(model.origin, tmp_path / "changed")
    stored = {**json.loads((folder / "config.json").read_text()), **config}
    (folder / "config.json").write_text(json.dumps({name: value for name, value in stored.items() if value is not ...}))
    return folder


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"rope_scaling": {"type": "dynamic", "factor": 4.0}}, "rope_type is dynamic"),
        ({"rope_scaling": {"type": "linear"}}, "factor is None"),
        ({"rope_scaling": {"type": "yarn", "factor": 4.0, "truncate": False}}, "truncate is false"),
        ({"rope_parameters": {"rope_type": "default", "mrope_section": [1]}}, "mrope_section"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"hidden_act": "gelu"}, "hidden_act is gelu"),
        ({"num_hidden_layers": 2}, "stores layers.2."),
        ({"num_hidden_layers": 4}, "lacks 'layers.3."),
        ({"tie_word_embeddings": ...}, "lacks 'lm_head.weight'"),
        ({"auto_map": {"AutoModelForCausalLM": "mine.Model"}}, "auto_map"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(llama, tmp_path, config, named):
    assert named in nucleus("import", changed(llama, tmp_path, **config), tmp_path / "model").refusal()
    assert not (tmp_path / "model").exists()


def test_the_older_spelling_of_the_rotary_settings_means_the_same(llama, tmp_path):
    rope = dict(llama.original.config.rope_parameters)
    older = changed(llama, tmp_path, rope_parameters=..., rope_theta=rope.pop("rope_theta"), rope_scaling=rope)
    texts = [fairseq_nucleus.decode(one, TEXTS, max_new_tokens=20, **GREEDY) for one in (older, llama.folder)]
    assert texts[0] == texts[1]


def test_the_matrices_keep_their_16_bits_from_the_files_to_the_kernels(llama):
    stored = safetensors.torch.load_file(next(llama.origin.glob("*.safetensors")))
    assert {tensor.dtype for tensor in stored.values()} == {torch.bfloat16}
    assert {tensor.dtype for tensor in torch.load(llama.folder / "model.pt")["model"].values()} == {torch.bfloat16}
    (loaded,) = load_models(ModelFolder(llama.folder), DecodeSettings.read({"cpu": True}))
    assert {weight.dtype for weight in loaded.parameters() if weight.dim() == 2} == {torch.bfloat16}
    assert loaded.decoder.embed_tokens is loaded.decoder.output_projection


@pytest.mark.parametrize("kind", ["llama 3", "qwen2"])
def test_a_long_prompt_is_read_in_parts_with_the_same_result(llamas, kind, monkeypatch, either_device, read):
    texts = [TEXTS[0] * 3, TEXTS[2] * 2, "a"]
    expected = [continuation(llamas(kind), text, 8) for text in texts]
    monkeypatch.setattr(fast, "_MOST_TOKENS_A_ROW", 7)
    assert fairseq_nucleus.decode(llamas(kind).folder, texts, max_new_tokens=8, **GREEDY) == expected
    assert max(map(len, read)) <= 32  # an accelerator's least bucket


def nbest(records):
    return [[entry["text"] for entry in record["nbest"]] for record in records]


@pytest.fixture
def read(monkeypatch):
    """The positions of each forward pass's tokens."""
    passes, forward = [], Transformer.forward

    def watched(model, plan, **tables):
        passes.append(plan.positions.tolist())
        return forward(model, plan, **tables)

    monkeypatch.setattr(Transformer, "forward", watched)
    return passes


@pytest.mark.parametrize(
    "search", [{"search": "dynamic-beam"}, {"sampling": True, "beam": 4}, {"search": "consensus"}, {"beam": 4}], ids=str
)
def test_what_all_prompts_begin_with_is_read_once_and_changes_nothing(llama, read, search):
    options = {"chat": True, "system": "Answer briefly.", "max_new_tokens": 4, "output_format": "jsonl", **search}
    decoder = fairseq_nucleus.TextDecoder(llama.folder, **options)
    together, again = nbest(decoder(TEXTS, buffer_size=2)), nbest(decoder(TEXTS[:1]))
    positions = [position for one in read for position in one]
    assert [positions.count(position) for position in range(20)] == [1] * 20
    assert again == together[:1]
    for place, (text, expected) in enumerate(zip(TEXTS, together, strict=True)):
        assert nbest(fairseq_nucleus.decode(llama.folder, [""] * place + [text], **options))[-1] == expected


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_lower_precisions_stay_close(llama, precision):
    def score(**options):
        (record,) = fairseq_nucleus.decode(llama.folder, ["a"], output_format="jsonl", max_new_tokens=1, **options)
        return record["score"]

    assert score(**{precision: True}, cpu=True) == pytest.approx(score(), abs=0.15)


def test_pieces_of_a_stream_never_hold_half_a_character(llamas):
    decoder = fairseq_nucleus.TextDecoder(llamas("llama 2").folder, max_new_tokens=30, **GREEDY)
    for text in TEXTS:
        assert "".join(decoder.stream(text, target_prefix="你好世界")) == decoder([text], target_prefix="你好世界")[0]


@pytest.mark.parametrize("kind", ["llama 2", "qwen3"])
def test_fairseq_interactive_continues_as_decode_does(llamas, kind, tmp_path):
    (tmp_path / "in").write_text("The house\n")
    folder = llamas(kind).folder
    flags = "--task language_modeling --bpe nucleus --search beam --beam 1 --max-len-b 3 --min-len 3 --input"
    printed = interactive(folder, "--path", folder / "model.pt", flags, shlex.quote(str(tmp_path / "in")))
    assert continuation(llamas(kind), "The house", 1).strip("\ufffd") in printed.texts("D")[0][0]
