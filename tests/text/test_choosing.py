"""`decode --rerank`. The hesitant model's second choice is a number in capitals, which the scorer prefers."""

import json
import shutil
import sys

import pytest

from fairseq_nucleus import NucleusError, TextDecoder, decode, rerank
from fairseq_nucleus.corpus.store import ChunkStore
from fairseq_nucleus.text.model_scores import _is_other_language
from tests.support.commands import nucleus

LINES = ["one", "two three", "", "four", "five six", "seven", "eight", "nine ten"]
SCORER = """
seen = []

def capitals(sources, candidates):
    seen.extend(sources)
    return [sum(map(str.isupper, text.split())) for text in candidates]
"""


@pytest.fixture
def settings(hesitant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.delitem(sys.modules, "shouting", raising=False)
    (tmp_path / "shouting.py").write_text(SCORER)
    (tmp_path / "in").write_text("\n".join(LINES))
    shutil.copytree(hesitant, "judge")
    weights = {"model_score": 1, "forward": 0.5, "shouting:capitals": 8}
    (tmp_path / "w").write_text(json.dumps({"weights": weights, "models": {"forward": "judge --bpe none"}, "nbest": 6}))
    return {"rerank": "w", "rerank_scorer": "shouting:capitals"}


def test_it_gives_what_decode_and_rerank_give_in_turn(hesitant, settings):
    listed = decode(hesitant, LINES, beam=6, nbest=6, output_format="jsonl")
    expected = rerank(listed, LINES, weights="w", scorer="shouting:capitals", output_format="jsonl")
    decoder = TextDecoder(hesitant, **settings)
    texts, records = decoder(LINES), decoder(LINES, output_format="jsonl")
    assert texts == [record["text"] for record in expected] != [record["text"] for record in listed]
    assert texts[:2] == ["UN", "DEUX TROIS"]
    assert [one["total"] for one in records[1]["nbest"]] == pytest.approx(
        [one["total"] for one in expected[1]["nbest"]]
    )
    assert records[1]["trace"]["model_score"] == records[1]["nbest"][0]["model_score"]
    assert "".join(decoder.stream(LINES[1])) == decoder.submit(LINES[1]).result() == texts[1]


def test_each_sentence_is_reranked_and_bans_hold(hesitant, settings, tmp_path):
    assert decode(hesitant, ["- one\n- two"], **settings) == ["- UN\n- DEUX"]
    (tmp_path / "ban").write_text("UN\n")
    assert "UN" not in decode(hesitant, ["one"], ban="ban", **settings)[0]


def test_a_stopped_run_scores_only_the_rest_with_the_same_weights_and_models(hesitant, settings, monkeypatch, tmp_path):
    expected, add, batches = decode(hesitant, LINES, **settings), ChunkStore.add, iter([1, 1, 0])
    with monkeypatch.context() as patch:
        patch.setattr(ChunkStore, "add", lambda *args: 1 / next(batches) and add(*args))
        with pytest.raises(ZeroDivisionError):
            decode(hesitant, "in", "out", batch_size=2, **settings)
    for name in ("w", "judge/dict.fr.txt"):
        before = (tmp_path / name).read_text()
        (tmp_path / name).write_text(before.replace(" 8", " 9").replace("un ", "un 1"))
        with pytest.raises(NucleusError, match="the unfinished run for out had another model"):
            decode(hesitant, "in", "out", **settings)
        (tmp_path / name).write_text(before)
    sys.modules["shouting"].seen.clear()
    decode(hesitant, "in", "out", **settings)
    assert (tmp_path / "out").read_text().splitlines() == expected
    assert len(set(sys.modules["shouting"].seen)) == 3


@pytest.mark.slow
def test_workers_give_the_same(hesitant, settings, tmp_path):
    decode(hesitant, "in", "out", jobs=2, chunk_size=4, cpu=True, **settings)
    assert (tmp_path / "out").read_text().splitlines() == decode(hesitant, LINES, **settings)


def test_refusals(hesitant, settings):
    def refusal(flags):
        return nucleus("decode", hesitant, "-i in -o out", flags).refusal()

    assert refusal("--rerank w").endswith(
        "add --rerank-scorer shouting:capitals, or --rerank-utility shouting:capitals"
    )
    assert "shouting" not in sys.modules
    assert "needs candidates to choose from" in refusal("--rerank w --beam 1")
    assert refusal("--rerank-scorer shouting:capitals").endswith("needs --rerank")
    with pytest.raises(NucleusError, match="is an input or a part of the model"):
        decode(hesitant, "in", "judge/model.pt", **settings)
    with open("w", "w") as file:
        json.dump({"weights": {"reverse": 1}, "models": {"reverse": "judge"}}, file)
    assert refusal("--rerank w").endswith("translates from en to fr, but this run needs one from fr to en")


def test_a_language_is_the_same_however_a_model_spells_it():
    same = [("es", "spa_Latn"), ("zh", "cmn_Hans"), ("de", "de_DE"), ("de", None), ("src", "de")]
    assert not any(_is_other_language(*pair) for pair in same)
    assert all(_is_other_language(*pair) for pair in [("es", "fra_Latn"), ("de", "xx"), ("xx", "yy")])
