"""Fine-tuned and re-saved Hugging Face folders."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from fairseq_nucleus import NucleusError, decode
from fairseq_nucleus.backports import removeprefix, removesuffix
from fairseq_nucleus.importers import cache, locate_model, pretrained
from fairseq_nucleus.importers.convert import convert
from fairseq_nucleus.models.folders import hugging_face
from fairseq_nucleus.models.folders.model_folder import ModelFolder
from fairseq_nucleus.settings.model import ModelSettings
from tests.support.commands import ROOT, generate, nucleus
from tests.support.prompts import PROMPTS, continued, tokenizer_of

OLDER_FILES = ("spiece.model", "vocab.json", "merges.txt")
RELEASE = ROOT / "tests/release/99d8873"


def with_generation(model, folder, **settings):
    shutil.copytree(model.origin, folder)
    (folder / "generation_config.json").write_text(json.dumps(settings))
    return folder


def their_ids(folder, tokenizer, text):
    places = convert(pretrained.Pretrained(str(folder))).source.places
    return [places[i] for i in tokenizer(text)["input_ids"]]


def side(folder, **settings):
    return ModelFolder(locate_model(folder), ModelSettings.read(settings)).conventions.source


@pytest.mark.parametrize("name", ["t5", "bart", "gpt2"])
@pytest.mark.parametrize("files", ["tokenizer.json", "both", "older"])
def test_added_tokens_work_in_both_directions(request, name, files, tmp_path):
    model = request.getfixturevalue(name)
    folder = shutil.copytree(model.origin, tmp_path / "tuned")
    tokenizer, network = (
        transformers.AutoTokenizer.from_pretrained(folder),
        type(model.original).from_pretrained(folder),
    )
    tokenizer.add_tokens(["{", "new york"])
    tokenizer.add_special_tokens({"extra_special_tokens": ["<sep>"]}, replace_extra_special_tokens=False)
    network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if files == "older":
        (folder / "tokenizer.json").unlink()
        (folder / "added_tokens.json").write_text(json.dumps(tokenizer.get_added_vocab()))
    for older in OLDER_FILES if files == "tokenizer.json" else ():
        (folder / older).unlink(missing_ok=True)

    text, ours = "the {tide<sep> in new york", side(folder)
    ids = ours.encode(text)
    assert ids == their_ids(folder, tokenizer, text)
    expected = tokenizer.decode(tokenizer(text, add_special_tokens=False)["input_ids"])
    assert ours.tokenizer.decode(ours.dictionary.string(ids)) == expected
    assert decode(folder, [text], max_new_tokens=3) != [""]


@pytest.mark.parametrize(
    ("name", "text"),
    [("t5", "The <extra_id_0> walks in <extra_id_1> park."), ("gpt2", "the<|endoftext|>tide"), ("bart", "a</s>b")],
)
def test_a_flag_reads_special_tokens(request, name, text):
    model = request.getfixturevalue(name)
    expected = their_ids(model.origin, transformers.AutoTokenizer.from_pretrained(model.origin), text)
    for folder in (model.folder, RELEASE / name):
        assert side(folder, special_tokens=True).encode(text) == expected
        assert len(side(folder).encode(text)) > len(expected)


def test_an_output_stops_at_any_of_several_ends(gpt2, tmp_path):
    tokenizer = tokenizer_of(gpt2)
    free = continued(gpt2, beam=1)
    ends = [tokenizer.eos_token_id, *{tokenizer(text)["input_ids"][2] for text in free if len(text) > 6}]
    folder = with_generation(gpt2, tmp_path / "model", eos_token_id=ends, max_new_tokens=12)
    expected = []
    for prompt in PROMPTS:
        ids = tokenizer(prompt, return_tensors="pt")
        found = gpt2.original.generate(**ids, eos_token_id=ends, max_new_tokens=12, pad_token_id=ends[0])
        expected.append(tokenizer.decode(found[0, ids.input_ids.shape[1] :], skip_special_tokens=True))
    assert decode(folder, PROMPTS, beam=1) == decode(folder, PROMPTS, search="contrastive", beam=1) == expected != free
    for search in ("beam", "p-exact", "dynamic-beam", "penalty"):
        for text in decode(folder, PROMPTS, search=search, min_len=2):
            assert len(text) >= 2
            assert not {tokenizer.decode(end) for end in ends} & set(text[:-1]) - set("the s")


def test_a_stored_beam_of_one_leaves_a_pruning_search_its_cap(t5, tmp_path, caplog):
    caplog.set_level("INFO")
    folder = with_generation(t5, tmp_path / "model", num_beams=1, max_new_tokens=2)
    for search in ("dynamic-beam", "beam"):
        decode(folder, ["the"], search=search)
    assert "search:dynamic-beam|p:0.6|beam:5|" in caplog.text
    assert "search:beam|beam:1|" in caplog.text
    assert "--beam" not in nucleus("import", folder, tmp_path / "imported").last_line


def test_a_language_models_lengths_include_the_prompt(gpt2, tmp_path):
    tokenizer, lengths = tokenizer_of(gpt2), {"max_length": 14, "min_length": 13}
    folder, prompts = with_generation(gpt2, tmp_path / "model", **lengths), ["a", "the oars", "rope and"]
    expected = []
    for prompt in prompts:
        ids = tokenizer(prompt, return_tensors="pt")
        found = gpt2.original.generate(**ids, **lengths, pad_token_id=0)
        expected.append(tokenizer.decode(found[0, ids.input_ids.shape[1] :], skip_special_tokens=True))
    assert decode(folder, prompts, beam=1) == expected
    assert decode(folder, prompts, beam=1, max_new_tokens=20, min_len=0) == continued(
        gpt2, prompts, beam=1, max_new_tokens=20
    )


@pytest.mark.parametrize(
    ("stored", "remedy"),
    [
        ({"encoder_repetition_penalty": 2}, "no_stored_settings"),
        ({"stop_strings": ["."]}, "no_stored_settings"),
        ({"min_p": 0.1, "do_sample": True}, "no_sampling"),
    ],
)
def test_a_stored_setting_that_cannot_be_applied_is_refused(gpt2, tmp_path, stored, remedy):
    folder, name = with_generation(gpt2, tmp_path / "model", **stored), next(iter(stored))
    with pytest.raises(NucleusError, match=f"stores {name} = .*: add --{remedy.replace('_', '-')}"):
        decode(folder, ["the"])
    expected = decode(gpt2.folder, ["the"], max_new_tokens=3)
    assert decode(folder, ["the"], max_new_tokens=3, **{remedy: True}) == expected


def test_stored_settings_that_change_no_text_in_transformers_are_passed_over(t5, tmp_path):
    others = {"of_another_library": 3, "num_return_sequences": 2, "min_p": 0.1, "guidance_scale": 1.0}
    folder = with_generation(t5, tmp_path / "model", **others)
    assert decode(folder, ["the"], max_new_tokens=3) == decode(t5.folder, ["the"], max_new_tokens=3)


@pytest.mark.parametrize(
    ("stored", "ours"),
    [
        ({"do_sample": True}, {"sampling": True, "sampling_topk": 50}),
        ({"do_sample": True, "top_k": 0, "epsilon_cutoff": 0.02}, {"sampling": True, "sampling_epsilon": 0.02}),
        ({"do_sample": True, "top_k": 0, "typical_p": 0.5}, {"sampling": True, "sampling_typical": 0.5}),
        (
            {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0.0},
            {"sampling": True, "temperature": 0.6, "sampling_topk": 20, "sampling_topp": 0.95},
        ),
        ({"temperature": 0.6, "top_p": 0.9}, {}),
    ],
)
def test_stored_sampling_settings_get_the_names_of_our_flags(gpt2, tmp_path, stored, ours):
    folder = locate_model(with_generation(gpt2, tmp_path / "model", **stored))
    model = ModelFolder(folder)
    assert (model.conventions.sampling, model.unsupported) == (ours, {})


def test_prepare_needs_a_task_and_prints_its_settings(t5, tmp_path):
    folder = shutil.copytree(t5.origin, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    tasks = {"summarization": {"prefix": "summarize: ", "min_length": 4}, "translation": {"prefix": "translate: "}}
    (folder / "config.json").write_text(json.dumps({**config, "task_specific_params": tasks}))
    (tmp_path / "in").write_text("the\n")
    command = "prepare", folder, "--source", tmp_path / "in", "--dest", tmp_path / "bin"
    assert "add --source-prefix with 'summarize: ', 'translate: '" in nucleus(*command).refusal()
    assert "--min-len 3" in nucleus(*command, "--source-prefix 'summarize: '").last_line
    assert nucleus(*command, "--source-prefix ''").last_line.endswith("--bpe nucleus --search dynamic-beam")


def test_offline_a_cached_model_with_only_the_older_weights_loads(t5, tmp_path, monkeypatch):
    folder = shutil.copytree(t5.origin, tmp_path / "cached")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    (folder / "tokenizer_config.json").write_text("{}")

    def from_the_cache_alone(name, file_name):
        if not (folder / file_name).exists():
            raise ConnectionError
        return folder / file_name

    monkeypatch.setattr(hugging_face.huggingface_hub, "hf_hub_download", from_the_cache_alone)
    assert decode("someone/model", ["the"], max_new_tokens=4) == decode(t5.folder, ["the"], max_new_tokens=4)
    (folder / "pytorch_model.bin").unlink()
    with pytest.raises(NucleusError, match=r"cannot reach Hugging Face to fetch model\.safetensors"):
        decode("someone/other", ["the"])


def test_adapters_and_quantized_models_are_refused_with_the_remedy(t5, tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    assert "merge it into its base model first" in nucleus("decode", tmp_path).refusal()
    folder = shutil.copytree(t5.origin, tmp_path / "small")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "quantization_config": {"load_in_8bit": True}}))
    assert "it is quantized" in nucleus("decode", folder).refusal()


def test_a_very_long_word_is_split_and_joined(gpt2):
    word, ours = "he" * 200_000, side(gpt2.folder)
    assert ours.tokenizer.decode(ours.dictionary.string(ours.encode(word))) == word


def test_a_prompt_keeps_its_spaces_and_newlines(gpt2):
    path = Path(__file__).with_name("prompts-with-spaces.jsonl")
    prompts, tokenizer = [json.loads(line)["p"] for line in path.read_text().splitlines()], tokenizer_of(gpt2)
    expected = []
    for prompt in prompts:
        ids = tokenizer(prompt, return_tensors="pt")
        found = gpt2.original.generate(**ids, max_new_tokens=12, pad_token_id=0)
        expected.append(tokenizer.decode(found[0, ids.input_ids.shape[1] :], skip_special_tokens=True))
    assert continued(gpt2, path, field="p", beam=1) == continued(gpt2, prompts, beam=1) == expected
    assert continued(gpt2, [prompt.strip() for prompt in prompts], beam=1) != expected


def test_an_earlier_import_in_the_cache_keeps_its_files_unless_its_text_was_wrong(bart, tmp_path):
    def cached_by_the_release(origin):
        entry = locate_model(origin)
        shutil.rmtree(entry)
        return shutil.copytree(RELEASE / "bart", entry)

    its_own = {"num_beams": 3, "length_penalty": 2.0, "min_length": 8, "max_length": 16, "forced_bos_token_id": 0}
    origin = with_generation(bart, tmp_path / "same", **its_own, forced_eos_token_id=2)
    entry = cached_by_the_release(origin)
    assert (locate_model(origin) / "model.pt").read_bytes() == (RELEASE / "bart/model.pt").read_bytes()
    assert json.loads((entry / "nucleus.json").read_text())["format"] == cache.FORMAT
    origin = with_generation(bart, tmp_path / "other", **its_own, forced_eos_token_id=2, eos_token_id=[2, 70])
    cached_by_the_release(origin)
    assert ModelFolder(locate_model(origin)).conventions.tokens.ends == (2, 70)
    origin = with_generation(bart, tmp_path / "weights", **its_own, forced_eos_token_id=2)
    weights = {name: tensor.clone() for name, tensor in load_file(origin / "model.safetensors").items()}
    weights["model.decoder.embed_tokens.weight"] = weights["model.shared.weight"].flip(1)  # The release ignored this.
    save_file(weights, origin / "model.safetensors", {"format": "pt"})
    cached_by_the_release(origin)
    assert (locate_model(origin) / "model.pt").read_bytes() != (RELEASE / "bart/model.pt").read_bytes()


def test_fairseqs_own_search_and_scorer_refuse_what_they_cannot_honour(t5, tmp_path):
    (tmp_path / "in").write_text("the tide\n")
    folder = with_generation(t5, tmp_path / "model", eos_token_id=[1, 70], max_new_tokens=2)
    printed = nucleus(
        "prepare", folder, "--source", tmp_path / "in", "--target", tmp_path / "in", "--dest", tmp_path / "bin"
    )
    command = removesuffix(removeprefix(printed.last_line, "  fairseq-generate"), "--search dynamic-beam")
    assert "several end tokens" in generate(command).refusal()
    assert "do not work with SequenceScorer" in generate(command, "--score-reference").refusal()
