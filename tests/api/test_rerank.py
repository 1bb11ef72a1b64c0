import json
import math
import os
import shutil
import sys
import tracemalloc
from statistics import fmean

import pytest
import sacrebleu
import torch

from fairseq_nucleus import NucleusError, decode, rerank, rescore
from fairseq_nucleus.backports import zip
from fairseq_nucleus.files.candidates import CandidateFile
from fairseq_nucleus.settings.text import ReadingSettings
from tests.support import tiny
from tests.support.caps import capped
from tests.support.commands import generate, nucleus

SCORERS = """
def capitals(sources, candidates):
    return [sum(map(str.isupper, text.split())) for text in candidates]

def hits(sources, candidates, references):
    return [100 * (text == reference) for text, reference in zip(candidates, references)]

def too_few(sources, candidates):
    return [1.0]
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Writes lines to a file of the working folder, which has the module `my_scorers`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_scorers", raising=False)
    (tmp_path / "my_scorers.py").write_text(SCORERS)

    def write(name, lines):
        texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        (tmp_path / name).write_text("".join(text + "\n" for text in texts), "utf-8")
        return name

    return write


def lines_of(name):
    with open(name, encoding="utf-8") as file:
        return file.read().splitlines()


def scores_of(records, name):
    return {(record["id"], one["text"]): one["scores"][name] for record in records for one in record["nbest"]}


def test_the_models_scores_are_those_of_rescore_in_each_direction(t5, gpt2):
    sources, lists = ["the cat", "a dog in the house"], [["le chat", "les chats sont"], ["un chien", "le", "la maison"]]
    reverse = f"{t5.folder} --source-prefix 'back: '"
    records = rerank(lists, sources, forward=t5.folder, reverse=reverse, lm=gpt2.folder, output_format="jsonl")
    keys = [(line, text) for line, texts in enumerate(lists) for text in texts]
    given, texts = [sources[line] for line, _ in keys], [text for _, text in keys]
    for name, expected in {
        "forward": rescore(t5.folder, given, texts),
        "reverse": rescore(t5.folder, texts, given, source_prefix="back: "),
        "lm": rescore(gpt2.folder, [""] * 5, texts),
    }.items():
        for key, one in zip(keys, expected, strict=True):
            assert scores_of(records, name)[key] == pytest.approx(one["model_score"], abs=1e-3)
            mean = one["model_score"] / len(one["tokens"])
            assert scores_of(records, f"{name}_per_token")[key] == pytest.approx(mean, abs=1e-3)
    for record in records:
        totals = [sum(v for name, v in one["scores"].items() if name.endswith("token")) for one in record["nbest"]]
        assert [one["total"] for one in record["nbest"]] == pytest.approx(sorted(totals, reverse=True))
        assert record["text"] == record["nbest"][0]["text"]


def test_a_model_chooses_among_systems_and_its_languages_are_swapped(download, files):
    english, french = ["one two", "", "three", "ten nine"], ["un deux", "", "trois", "dix neuf"]
    for source, right, flags in (
        (english, french, "-s en -t fr --forward"),
        (french, english, "-s fr -t en --reverse"),
    ):
        wrong = [right[2], "", "", right[0]]
        files("a", [right[0], *wrong[1:]]), files("b", [wrong[0], *right[1:]]), files("in", source)
        assert nucleus("rerank -i a b --source in -o out", flags, f"'{download} --bpe none'").status == 0
        assert lines_of("out") == right
    refusal = nucleus("rerank -i a b --source in --forward", download, "--reverse", download).refusal()
    assert refusal.endswith("--reverse translates from en to fr, but this run needs one from fr to en")


def test_agreement_is_that_of_consensus_decoding_and_of_sacrebleu():
    texts = ["Кошка спит.", "Кошка спит дома.", "Собака лает.", "Кошка спит дома.", "Кот спит дома."]
    (record,) = rerank([texts], utility="chrf", output_format="jsonl")
    assert record["text"] == "Кошка спит дома."
    for place, text in enumerate(texts):
        others = (sacrebleu.sentence_chrf(text, [other]).score for n, other in enumerate(texts) if n != place)
        assert scores_of([record], "chrf")[0, text] == pytest.approx(fmean(others), abs=1e-3)


def test_fairseq_generates_output_gives_what_decodes_does(toy, trained, files):
    files("printed", generate(*trained, "--beam 3 --nbest 3 --batch-size 4").text.splitlines())
    source = toy.text / "test.en"
    decode(trained[2], source, "ours.jsonl", bpe="none", beam=3, nbest=3)
    settings = {"forward": f"{trained[2]} --bpe none", "output_format": "jsonl"}
    printed, ours = (rerank(name, source, **settings) for name in ("printed", "ours.jsonl"))
    assert [record["text"] for record in printed] == [record["text"] for record in ours]
    assert scores_of(printed, "model_score") == pytest.approx(scores_of(printed, "forward"), abs=1e-3)
    both = scores_of(printed, "score").keys() & scores_of(ours, "score").keys()
    assert len(both) > 2 * tiny.TEST_LINES
    for key in both:
        assert scores_of(printed, "score")[key] == pytest.approx(scores_of(ours, "score")[key], abs=1e-3)


def test_subwords_are_joined_and_kept_fields_are_read(files):
    files("printed", ["D-1\t-2\t▁Guten ▁Tag", "D-0\t-1\t▁Hal lo", "D-0\t-3\t▁Hal lo ▁Welt"])
    assert rerank("printed", weights={"length": 1}) == ["Hallo Welt", "Guten Tag"]
    assert rerank("printed", weights={"score": 1}, as_is=True) == ["▁Hal lo", "▁Guten ▁Tag"]
    files("kept.jsonl", [{"out": {"nbest": [{"text": "猫"}, {"text": "猫在睡"}]}}, {"out": ["a b", "a"]}])
    assert rerank("kept.jsonl", field="out", weights={"length": 1}) == ["猫在睡", "a b"]


def tuning_set(files, lines=60):
    """The right candidate has the highest `good` minus half its `bias`, and comes first in a third of the lines."""
    records, references = [], [f"this is the right text of line {line}" for line in range(lines)]
    for line, reference in enumerate(references):
        texts = [reference, f"this is a wrong text of line {line}", f"this is the right word in row {line}"]
        biases = [10 * math.sin(line + 2 * place) for place in range(3)]
        nbest = [
            {
                "text": text,
                "scores": {"good": (text == reference) + bias / 2, "bias": bias, "noise": math.cos(7 * bias)},
            }
            for text, bias in zip(texts, biases, strict=True)
        ]
        records.append({"nbest": nbest[line % 3 :] + nbest[: line % 3]})
    return files("dev.jsonl", records), files("ref", references), [one["nbest"][0]["text"] for one in records]


@pytest.mark.parametrize(("metric", "best"), [("bleu", 100), ("ter", 0), ("my_scorers:hits", 100)])
def test_tuning_finds_the_weights_that_choose_the_references(files, metric, best):
    candidates, reference, firsts = tuning_set(files)
    result = nucleus("rerank -i", candidates, "--source ref --tune --reference ref --weights w.json --metric", metric)
    stored = json.loads("".join(lines_of("w.json")))
    weights, found = stored["weights"], stored["tuning"]
    assert (weights["good"], weights["bias"]) == pytest.approx((1, -0.5), abs=0.03)
    assert found["reranked"] == pytest.approx(best)
    assert found["interval"][0] < found["reranked"] - found["first"] < found["interval"][1]
    if metric == "bleu":
        assert found["first"] == pytest.approx(sacrebleu.corpus_bleu(firsts, [lines_of(reference)]).score)
    assert "p = 0.001" in result.last_line
    assert rerank(candidates, weights="w.json") == lines_of(reference)


def test_a_list_that_was_written_with_its_scores_tunes_as_the_first_did(files):
    candidates, reference, _ = tuning_set(files)
    first = rerank(candidates, output="scored.jsonl", reference=reference, tune=True, utility="chrf")
    assert rerank("scored.jsonl", reference=reference, tune=True) == first


def test_the_gain_is_measured_on_lines_that_tuning_did_not_see(files):
    """Each line has a score of its own that gives its reference away, which fits perfectly and teaches nothing."""
    lists = [
        [
            {"text": text, "scores": {f"s{n}": float(n == line and text.startswith("the")) for n in range(10)}}
            for text in ("a b c d e", "the cat sat on it")
        ]
        for line in range(10)
    ]
    references = ["the cat sat on it"] * 10
    tuned = rerank(lists, reference=references, tune=True, metric="chrf")
    assert rerank(lists, weights=tuned) == references
    assert tuned["tuning"]["reranked"] == tuned["tuning"]["first"]
    files("dev.jsonl", [{"nbest": one} for one in lists]), files("ref", references)
    assert "shows no gain" in nucleus("rerank -i dev.jsonl --tune --reference ref --weights w --metric chrf").last_line


def test_tuned_weights_name_their_models_from_any_folder(download, files, monkeypatch, tmp_path):
    shutil.copytree(download, "my model")
    english, french = list(tiny.NUMBERS), list(tiny.NUMBERS.values())
    lists = [[french[line - 1], text] for line, text in enumerate(french)]
    rerank(lists, english, reference=french, forward="my model --bpe none", tune=True, metric="chrf", weights="w")
    monkeypatch.chdir(tmp_path.parent)
    assert rerank(lists, english, weights=tmp_path / "w") == french
    with pytest.raises(NucleusError, match="translates from en to fr, but this run needs one from en to de"):
        rerank(lists, english, weights=tmp_path / "w", source_lang="en", target_lang="de")


def test_a_scorer_gets_each_distinct_pair_once_and_in_batches():
    calls = []

    def brief(sources, candidates):
        calls.append(list(zip(sources, candidates, strict=True)))
        return [-len(text) for text in candidates]

    sources = [f"source {line}" for line in range(50)]
    assert rerank([["long one", "short", "short", ""]] * 50, sources, scorer=brief) == ["short"] * 50
    assert [len(call) for call in calls] == [64, 64, 22]
    assert calls[0][:2] == [("source 0", "long one"), ("source 0", "short")]


def test_a_candidate_that_is_too_long_for_a_model_comes_last(gpt2, caplog):
    (record,) = rerank([["b" * 300, "a b"]], lm=gpt2.folder, weights={"lm": -1, "length": -1}, output_format="jsonl")
    assert [(one["text"][0], one["scores"]["lm"] is None) for one in record["nbest"]] == [("a", False), ("b", True)]
    assert "1 of 2 pairs are too long for the lm model" in caplog.text


def test_text_that_a_model_cannot_spell_is_counted(t5, caplog):
    rerank([["le chat", "le Ω"]], ["the cat"], forward=t5.folder)
    assert "1 of 2 pairs have text that the forward model lacks" in caplog.text


class Marking:
    """Unpickling it makes a folder."""

    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_weights_file_runs_no_code_that_the_command_does_not_name(files, download, tmp_path):
    files("a", ["un deux"]), files("b", ["UN deux"]), files("in", ["one two"])
    files("w", [{"my_scorers:capitals": 1}])
    assert "a weights file loads no code" in nucleus("rerank -i a b --source in --weights w -o out").refusal()
    assert "my_scorers" not in sys.modules
    assert rerank(["a", "b"], "in", weights="w", scorer="my_scorers:capitals") == ["UN deux"]

    shutil.copytree(download, "pickled")
    torch.save({**torch.load("pickled/model.pt"), "extra": Marking()}, "pickled/model.pt")
    for model, message in (
        ("pickled", "name the model yourself with rerank's --forward"),
        ("pickled --trust-checkpoint", "unrecognized arguments: --trust-checkpoint"),
        (f"{download} --user-dir .", "unrecognized arguments: --user-dir"),
    ):
        files("w", [{"weights": {"forward": 1}, "models": {"forward": model}}])
        assert message in nucleus("rerank -i a b --source in --weights w --trust-checkpoint -o out").refusal()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-i a b", "name a score to rerank by"),
        ("-i a b --scorer my_scorers:capitals", "these scores need --source"),
        ("-i a b --source one --utility chrf", "a has 2 lines, but one has 1"),
        ("-i a b --source a --utility chrf --scorer my_scorers:capitals", "are on different scales"),
        ("-i a b --source a --scorer my_scorers:too_few", "must return a number for each of 4 candidates"),
        ("-i a b --source a --scorer my_scorers:hits", "needs references"),
        ("-i a b --utility chrf -o b", "b is an input"),
        ("-i a b --weights w --utility chrf", "the weights have none for chrf"),
        ("-i a b --weights w", "line 1 lacks the score 'score'"),
        ("-i a b --weights a", "a is no weights file"),
        ("-i a b --weights nan", "the weight of 'length' must be a number"),
        ("-i a b --tune --reference a --weights one", "--tune would replace one, which is no weights file"),
        ("-i a b --tune --reference a --weights w", "tuning needs at least 10 lines"),
        ("-i a b --utility chrf --metric ter", "--metric ter needs --tune"),
        ("-i other.jsonl --utility chrf", "say which key holds the text"),
        ("-i cut.jsonl --utility chrf", "cut.jsonl, line 2 is not a JSON object"),
        ("-i split.jsonl --utility chrf", "has candidates for each of its sentences"),
        ("-i shard --utility chrf", "has no line D-0"),
    ],
)
def test_refusals_name_their_cause_and_change_no_file(files, flags, message, tmp_path):
    files("a", ["un", "deux"]), files("b", ["UN", "DEUX"]), files("one", ["one"]), files("shard", ["D-1\t-1\tun"])
    files("w", [{"score": 1}]), files("nan", ['{"length": NaN}']), files("other.jsonl", [{"text": "un"}])
    files("cut.jsonl", [{"nbest": ["un"]}, '{"nbest": ["de'])
    files("split.jsonl", [{"nbest": ["un"], "sentences": [{"nbest": ["un", "UN"]}]}])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in nucleus("rerank", flags, "" if "-o" in flags else "-o out").refusal()
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.name != "__pycache__"} == before


def test_lists_of_one_are_pointed_out(caplog):
    assert rerank([["un"], []], utility="words") == ["un", ""]
    assert "no line has a second candidate" in caplog.text


def test_too_many_candidates_for_a_utility_are_refused_at_once():
    with pytest.raises(NucleusError, match="compares at most 4,096 candidates, got 50,000"):
        capped(lambda: rerank([list(map(str, range(50_000)))], utility="chrf"))


def test_lines_are_written_before_the_later_ones_are_scored(files):
    files("a", ["un"] * 600), files("b", ["deux"] * 600), files("in", map(str, range(600)))
    written = {}

    def watching(sources, candidates):
        written[sources[-1]] = len(lines_of("out.nucleus-partial/output"))
        return list(map(len, candidates))

    rerank(["a", "b"], "in", "out", scorer=watching)
    assert (written["599"], lines_of("out")) == (512, ["deux"] * 600)


def test_a_scorer_is_a_metric_of_score(files):
    files("a", ["un"] * 30), files("b", ["UN", "DEUX", "TROIS QUATRE"] * 10), files("ref", ["UN"] * 30)
    printed = nucleus("score -i a b --source a --reference ref --metrics my_scorers:capitals my_scorers:hits").text
    assert "my_scorers:capitals = 1.33 (+1.33, p = 0.001)" in printed
    assert "my_scorers:hits = 33.33 (+33.33" in printed
    assert "= 1.33 [1.17, 1.50]" in nucleus("score -i b --source a --metrics my_scorers:capitals --confidence").text
    assert nucleus("score -i a --source a --metrics my_scorers:hits").refusal().endswith("needs --reference")
    assert nucleus("score -i a --metrics my_scorers:capitals").refusal().endswith("needs --source")


def test_fairseq_generates_output_is_not_held_in_memory(files):
    text = "Wort " * 400
    files("printed", [f"D-{id}\t-{rank}\t{id} {text}" for id in reversed(range(2000)) for rank in (1, 2)])
    tracemalloc.start()
    firsts = [candidates[0].text.split()[0] for candidates in CandidateFile("printed", ReadingSettings())]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert firsts == list(map(str, range(2000)))
    assert peak < os.path.getsize("printed") / 3
