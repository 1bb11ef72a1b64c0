import json
import random

import pytest

from fairseq_nucleus.metrics import Metrics
from tests.support.commands import python
from tests.support.hugging_face import PAIRS

REFERENCES = [french for _, french in PAIRS]


def without_words(share, seed):
    draw = random.Random(seed)
    return [" ".join(word for word in line.split() if draw.random() > share) for line in REFERENCES]


def test_only_a_real_difference_is_significant():
    baseline, alike, worse = without_words(0.1, 0), without_words(0.1, 1), without_words(0.5, 2)
    same, noise, real = Metrics(["bleu", "chrf", "rouge"]).p_values(baseline, [baseline, alike, worse], REFERENCES)
    assert same == dict.fromkeys(["BLEU", "chrF", "ROUGE-1", "ROUGE-2", "ROUGE-L", "ROUGE-Lsum"], 1.0)
    assert min(noise.values()) > 0.05
    assert max(real.values()) < 0.002


def test_bleu_gets_the_p_value_of_sacrebleus_command(tmp_path):
    texts = {"gold": REFERENCES, "a": without_words(0.1, 0), "b": without_words(0.15, 1)}
    for name, lines in texts.items():
        (tmp_path / name).write_text("".join(line + "\n" for line in lines), "utf-8")
    printed = python("-m sacrebleu gold -i a b --paired-bs --format json --quiet", cwd=tmp_path).text
    expected = json.JSONDecoder().raw_decode(printed[printed.index("[") :])[0][1]["BLEU"]["p_value"]
    assert Metrics(["bleu"]).p_values(texts["a"], [texts["b"]], REFERENCES) == [{"BLEU": expected}]


def test_rouge_on_a_case_worked_out():
    """The differences are 100 and 0, so half of the resamples have the observed mean, and the rest lie 50 away."""
    (p,) = Metrics(["rouge"]).p_values(["x", "b"], [["a", "b"]], ["a", "b"])
    assert p["ROUGE-1"] == pytest.approx(0.5, abs=0.05)
