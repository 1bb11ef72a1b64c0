"""A model's reasoning stays apart from its answer, wherever an output is written, read or scored."""

import json

import pytest
import torch

from fairseq_nucleus import TextDecoder, rescore
from fairseq_nucleus.backports import cache
from fairseq_nucleus.conventions import MARK
from fairseq_nucleus.text.pipeline import Pipeline
from tests.support.commands import nucleus

pytest.importorskip("transformers", "5")
from tests.support import chat_models as shapes

ANSWER, REASONING = "Das Haus steht.", "Ein Gebäude"
SHAPES = ["THINKING", "OPENING", "TAGGING"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    @cache
    def of_shape(name):
        chains, whole = (shapes.TAGGED, []) if name == "TAGGING" else (shapes.THOUGHTFUL, ["<think>", "</think>"])
        model = shapes.chat_model(tmp_path_factory.mktemp("chat"), getattr(shapes, name), chains, whole)
        model.decoder = TextDecoder(model.folder, output_format="jsonl", quiet=True)
        model.pipeline = Pipeline.open(model.folder, {}, for_text=True)
        return model

    return of_shape


def prompt_of(model, text, **switches):
    messages = [{"role": "user", "content": text}]
    return model.tokenizer.apply_chat_template(messages, add_generation_prompt=True, **switches).input_ids


def score_of(model, prompt, answer):
    lprobs = model.original(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 :].log_softmax(1)
    return float(lprobs[range(len(answer)), answer].sum())


@pytest.mark.parametrize("shape", SHAPES)
def test_the_tokens_are_transformers_and_only_the_answer_is_text_and_scored(models, shape):
    model = models(shape)
    (record,) = model.decoder(["house"])
    assert (record["text"], record["reasoning"], record["warnings"]) == (ANSWER, REASONING, [])
    ours = record["reasoning_ids"], record["nbest"][0]["token_ids"]
    reasoning, answer = (shapes.as_in_transformers(model.pipeline.conventions, model.tokenizer, one) for one in ours)
    prompt = prompt_of(model, "house")
    written = model.original.generate(torch.tensor([prompt]), max_new_tokens=30, eos_token_id=answer[-1])
    assert written[0].tolist() == prompt + reasoning + answer
    expected = pytest.approx(score_of(model, prompt + reasoning, answer), abs=1e-4)
    assert record["trace"]["model_score"] == expected
    assert rescore(model.folder, ["house"], [record], quiet=True)[0]["model_score"] == expected
    pieces = list(model.decoder.stream("house"))
    assert (len(pieces) > 1, "".join(pieces)) == (True, ANSWER)


@pytest.mark.parametrize("shape", ["THINKING", "TAGGING"])
def test_without_reasoning_a_text_is_written_and_scored_after_an_empty_one(models, shape):
    model = models(shape)
    (record,) = model.decoder(["house"], template_arg={"enable_thinking": False})
    assert (record["text"], "reasoning" in record) == (ANSWER, False)
    (scored,) = rescore(model.folder, ["house"], [ANSWER], quiet=True)
    assert scored["model_score"] == pytest.approx(record["trace"]["model_score"], abs=1e-4)
    assert {token["rank"] for token in scored["tokens"]} == {1}


@pytest.mark.parametrize("shape", SHAPES)
def test_reasoning_that_is_cut_off_is_flagged_and_is_no_answer(models, shape, caplog):
    limit = {"THINKING": 2, "OPENING": 1, "TAGGING": 3}[shape]
    (record,) = models(shape).decoder(["house"], max_new_tokens=limit, words=True)
    assert (record["text"], record["reasoning"], record["words"]) == ("", "Ein", [])
    assert [fault["kind"] for fault in record["warnings"]] == ["cut"]
    assert f"its reasoning took all {limit} tokens" in caplog.text
    assert list(models(shape).decoder.stream("house", max_new_tokens=limit)) == []


def test_the_limit_is_for_reasoning_and_answer_together(models):
    (record,) = models("THINKING").decoder(["house"], max_new_tokens=7)
    assert (record["text"], record["reasoning"]) == ("Das Haus", REASONING)


def test_controls_and_searches_see_only_the_answer(models):
    decoder = models("THINKING").decoder
    for settings, text in (
        ({"stop": ["Gebäude", " steht"]}, "Das Haus"),
        ({"ban": ["Gebäude"]}, ANSWER),
        ({"target_prefix": "Also: Das"}, f"Also: {ANSWER}"),
        ({"beam": 3, "nbest": 2}, ANSWER),
        ({"search": "p-exact", "unnormalized": True}, ANSWER),
        ({"search": "consensus"}, ANSWER),
        ({"search": "penalty"}, ANSWER),
        ({"sampling": True, "sampling_topp": 0.5, "nbest": 2}, ANSWER),
    ):
        (record,) = decoder(["house"], max_new_tokens=20, **settings)
        assert (record["text"], record["reasoning"]) == (text, REASONING), settings
    (record,) = decoder(["a building"], glossary={"building": "Gebäude"}, raw=True, max_new_tokens=20)
    assert ("Gebäude" in record["text"], record["reasoning"]) == (True, REASONING)
    (record,) = decoder(["A house. It stands."], split_sentences=True, words=True)
    assert [one["reasoning"] for one in record["sentences"]] == [REASONING] * 2
    assert [word["text"] for word in record["words"]] == ["Das", "Haus", "steht", "."] * 2


def test_a_tag_that_is_only_spelt_is_text_and_one_token_may_end_a_tag_and_begin_the_answer(models):
    reader, side = models("THINKING").pipeline.reasoning_reader, models("THINKING").pipeline.conventions.source
    assert reader.before_answer([], side.tokens_of("<think>Das")) == []
    reasoning = side.tokens_of(f"{MARK}<think>a</think>b{MARK}</think>\n")
    assert reader.before_answer([], reasoning) is None
    assert reader.before_answer([], reasoning + side.tokens_of("Das")) == reasoning
    assert reader.text_of(reasoning) == "a</think>b"
    reader, side = models("TAGGING").pipeline.reasoning_reader, models("TAGGING").pipeline.conventions.source
    assert reader.before_answer([], side.tokens_of("<think>a</think><ans")) is None
    assert reader.before_answer([], side.tokens_of("<think>a</think>\n Haus")) == side.tokens_of("<think>a</think>\n")


def test_the_commands_read_only_the_answer(models, tmp_path):
    folder = models("THINKING").folder
    (tmp_path / "en").write_text("house\n")
    (tmp_path / "de").write_text(ANSWER + "\n")
    assert nucleus("decode", folder, "-i", tmp_path / "en", "-o", tmp_path / "out").status == 0
    assert (tmp_path / "out").read_text() == ANSWER + "\n"
    explained = nucleus("explain", folder, f"house --reference '{ANSWER}'").text
    assert "The reference is what the search wrote" in explained
    assert "no answer" in nucleus("explain", folder, "house --max-new-tokens 2").refusal()
    sweep = "sweep", folder, "--chat --grid search=beam --source", tmp_path / "en", "--reference", tmp_path / "de"
    for flags in ("", "--template-arg enable_thinking=false"):
        assert float(nucleus(*sweep, flags, "--out", tmp_path / "sweep").table()["beam beam=5"]["BLEU"]) == 100
    assert len(list((tmp_path / "sweep" / "cells").iterdir())) == 2


def test_the_reranker_gets_the_answers_and_the_first_output_is_the_draft_of_a_second_try(models, tmp_path, monkeypatch):
    drafts, request = [], Pipeline.request

    def noting(pipeline, need, batch):
        drafts.append(pipeline.params.text_of_tokens(need.source.draft))
        return request(pipeline, need, batch)

    (tmp_path / "weights.json").write_text(json.dumps({"weights": {"model_score": 1}}))
    (record,) = models("THINKING").decoder(["house"], rerank=tmp_path / "weights.json", beam=2, nbest=2)
    assert (record["text"], record["reasoning"], "total" in record["nbest"][0]) == (ANSWER, REASONING, True)
    monkeypatch.setattr(Pipeline, "request", noting)
    (record,) = models("THINKING").decoder(["house"], stop="Das", draft=["Ein Haus"])  # The output is empty.
    assert drafts == ["", "Ein Haus", "Das"]
