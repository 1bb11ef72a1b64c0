import gzip
import json

import pytest
import sacrebleu

from tests.support.commands import generate, nucleus

HYPOTHESES = ["The cat sat on the mat .", "", "Il a été très bref ici"]
REFERENCES = ["The cat sat on a mat .", "Nothing", "Il a été très bref là"]
PRINTED = (
    "2030-01-01 | INFO | a log line\nS-2\tx\nH-2\t-1\ty\nD-2\t-1\tIl a été\ntrès bref ici\nP-2\t-1\n"
    "H-2\t-2\tz\nD-2\t-2\tthe second best\nP-2\t-2\nS-1\t\nH-1\t-1\t\nD-1\t-1\t\nP-1\t-1\n"
    "S-0\tx\nH-0\t-1\ty\nD-0\t-1\tThe cat sat on the mat .\nP-0\t-1\nGenerate test with beam=5\n"
)


@pytest.fixture
def score(tmp_path):
    (tmp_path / "reference").write_bytes(gzip.compress("\r\n".join(REFERENCES).encode("utf-16")))

    def run(text, *flags):
        (tmp_path / "output").write_text(text, "utf-8")
        return nucleus("score -i", tmp_path / "output", "--reference", tmp_path / "reference", *flags)

    return run


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("\n".join(HYPOTHESES), ""),
        (PRINTED, ""),
        ("".join(json.dumps({"text": text}) + "\n" for text in HYPOTHESES), "--field text"),
    ],
    ids=["plain", "fairseq-generate", "jsonl"],
)
def test_sacrebleus_scores_from_each_kind_of_output(score, text, flags):
    bleu, chrf, *rouge = score(text, flags, "--metrics bleu chrf rouge").text.splitlines()
    assert bleu.startswith(f"BLEU = {sacrebleu.corpus_bleu(HYPOTHESES, [REFERENCES]).score:.2f}  nrefs:1|case:mixed")
    assert chrf.startswith(f"chrF = {sacrebleu.corpus_chrf(HYPOTHESES, [REFERENCES]).score:.2f}  nrefs:1|")
    # 5 of 6 words, nothing, and 5 of 6.
    assert rouge[0].startswith(f"ROUGE-1 = {100 * (5 / 6 + 5 / 6) / 3:.2f}  measure:f1|variant:stemmed|tok:any-script")


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("one\ntwo\n", "", "has 2 lines, but"),
        (PRINTED.replace("D-1", "X-1"), "", "has no line D-1"),
        (PRINTED * 2, "", "holds sentence 2 twice"),
        (PRINTED, "--rouge-variant compare-mt", "needs --metrics rouge"),
    ],
    ids=["short", "a gap", "two runs", "a stray flag"],
)
def test_refusals(score, text, flags, message):
    assert message in score(text, flags).refusal()


def test_it_agrees_with_fairseq_generates_own_score(toy, trained, tmp_path):
    printed = generate(*trained, "--search beam --nbest 2 --scoring sacrebleu")
    (tmp_path / "output").write_text(printed.text)
    ours = nucleus("score --metrics bleu -i", tmp_path / "output", "--reference", toy.text / "test.fr")
    assert f"BLEU = {ours.last_line.split()[2]} " in printed.last_line
