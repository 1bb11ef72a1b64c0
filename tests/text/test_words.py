"""--words, in decode, rescore and explain."""

import json
import math
import re

import pytest

from fairseq_nucleus import NucleusError, decode, rescore
from fairseq_nucleus.corpus.store import ChunkStore
from tests.support.commands import nucleus

PREFIX = "translate English to French: "


def links(record):
    assert all(record["text"][word["start"] : word["end"]] == word["text"] for word in record["words"])
    return [(word["text"], word["source"] and record["source"][slice(*word["source"])]) for word in record["words"]]


@pytest.mark.hub
def test_words_count_in_the_whole_line_with_its_task_tags_and_sentences(to_french, t5_small):
    line = f"{PREFIX}The <b>red house</b> is in Łódź.\n- Hello {{name}}!"
    record, blank = to_french([line, ""], words=True, source_prefix=None)
    assert record["text"] == "La <b>maison rouge</b> est en Łódź.\n- Bonjour {name}!"
    assert {("maison", "house"), ("rouge", "red"), ("Łódź", "Łódź"), ("Bonjour", "Hello"), ("{name}", "{name}")} <= set(
        links(record)
    )
    assert (record["source"], blank["words"], blank["tokens"]) == (line, [], [])
    assert sum(token["lprob"] for token in record["tokens"]) == pytest.approx(record["trace"]["model_score"], abs=1e-3)
    (again,) = rescore(t5_small, [line], [record], words=True)
    assert links(again) == links(record)
    assert again["model_score"] == pytest.approx(record["trace"]["model_score"], abs=1e-3)


@pytest.mark.hub
def test_a_wrong_word_has_the_least_confidence(t5_small):
    (record,) = rescore(
        t5_small, ["The red house is old."], ["La maison verte est ancienne."], words=True, source_prefix=PREFIX
    )
    assert min(record["words"], key=lambda word: word["confidence"])["text"] == "verte"
    assert record["words"][1] == {
        **{"text": "maison", "start": 3, "end": 9, "source": [8, 13]},
        "confidence": pytest.approx(math.exp(record["tokens"][1]["lprob"]), abs=1e-3),
    }


@pytest.mark.hub
@pytest.mark.slow
def test_a_language_model_under_a_template_links_its_words(smollm):
    template = "Translate into French: {source}"
    (record,) = rescore(
        smollm.folder, ["Maria has 3 dogs."], ["Maria a 3 chiens."], words=True, prompt_template=template
    )
    assert {("Maria", "Maria"), ("3", "3"), ("chiens", "dogs")} <= set(links(record))


@pytest.mark.hub
def test_the_page_shows_each_word_above_its_source(t5_small, tmp_path):
    page = tmp_path / "page.html"
    assert nucleus("explain", t5_small, f"'{PREFIX}The red house.' --beam 2 -o", page).status == 0
    assert re.search(r"<bdi>rouge</bdi><small>\d+%</small><small><bdi>red</bdi>", page.read_text("utf-8"))


def test_a_run_with_words_resumes_and_refuses_to_lose_them(download, tmp_path, monkeypatch):
    lines, add, batches = ["one two", "three", "four five six"], ChunkStore.add, iter([1, 0])
    with monkeypatch.context() as patch:
        patch.setattr(ChunkStore, "add", lambda *args: 1 / next(batches) and add(*args))
        with pytest.raises(ZeroDivisionError):
            decode(download, lines, tmp_path / "out", words=True, batch_size=1)
    with pytest.raises(NucleusError, match="--words"):
        decode(download, lines, tmp_path / "out")
    decode(download, lines, tmp_path / "out", words=True)
    records = list(map(json.loads, (tmp_path / "out").read_text().splitlines()))
    assert [[word["text"] for word in one["words"]] for one in records] == [one["text"].split() for one in records]
    assert all(0.5 < word["confidence"] <= 1 for one in records for word in one["words"])
    assert "needs --output-format jsonl" in nucleus("decode", download, "--words --output-format text").refusal()


def test_a_continuation_has_confidences_and_no_links(gpt2):
    (record,) = decode(gpt2.folder, ["The museum is"], words=True, max_new_tokens=6, raw=True)
    assert {source for _, source in links(record)} == {None}
    assert sum(token["lprob"] for token in record["tokens"][:-1]) < 0
