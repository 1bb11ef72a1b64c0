import json
import math
import shutil

import pytest
import torch

from fairseq_nucleus import NucleusError, decode, rescore
from fairseq_nucleus.backports import zip
from fairseq_nucleus.model import Model
from fairseq_nucleus.settings.decode import DecodeSettings
from fairseq_nucleus.text.rescoring import Rescorer, Target
from tests.support import tiny
from tests.support.commands import generate, nucleus
from tests.support.families import ENGLISH, save_family
from tests.support.prompts import PROMPTS, continued


def test_the_command_equals_stocks_score_reference(toy, trained, tmp_path):
    files = "--source", toy.text / "test.en", "--target", toy.text / "test.fr", "-o", tmp_path / "out"
    assert nucleus("rescore", trained[2], "--bpe none", *files).status == 0
    stock = generate(*trained, "--score-reference").lines("P")
    records = list(map(json.loads, (tmp_path / "out").read_text().splitlines()))
    assert [record["id"] for record in records] == list(stock)
    for record, ((scores,),), text in zip(
        records, stock.values(), (toy.text / "test.fr").read_text().splitlines(), strict=True
    ):
        expected = [float(bits) * math.log(2) for bits in scores.split()]
        assert [token["lprob"] for token in record["tokens"]] == pytest.approx(expected, abs=1e-3)
        assert record["model_score"] == pytest.approx(sum(expected), abs=1e-3)
        assert [token["token"] for token in record["tokens"]] == [*text.split(), "</s>"]


def test_least_p_is_where_the_nucleus_begins_to_hold_a_text(hesitant):
    def outputs(p):
        settings = {"search": "p-exact", "search_p": p, "beam": 50, "nbest": 50, "min_len": 0, "max_len_b": 4}
        return {
            entry["text"]
            for entry in decode(hesitant, ["two"], bpe="none", output_format="jsonl", **settings)[0]["nbest"]
        }

    records = rescore(hesitant, ["two"] * 2, ["deux", "DEUX"], bpe="none")
    assert [record["tokens"][0]["rank"] for record in records] == [1, 2]
    least = max(token["least_p"] for token in records[1]["tokens"])
    assert least == pytest.approx(math.exp(records[0]["tokens"][0]["lprob"]), abs=1e-3)
    assert "DEUX" in outputs(least + 1e-3) - outputs(least - 1e-3)


@pytest.mark.parametrize("name", ["bart", "gpt2", "mbart-25", "nllb"])
def test_a_first_token_scores_as_it_did_in_the_search(request, name, tmp_path):
    """Forced tokens, tags and prompts included. One token is always split again as it was written."""
    if name in ("bart", "gpt2"):
        folder, settings = request.getfixturevalue(name).folder, {}
    else:
        folder, settings = tmp_path / "origin", save_family(name, tmp_path / "origin").languages
    lines = PROMPTS if name == "gpt2" else ENGLISH[:12]
    found = decode(
        folder,
        lines,
        max_new_tokens=1,
        min_len=1,
        beam=40,
        nbest=40,
        print_alignment=name != "gpt2",
        output_format="jsonl",
        **settings,
    )
    compared = 0
    for line, record in zip(lines[:2], found, strict=False):
        again = rescore(folder, [line] * 40, [entry["text"] for entry in record["nbest"]], **settings)
        for entry, own in zip(record["nbest"], again, strict=True):
            free = [token["token"] for token in own["tokens"] if not token.get("forced")]
            if len(free) == 2 and (name in ("bart", "gpt2") or free[:1] == entry["symbols"]):
                power = 2 if name == "bart" else 1
                assert own["model_score"] / len(own["tokens"]) ** power == pytest.approx(entry["score"], abs=1e-3)
                compared += 1
    assert compared > 3


def test_what_cannot_be_scored_is_refused(gpt2, download, toy):
    with pytest.raises(NucleusError, match="there are 2 sources, but 1 targets"):
        rescore(download, ["one", "two"], ["un"])
    with pytest.raises(NucleusError, match="target line 1 takes 301 of the model's 256 positions"):
        rescore(gpt2.folder, ["a"], ["b" * 300])
    with pytest.raises(NucleusError, match="unknown setting search"):
        rescore(download, ["one"], ["un"], search="beam")
    files = "--source", toy.text / "test.en", "--target", toy.text / "test.fr"
    assert "is an input" in nucleus("rescore", download, *files, "-o", toy.text / "test.fr").refusal()


