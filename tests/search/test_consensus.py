import random
from importlib import import_module
from statistics import fmean

import pytest
import sacrebleu
from fairseq.models.transformer import TransformerModel
from rouge_score.rouge_scorer import RougeScorer

from fairseq_nucleus import NucleusError, decode
from fairseq_nucleus.backports import zip
from fairseq_nucleus.experiments.explain.explanation import explain
from fairseq_nucleus.metrics.utilities import utility_named
from fairseq_nucleus.settings.decode import DecodeSettings
from tests.support.commands import generate, nucleus
from tests.support.sweeps import outputs

SETTINGS = {"search": "consensus", "search_p": 0.99, "search_samples": 9, "temperature": 3, "max_len_b": 8}
FLAGS = "--search consensus --search-p 0.99 --search-samples 9 --temperature 3 --max-len-b 8"
SAMPLING = {"sampling": True, "sampling_topp": 0.99, "beam": 9, "temperature": 3, "max_len_b": 8}


@pytest.fixture(scope="module")
def lines(toy):
    return (toy.text / "test.en").read_text().splitlines()


def test_the_utilities_are_those_of_rouge_score_and_sacrebleu():
    draw = random.Random(0)
    english = ["The", "cats,", "a", "cat", "and", "3", "dogs", "were", "running;", "one", "runs", "home-made", "races."]
    texts = [" ".join(draw.choices(english, k=draw.randint(1, 14))) for _ in range(8)]
    scorer = RougeScorer(["rouge1"], use_stemmer=True)
    for text, row in zip(texts, utility_named("words")(texts), strict=True):
        assert row == pytest.approx([100 * scorer.score(other, text)["rouge1"].fmeasure for other in texts])
    texts += ["Кошка спит на окне.", "Кошки спят возле окна.", "猫在窗台上睡觉。", "猫在窗边睡着了。"]
    for text, row in zip(texts, utility_named("chrf")(texts), strict=True):
        assert row == pytest.approx([sacrebleu.sentence_chrf(text, [other]).score for other in texts], abs=1e-3)


def test_words_are_counted_in_any_script():
    rows = utility_named("words")(["кошка спит", "кошка ест", "猫在睡", "猫在吃"])
    assert [rows[0][1], rows[0][2], rows[2][3]] == pytest.approx([50, 0, 200 / 3])


@pytest.mark.usefixtures("either_device")
def test_it_ranks_the_samplers_own_samples_by_agreement_in_fewer_rows(hesitant, lines):
    drawn = decode(hesitant, lines, **SAMPLING, output_format="jsonl")
    found = decode(hesitant, lines, **SETTINGS, search_utility="chrf", nbest=9, output_format="jsonl")
    for record, samples in zip(found, drawn, strict=True):
        texts = [sample["text"] for sample in samples["nbest"]]
        expected = {
            text: fmean(sacrebleu.sentence_chrf(text, [other]).score for other in texts[:at] + texts[at + 1 :])
            for at, text in enumerate(texts)
        }
        agreements = {entry["text"]: entry["agreement"] for entry in record["nbest"]}
        assert agreements == pytest.approx(expected, abs=1e-3)
        assert list(agreements.values()) == sorted(agreements.values(), reverse=True)
    assert [record["text"] for record in found] != [record["text"] for record in drawn]
    assert sum(record["trace"]["rows"] for record in found) < sum(record["trace"]["rows"] for record in drawn)


@pytest.mark.parametrize(
    "truncation",
    [{"sampling_epsilon": 0.02}, {"sampling_topk": 3}, {"sampling_mirostat": 3, "sampling_topk": 9, "sampling": True}],
    ids=str,
)
def test_it_draws_with_any_sampler(hesitant, lines, truncation):
    common = {"temperature": 3, "max_len_b": 8, "repetition_penalty": 1.2, "nbest": 6, "output_format": "jsonl"}
    drawn = decode(hesitant, lines[:4], **{"sampling": True, **truncation}, **common)
    found = decode(hesitant, lines[:4], search="consensus", search_samples=6, **truncation, **common)
    texts = [[{entry["text"] for entry in record["nbest"]} for record in records] for records in (found, drawn)]
    assert texts[0] == texts[1]


def test_the_signature_names_the_sampler_in_place_of_p(trained):
    result = generate(*trained, "--search consensus --search-samples 2 --sampling-epsilon 0.02 --max-len-b 3")
    assert "search:consensus|samples:2|utility:words|epsilon:0.02|nbest:1|" in result.text


