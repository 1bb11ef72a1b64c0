"""Attention weights, the spans of tokens, and the choice of heads."""

import json
import random

import numpy as np
import pytest
import torch

from fairseq_nucleus import NucleusError, decode
from fairseq_nucleus.alignment.aligner import Aligner
from fairseq_nucleus.alignment.links import best_run
from fairseq_nucleus.alignment.spans import _spans
from fairseq_nucleus.importers.cache import cache_folder
from fairseq_nucleus.runner.choice import runner_for
from fairseq_nucleus.runner.interface import Source
from fairseq_nucleus.runner.source_attention import heads_of, source_attention
from fairseq_nucleus.text.pipeline import Pipeline
from tests.support import tiny

PAIRS = [("The museum is closed on Mondays.", "Le musée est fermé."), ("Thank you.", "Merci beaucoup, et à demain.")]


@pytest.mark.parametrize("family", ["t5", "bart", "gpt2", "llama"])
@torch.no_grad()
def test_every_heads_weights_are_those_of_transformers(family, request, either_device):
    transformers = pytest.importorskip("transformers", "5")
    imported = request.getfixturevalue(family)
    pipeline = Pipeline.open(imported.folder, {}).load()
    model, runner = pipeline.conventions, runner_for(pipeline.model.networks)
    kind = transformers.AutoModelForCausalLM if model.continues else transformers.AutoModelForSeq2SeqLM
    original = kind.from_pretrained(imported.origin, attn_implementation="eager", dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(imported.origin)
    sources, outputs = [model.source.encode(a) for a, _ in PAIRS], [model.target.tokens_of(b) for _, b in PAIRS]
    inputs = [model.decoder_input(source) + output for source, output in zip(sources, outputs)]
    lengths = [len(output) + 1 for output in outputs]
    found = source_attention(runner, [Source(source, {}) for source in sources], inputs, lengths, heads_of(runner))
    for (source, output), weights in zip(PAIRS, list(found)):
        read, written = tokenizer(source).input_ids, tokenizer(output, add_special_tokens=False).input_ids
        if model.continues:
            every = torch.cat(original(torch.tensor([read + written]), output_attentions=True).attentions, 1)
            expected = every[0, :, len(read) - 1 :, : len(read)]
        else:
            previous = torch.tensor([[original.generation_config.decoder_start_token_id, *written]])
            result = original(torch.tensor([read]), decoder_input_ids=previous, output_attentions=True)
            expected = torch.cat(result.cross_attentions, 1)[0]
        torch.testing.assert_close(weights, expected / expected.sum(2, keepdim=True), atol=1e-4, rtol=1e-3)


@torch.no_grad()
def test_an_lstm_gives_its_own_attention_as_one_head(toy):
    runner = runner_for([tiny.build(toy.data, tiny.OTHER_ARCHITECTURES["lstm"])[0]])
    (weights,) = source_attention(runner, [Source([5, 6, 7, 2], {})], [[2, 8, 9]], [3], heads_of(runner))
    torch.testing.assert_close(weights.sum(2), torch.ones(1, 3))
    assert weights.shape == (1, 3, 4)


@pytest.mark.parametrize(
    ("pieces", "text", "stand_ins", "expected"),
    [
        (["the", "c", "at", "."], " The  cat.", {}, ["The", "c", "at", "."]),
        (["c", "", "ur", "!"], "cœur !", {}, ["c", "œ", "ur", "!"]),
        (["今", "\ufffd", "\ufffd", "好"], "今天好", {}, ["今", "天", "天", "好"]),
        (["in", "x", "1.", "x12"], "in {a 1}. %s", {"X1": "{a 1}", "X12": "%s"}, ["in", "{a 1}", "{a 1}.", "%s"]),
        (["we", "won"], "🎉 We won", {}, ["We", "won"]),
        (["a", "", "b", "stop"], "a b", {}, ["a", "", "b", ""]),
        ([], "a", {}, []),
        (["a"], "", {}, [""]),
    ],
)
def test_tokens_find_their_characters(pieces, text, stand_ins, expected):
    assert [text[start:stop] for start, stop in _spans(pieces, text, stand_ins)] == expected


def test_the_best_run_is_the_best_of_all():
    draw = random.Random(0)
    for size in list(range(1, 9)) * 20:
        gains = np.array([draw.randint(-3, 3) for _ in range(size)])
        run, total = best_run(gains)
        assert total == gains[run].sum() == max(gains[i:j].sum() for i in range(size) for j in range(i + 1, size + 1))


def test_a_model_that_does_not_align_is_found_out(bart):
    (record,) = decode(bart.folder, ["The museum is closed."], words=True)
    assert record["words"]
    assert [word["source"] for word in record["words"]] == [None] * len(record["words"])
    assert [json.loads(path.read_text()) for path in cache_folder().with_name("heads").iterdir()] == [[]]


def test_a_user_without_a_home_folder_needs_a_cache_only_to_import_a_model(bart, without_home):
    (record,) = decode(bart.folder, ["The museum is closed."], words=True)
    assert record["words"]
    with pytest.raises(NucleusError, match=r"no home folder .* XDG_CACHE_HOME"):
        decode("some/model", ["The museum is closed."])


@pytest.mark.hub
def test_the_heads_are_chosen_once_whatever_the_lines_and_a_damaged_choice_is_made_again(to_french, monkeypatch):
    pipeline, choices, choose = to_french._pipeline.load(), [], Aligner._choose
    monkeypatch.setattr(Aligner, "_choose", lambda *args: choices.append(choose(*args)) or choices[-1])

    def heads():
        return Pipeline(pipeline.model, pipeline.settings).reader.aligner("").heads

    assert heads() == heads() == choices[0]
    assert (len(choices), len(choices[0])) == (1, 8)
    (path,) = cache_folder().with_name("heads").iterdir()
    path.write_text(path.read_text()[:20])
    assert heads() == choices[0] == choices[1]