def test_the_recipe_for_search_errors_proves_the_models_own_best(gpt2, caplog):
    caplog.set_level("INFO")

    def scores(**settings):
        settings.update(quiet=False, output_format="jsonl")
        records = continued(gpt2, max_new_tokens=3, min_len=2, unnormalized=True, **settings)
        return [(record["trace"]["model_score"], record["trace"]["exact"]) for record in records]

    beam, inside = scores(), scores(search="p-exact", search_p=0.1, beam=320)
    assert "the best among the outputs inside the nucleus of 0.1, by renormalized scores" in caplog.text
    assert any(exact and score < other - 1e-3 for (score, exact), (other, _) in zip(inside, beam, strict=True))
    proven = [
        (score, other)
        for (score, exact), (other, _) in zip(scores(search="p-exact", search_p=1, beam=2000), beam, strict=True)
        if exact
    ]
    assert proven
    assert all(score >= other - 1e-4 for score, other in proven)
    assert "the best among all outputs, by the model's own scores" in caplog.text


@pytest.mark.parametrize("kind", ["--adaptive-softmax-cutoff 10,20 --criterion adaptive_loss", "--scale-fc"])
@torch.no_grad()
def test_either_path_gives_the_models_own_scores(toy, tmp_path, kind):
    shutil.copy(toy.lm_data / "dict.txt", tmp_path)
    model, args, _ = tiny.build(toy.lm_data, f"{tiny.LANGUAGE_MODEL} {kind}")
    tiny.save(tmp_path / "model.pt", model, args=args)
    prompts, targets = ["un deux trois", "dix"], ["quatre", "cinq six sept"]
    for prompt, target, record in zip(prompts, targets, rescore(tmp_path, prompts, targets, bpe="none"), strict=True):
        tokens = model.decoder.dictionary.encode_line(f"{prompt} {target}").long()
        lprobs = model.get_normalized_probs(model(tokens.roll(1)[None]), True)[0].gather(1, tokens[:, None])
        assert record["model_score"] == pytest.approx(float(lprobs[len(prompt.split()) :].sum()), abs=1e-4)


def scores(records):
    return [record["model_score"] for record in records]


def test_unk_is_the_unknown_token_and_other_unknown_text_is_named(t5, caplog):
    written, lacking, known = rescore(t5.folder, ["the"] * 3, ["le<unk>s", "leΩs", "les"])
    assert written["tokens"] == lacking["tokens"]
    assert [record.get("unknown") for record in (written, lacking, known)] == [None, ["Ω"], None]
    assert "1 lines have a target with text that the model's vocabulary lacks, first lines 2:" in caplog.text


def test_a_chat_model_is_scored_under_its_template_and_with_its_line_breaks(llama, tmp_path):
    def score(*sides, **settings):
        return scores(rescore(llama.folder, *sides, **settings))

    lines = ["Good morning", "Thank you"]
    (tmp_path / "in").write_text("\n".join(lines))
    answer = {"target_prefix": "a\\b\nc", "max_new_tokens": 8}
    texts = [record["text"] for record in decode(llama.folder, lines, output_format="jsonl", **answer)]
    assert score(lines, texts) == score(lines, texts, chat=True)
    assert score(lines, texts) != score(lines, texts, chat=False)
    decode(llama.folder, tmp_path / "in", tmp_path / "out", **answer)
    assert score(tmp_path / "in", tmp_path / "out") == score(lines, texts)
    assert score(tmp_path / "in", tmp_path / "out", raw=True) != score(lines, texts)


def test_quiet_logs_warnings_only(t5, caplog):
    caplog.set_level("INFO")
    for quiet in (True, False):
        rescore(t5.folder, ["the"], ["Ω"], truncate=True, quiet=quiet)
        assert "vocabulary lacks" in caplog.text
        assert ("truncated 0 of 1" in caplog.text) == (not quiet)


@pytest.mark.parametrize("name", ["t5", "gpt2", "lstm"])
def test_a_source_is_read_once_for_all_of_its_targets(request, name, toy, tmp_path, monkeypatch, either_device):
    """The targets of different sources alternate in length, so that a runner's sorting would mix them."""
    if name == "lstm":
        folder, settings = shutil.copytree(toy.data, tmp_path / "model"), {"bpe": "none"}
        settings["path"] = tiny.checkpoint(folder / "lstm.pt", toy.data, tiny.OTHER_ARCHITECTURES[name])
    else:
        folder, settings = request.getfixturevalue(name).folder, {}
    pairs = [(s, " un" * n) for n in (3, 1, 6, 0, 3) for s in ("one two three four five", "six seven", "ten ten")]
    model = Model(folder, DecodeSettings.read(settings))
    rescorer, words = Rescorer(model), model.conventions
    pairs = [(words.source.encode(s), Target.of(words, words.output_ids(t), False)) for s, t in pairs]
    alone, started, start = [rescorer([pair])[0].lprobs for pair in pairs], [], rescorer._runner.start
    monkeypatch.setattr(rescorer._runner, "start", lambda sources: started.extend(sources) or start(sources))
    for found, expected in zip(rescorer(pairs), alone, strict=True):
        assert found.lprobs == pytest.approx(expected, abs=1e-4)
    assert len(started) == 3
