"""What a report leads with, its search errors, and the scores' flags in a sweep and a report."""

import json
import random

import pytest
import sacrebleu

from fairseq_nucleus import decode, rescore
from fairseq_nucleus.backports import zip
from tests.report.test_report import section
from tests.support import tiny
from tests.support.commands import nucleus
from tests.support.sweeps import outputs, summary, traces

_draw = random.Random(1)
SOURCES = [" ".join(_draw.choices(list(tiny.NUMBERS), k=_draw.randint(4, 6))) for _ in range(120)]
FRENCH = [" ".join(map(tiny.NUMBERS.get, line.split())) for line in SOURCES]
SHOUTED = [line.replace("deux", "DEUX") for line in FRENCH]
CHEAP, WORSE = "dynamic-beam p=0.5 beam=5", "beam max-new-tokens=2 beam=1"


@pytest.fixture(scope="module")
def swept(hesitant, tmp_path_factory):
    folder = tmp_path_factory.mktemp("answer")
    for name, lines in (("source", SOURCES), ("first", SHOUTED), ("second", FRENCH)):
        (folder / name).write_text("\n".join(lines))
    files = "--source", folder / "source", "--reference", folder / "first", "--reference", folder / "second"
    grids = "--grid search=dynamic-beam search-p=0.5 --grid beam=1 max-new-tokens=2 --metrics bleu ter --confidence"
    printed = nucleus("sweep", hesitant, "--bpe none --quiet", *files, grids, "--out", folder / "sweep")
    assert printed.status == 0, printed.text
    return folder


def report(folder, *flags):
    printed = nucleus("report", folder / "sweep", *flags)
    assert printed.status == 0, printed.text
    out = folder / "sweep/report"
    return (out / "report.md").read_text(), json.loads((out / "report.json").read_text())


def test_it_leads_with_the_cheapest_sound_cell_and_flags_that_run(swept, hesitant):
    markdown, record = report(swept)
    costs = {cell["cell"]: cell["cost"] for cell in record["cells"]}
    assert costs[WORSE] < costs[CHEAP] < 1
    assert record["answer"]["cell"] == CHEAP
    assert markdown.split("\n\n")[1].startswith(
        f"**The cheapest cell that is not significantly worse than beam 5 is {CHEAP}."
    )
    assert "(95% interval " in record["answer"]["text"]
    assert "--quiet" not in record["answer"]["flags"]
    copied = nucleus("decode", hesitant, record["answer"]["flags"], "-i", swept / "source", "-o", swept / "copied")
    assert (copied.status, (swept / "copied").read_text().splitlines()) == (0, outputs(swept / "sweep")[CHEAP])
    assert [row["TER"].startswith("**") for row in section(markdown, "beam=1")] == [True, False]


def test_a_sweep_and_its_report_take_several_references_and_sacrebleus_options(swept):
    texts, stored = outputs(swept / "sweep")[CHEAP], summary(swept / "sweep", CHEAP)
    assert stored["scores"]["BLEU"] == pytest.approx(sacrebleu.corpus_bleu(texts, [SHOUTED, FRENCH]).score)
    assert stored["intervals"].keys() == {"BLEU", "TER"}
    _, record = report(swept, "--metrics bleu --lowercase --tokenize char --reference", swept / "first")
    (figure,) = next(cell["figures"] for cell in record["cells"] if cell["cell"] == WORSE)
    expected = sacrebleu.corpus_bleu(outputs(swept / "sweep")[WORSE], [SHOUTED], lowercase=True, tokenize="char")
    assert (figure["score"], figure["p_value"] < 0.01) == (pytest.approx(expected.score), True)


def test_search_errors_are_counted_by_the_models_scores(swept, hesitant):
    rows = {row["cell"]: row for row in section(report(swept)[0], "Search errors")}
    scores = {name: [trace["model_score"] for trace in traces(swept / "sweep", name)] for name in rows}
    references = rescore(hesitant, SOURCES, SHOUTED, bpe="none")

    def share(flags):
        return f"{sum(flags) / len(SOURCES):.1%}"

    for name, own in scores.items():
        assert rows[name]["another cell scores higher"] == share(
            max(each) > mine + 1e-3 for mine, *each in zip(own, *scores.values(), strict=True)
        )
        assert rows[name]["the reference scores higher"] == share(
            r["model_score"] > mine + 1e-3 for r, mine in zip(references, own, strict=True)
        )
    inside = share(all(token["least_p"] < 0.5 for token in record["tokens"]) for record in references)
    assert rows[CHEAP]["reference inside the nucleus"] == inside not in ("0.0%", "100.0%")
    assert rows[WORSE]["the reference scores higher"] != "0.0%"


def test_a_small_sample_gets_no_answer_and_lowercase_spares_a_cased_models_input(toy, hesitant, tmp_path):
    (tmp_path / "source").write_text("two DEUX\n" * 3)
    files = "--source", tmp_path / "source", "--reference", tmp_path / "source", "--out", tmp_path / "sweep"
    assert nucleus("sweep", hesitant, "--bpe none --lowercase --grid search=p-exact", *files).status == 0
    assert "case:lc" in summary(tmp_path / "sweep", "beam beam=5")["metrics"]
    (expected,) = decode(hesitant, ["two DEUX"], bpe="none", output_format="jsonl")
    assert traces(tmp_path / "sweep", "beam beam=5")[0]["model_score"] == pytest.approx(
        expected["trace"]["model_score"], abs=1e-4
    )
    assert report(tmp_path)[1]["answer"]["text"].startswith("This sample is too small to tell")
