"""`score` against sacreBLEU's own command, and the metrics in scripts other than English's."""

import json
import random
from pathlib import Path

import pytest
from rouge_score.rouge_scorer import RougeScorer

from fairseq_nucleus.backports import zip
from fairseq_nucleus.metrics import Metrics, rouge
from tests.support.commands import nucleus, python
from tests.support.hugging_face import PAIRS

ENGLISH, FRENCH = ([pair[side] for pair in PAIRS] for side in (0, 1))
CHINESE = ["市议会决定修理旧桥。", "图书馆每天早上九点开门。", "火车因为大雪晚点了两个小时。"]


def spoiled(lines, seed, separator=" "):
    draw = random.Random(seed)
    return [separator.join(w for w in (line.split() if separator else line) if draw.random() > 0.15) for line in lines]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(**texts):
        for name, lines in texts.items():
            Path(name).write_text("".join(line + "\n" for line in lines), "utf-8")

    write(A=FRENCH, B=spoiled(FRENCH, 0), one=spoiled(FRENCH, 1), two=[line.title() for line in spoiled(FRENCH, 2)])
    write(zh=CHINESE, zh_out=spoiled(CHINESE, 0, ""))
    return write


def parsed(printed):
    assert printed.status == 0, printed.text
    start = min(at for at in (printed.text.find("[\n"), printed.text.find("{\n")) if at >= 0)
    return json.JSONDecoder().raw_decode(printed.text[start:])[0]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("-i two --reference A --reference B --metrics bleu chrf ter", "A B -i two -m bleu chrf ter"),
        ("-i two --reference A --metrics bleu chrf++ --lowercase", "A -i two -m bleu chrf --chrf-word-order 2 -lc"),
        ("-i two --reference A --tokenize intl --chrf-lowercase", "A -i two -m bleu chrf -tok intl --chrf-lowercase"),
        ("-i zh_out --reference zh -t zho_Hans", "zh -i zh_out -m bleu chrf -l en-zh"),
    ],
)
def test_scores_and_signatures_equal_sacrebleus(files, ours, theirs):
    (system,) = parsed(nucleus("score --format json", ours))
    expected = parsed(python("-m sacrebleu", theirs, "-w 6 -f json"))
    assert [(pytest.approx(f["score"], abs=1e-5), f["signature"]) for f in system["figures"]] == [
        (figure["score"], figure["signature"]) for figure in expected
    ]


def test_several_systems_get_labels_and_sacrebleus_test_and_interval(files):
    flags = "score -i one -i two --reference A --reference B --metrics bleu --confidence"
    expected = parsed(python("-m sacrebleu", "A B -i one two --paired-bs -f json -q"))
    for system, theirs in zip(parsed(nucleus(flags, "--format json")), expected, strict=True):
        (figure,) = system["figures"]
        low, high = figure["interval"]
        assert theirs["system"].endswith(system["system"])
        assert (figure.get("p_value"), (high - low) / 2) == (
            theirs["BLEU"]["p_value"],
            pytest.approx(theirs["BLEU"]["ci"], abs=1e-3),
        )
    one, first, two, second = nucleus(flags).text.splitlines()
    assert (one, two, "p = " in first, "p = 0.001)" in second) == ("one:", "two:", False, True)


def test_every_figure_of_the_text_has_an_interval_around_it():
    scores = Metrics(["ter", "rouge", "diversity", "length"], confidence=True).score(
        [t + " a b a b" for t in spoiled(FRENCH, 1)], FRENCH
    )
    assert all(scores.intervals[title][0] < score < scores.intervals[title][1] for title, score in scores.items())
    assert scores.merit == -scores["TER"]


@pytest.mark.parametrize(
    ("outputs", "references", "flags", "warning"),
    [
        (CHINESE, CHINESE, "", "add --tokenize zh"),
        (CHINESE, CHINESE, "--tokenize zh", None),
        ([line.lower() for line in ENGLISH], ENGLISH, "", "the outputs are lower-cased and the references are not"),
        ([line.lower() for line in ENGLISH], ENGLISH, "--lowercase --chrf-lowercase", None),
        ([line.replace(".", " .") for line in ENGLISH], ENGLISH, "", "the outputs look tokenized"),
        (FRENCH, FRENCH, "", None),
    ],
)
def test_a_mismatch_is_named(files, outputs, references, flags, warning):
    files(out=outputs, gold=references)
    printed = nucleus("score -i out --reference gold", flags).text
    assert (warning in printed) if warning else "WARNING" not in printed


def test_json_lines_under_any_name_and_a_missing_tokenizer_are_refused(files, monkeypatch):
    files(**{"out.json": [json.dumps({"score": 1, "text": line}) for line in FRENCH]})
    assert nucleus("score -i out.json --reference A").refusal().endswith("as in --field text")
    assert nucleus("score -i A --reference out.json").refusal().endswith("as in --reference-field text")
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    assert nucleus("score -i zh --reference zh -t ja").refusal().endswith("pip install 'sacrebleu[ja]'")
    assert "--tokenize must be one of" in nucleus("score -i A --reference A --tokenize 13b").refusal()


@pytest.mark.parametrize("variant", ["stemmed", "compare-mt"])
def test_rouge_counts_words_in_any_script(variant):
    lines = Path(__file__).with_name("three-scripts.txt").read_text("utf-8").splitlines()
    assert set(rouge(lines, lines, variant).values()) == {100}
    assert set(rouge(ENGLISH * 200 + lines, ENGLISH * 200 + lines, variant).values()) == {100}
    assert rouge(["नगर परिषद पुल"], ["नगर परिषद सड़क"], variant)["ROUGE-1"] == pytest.approx(200 / 3)
    assert rouge(["修理旧桥"], ["修理旧路"], variant)["ROUGE-2"] == pytest.approx(200 / 3)


def test_english_rouge_is_the_librarys_even_with_accented_names():
    references = [*ENGLISH[1:], "Beyoncé sang at the café."]
    outputs, library = spoiled(references, 3), RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    each = [library.score(*pair) for pair in zip(references, outputs, strict=True)]
    expected = [100 * sum(line[kind].fmeasure for line in each) / len(each) for kind in each[0]]
    assert list(rouge(outputs, references).values())[:3] == pytest.approx(expected)


def test_lsum_forgives_the_order_of_sentences_and_the_best_reference_counts():
    first, second = "Mr. Abel repairs the old bridge.", "It opens in the U.S. next year."
    scores = rouge([f"{second} {first}"], [["Nothing alike", f"{first} {second}"]])
    assert scores["ROUGE-L"] < scores["ROUGE-Lsum"] == 100


def test_text_without_spaces_has_a_word_for_each_character():
    scores = Metrics(["diversity", "length"]).score(["修理旧桥" * 60], [])
    assert scores["diversity"] < 0.01
    assert scores["length"] == 240
