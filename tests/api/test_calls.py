"""A loaded decoder: a call's own settings, and files that change under it."""

import os
import pickle
import shutil

import pytest
import torch

from fairseq_nucleus import NucleusError, TextDecoder, decode
from fairseq_nucleus import model as loading
from tests.release import cases
from tests.release.record import stopping_after_one_batch
from tests.release.test_promises import assert_kept
from tests.support.commands import ROOT

LINES = ["one two three", "", "Ten", "four five six seven"]
JSONL = {"output_format": "jsonl", "quiet": True}


@pytest.mark.parametrize(
    ("first", "overrides", "left"),
    [
        ({"beam": 4}, {"beam": 1, "source_prefix": "nine "}, {}),
        ({"sampling": True, "temperature": 3}, {"seed": 3}, {"sampling": True, "temperature": 3}),
        (
            {"search": "p-exact", "search_p": 0.9, "search_scores": "renormalized"},
            {"search": "dynamic-beam"},
            {"search_p": 0.9},
        ),
        ({"sampling": True, "sampling_topk": 2}, {"search": "consensus"}, {}),
        ({"sampling": True, "sampling_topk": 2}, {"sampling": False}, {}),
        ({"sampling": True, "sampling_topk": 2}, {"sampling_topp": 0.99}, {"sampling": True}),
        ({"search": "consensus", "search_p": 0.1}, {"sampling_epsilon": 0.001}, {"search": "consensus"}),
        ({"search": "consensus", "sampling_epsilon": 0.001}, {"search": "beam"}, {}),
        ({"max_len_b": 9}, {"max_new_tokens": 2}, {}),
        ({"max_new_tokens": 2}, {"max_new_tokens": None}, {}),
        ({}, {"print_alignment": "hard", "replace_unk": "", "nbest": 2}, {}),
        ({"cpu": True}, {"int8": True}, {"cpu": True}),
        ({}, {"lowercase": True, "cpu": False}, {}),
    ],
    ids=str,
)
def test_a_call_overrules_the_decoders_settings_for_itself_alone(hesitant, first, overrides, left, monkeypatch):
    expected, decoder = decode(hesitant, LINES, **left, **overrides, **JSONL), TextDecoder(hesitant, **first, **JSONL)
    before = decoder(LINES)
    monkeypatch.delattr(loading, "load_models")
    assert_kept(decoder(LINES, **overrides), expected)
    assert decoder(LINES) == before != expected


def test_a_call_may_name_other_languages():
    folder, settings = ROOT / "tests/release/e942939/nllb", {"max_new_tokens": 4, **JSONL}
    decoder = TextDecoder(folder, source_lang="eng_Latn", target_lang="fra_Latn", **settings)
    expected = decode(folder, cases.SENTENCES, source_lang="rus_Cyrl", target_lang="deu_Latn", **settings)
    assert_kept(decoder(cases.SENTENCES, source_lang="rus_Cyrl", target_lang="deu_Latn"), expected)
    assert decoder(cases.SENTENCES)[0]["score"] != pytest.approx(expected[0]["score"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bf16": True}, "a call cannot change --bf16, which needs a new TextDecoder"),
        ({"path": "other.pt"}, "cannot change --path"),
        ({"beem": 1}, "unknown setting beem: did you mean beam"),
        ({"search_p": 0.5}, "--search-p 0.5 needs --search"),
        ({"search": "best"}, "--search must be one of"),
    ],
)
def test_what_a_call_cannot_honour_is_refused(download, settings, message):
    with pytest.raises(NucleusError, match=message):
        TextDecoder(download)(LINES, **settings)


def test_it_decodes_after_its_folder_is_left_or_deleted(download, tmp_path, monkeypatch):
    shutil.copytree(download, tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    decoder = TextDecoder("model", bpe_codes="model/bpecodes")
    os.chdir(download)
    assert decoder(["ONE"], lowercase=True) == ["un"]
    shutil.rmtree(tmp_path / "model")
    for beam in (None, 2):
        decoder(["one two"], tmp_path / "out", beam=beam)
        assert (tmp_path / "out").read_text() == "un deux\n"
    with pytest.raises(NucleusError, match="has changed or gone since the model was opened"):
        decoder(["one"], normalize_punctuation=True)


def change_weights(folder):
    state = torch.load(folder / "model.pt")
    state["model"]["decoder.layers.0.fc1.bias"][0] += 1
    torch.save(state, folder / "model.pt")


def test_a_resume_file_has_the_digest_of_the_loaded_files(download, tmp_path):
    folder = shutil.copytree(download, tmp_path / "model")
    decoder = TextDecoder(folder, batch_size=1)
    change_weights(folder)
    with stopping_after_one_batch(), pytest.raises(KeyboardInterrupt):
        decoder(LINES, tmp_path / "out", beam=2)
    with pytest.raises(NucleusError, match="had another model"):
        TextDecoder(folder, beam=2)(LINES, tmp_path / "out")
    TextDecoder(download, beam=2)(LINES, tmp_path / "out")
    assert (tmp_path / "out").read_text().startswith("un deux trois\n")


def test_a_pickled_decoder_loads_the_same_files_or_says_that_they_changed(download, tmp_path):
    folder = shutil.copytree(download, tmp_path / "model")
    pickled = pickle.dumps(TextDecoder(folder, source_prefix="ten "))
    assert pickle.loads(pickled)(["one"]) == ["dix un"]
    change_weights(folder)
    with pytest.raises(NucleusError, match="have changed since the pickled TextDecoder loaded them"):
        pickle.loads(pickled)