def test_it_follows_the_seed_and_not_the_batch(hesitant, lines):
    together = decode(hesitant, lines, **SETTINGS)
    assert decode(hesitant, lines, **SETTINGS, batch_size=2, buffer_size=5, search_max_rows=10) == together
    assert decode(hesitant, lines, **SETTINGS, seed=2) != together


def test_every_way_in_gives_the_same(toy, trained, lines, tmp_path):
    expected = [texts[0] for texts in generate(*trained, FLAGS).texts("D").values()]
    assert decode(trained[2], lines, bpe="none", **SETTINGS) == expected
    files = "--source", toy.text / "test.en", "--reference", toy.text / "test.fr", "--out", tmp_path
    assert (
        nucleus("sweep", trained[2], *files, "--bpe none --grid search=consensus", FLAGS.split(" ", 2)[2]).status == 0
    )
    assert [texts for name, texts in outputs(tmp_path).items() if "consensus" in name] == [expected]
    assert nucleus("report", tmp_path).status == 0
    hub = TransformerModel.from_pretrained(str(trained[0]), "checkpoint_best.pt")
    sources = [hub.encode(line) for line in lines]
    ranked = hub.generate(sources, **SETTINGS, nbest=3, seed=1)
    assert [hub.decode(best["tokens"]) for best, *_ in ranked] == hub.translate(lines, **SETTINGS, seed=1)
    assert all(best["agreement"] >= other["agreement"] for best, *others in ranked for other in others)
    assert max(map(len, ranked)) == 3


def test_explain_shows_equal_samples_once(hesitant):
    printed = nucleus("explain", hesitant, "'one two three'", FLAGS)
    assert printed.last_line.endswith(decode(hesitant, ["one two three"], **SETTINGS)[0])
    steps = explain(str(hesitant), "one two three", DecodeSettings.read(SETTINGS), None, None).steps
    assert all(len({prefix.tokens for prefix in step}) == len(step) for step in steps)
    assert len(steps[0]) == 1 < len(steps[2])


def test_a_utility_of_the_users(hesitant, lines, tmp_path, monkeypatch):
    (tmp_path / "my_utilities.py").write_text(
        "def brief(text, other): return -len(text)\ndef nothing(text, other): return None\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    drawn = decode(hesitant, lines, **SAMPLING, output_format="jsonl")
    found = decode(hesitant, lines, **SETTINGS, search_utility="my_utilities:brief")
    assert list(map(len, found)) == [min(len(sample["text"]) for sample in record["nbest"]) for record in drawn]
    with pytest.raises(NucleusError, match="my_utilities:nothing must return a finite number, got None"):
        decode(hesitant, lines, **SETTINGS, search_utility="my_utilities:nothing")


def test_a_utility_may_take_the_source_and_all_candidates_at_once(hesitant, trained, lines, tmp_path, monkeypatch):
    (tmp_path / "neural.py").write_text(
        "import torch\ncalls = []\n"
        "def pair(text, other): return torch.tensor([-len(text)])\n"
        "def whole(source, candidates):\n"
        "    calls.append(source)\n"
        "    return torch.tensor([[-len(text)] * len(candidates) for text in candidates])\n"
        "def ragged(source, candidates): return [1.0] * len(candidates)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    by_pairs, at_once = (decode(hesitant, lines, **SETTINGS, search_utility=f"neural:{f}") for f in ("pair", "whole"))
    calls = import_module("neural").calls
    assert (at_once, sorted(calls)) == (by_pairs, sorted(lines))
    calls.clear()
    generate(*trained, FLAGS, "--search-utility neural:whole").texts()
    assert sorted(calls) == sorted(lines)
    with pytest.raises(NucleusError, match=r"neural:ragged must return \d rows of \d numbers"):
        decode(hesitant, lines, **SETTINGS, search_utility="neural:ragged")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search_utility": "bleu"}, "must be words, chrf or MODULE:FUNCTION"),
        ({"search_utility": "nowhere:f"}, "cannot load --search-utility nowhere:f"),
        ({"search_p": 0.5, "sampling_epsilon": 0.02}, "--search-p does not go with --sampling-epsilon 0.02"),
        ({"sampling_eta": 0.1, "sampling_epsilon": 0.02}, "at most one truncation flag"),
        ({"search_scores": "original"}, "needs --search p-exact"),
        ({"search_samples": 1}, "at least 2"),
        ({"search_samples": 5000}, "limit of 4,096"),
        ({"nbest": 17, "output_format": "jsonl"}, "--nbest"),
    ],
)
def test_refusals(hesitant, settings, message):
    with pytest.raises(NucleusError, match=message):
        decode(hesitant, ["one"], search="consensus", **settings)
