"""What a report leads with, its search errors, and the scores' flags in a sweep and a report."""

import json
import random
import re
import shutil
from types import SimpleNamespace

import pytest
import sacrebleu

from fairseq_nucleus import decode, rescore
from fairseq_nucleus.backports import zip
from fairseq_nucleus.experiments.report.content import answer
from tests.experiments.report.test_report import section
from tests.support import tiny
from tests.support.commands import nucleus
from tests.support.sweeps import cell_folders, outputs, summary, traces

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
        f"**The cheapest cell that is shown to lose no more than 0.5 BLEU against beam 5 is {CHEAP}."
    )
    assert report(swept, "--margin 101")[1]["answer"]["cell"] == WORSE
    assert "(95% interval " in record["answer"]["text"]
    assert "--quiet" not in record["answer"]["flags"]
    copied = nucleus("decode", hesitant, record["answer"]["flags"], "-i", swept / "source", "-o", swept / "copied")
    assert (copied.status, (swept / "copied").read_text().splitlines()) == (0, outputs(swept / "sweep")[CHEAP])
    assert [row["TER"].startswith("**") for row in section(markdown, "beam=1")] == [True, False]


def test_a_repeated_flag_is_copied_once_for_each_value_and_a_mismatch_is_on_the_page(swept, hesitant, tmp_path):
    (tmp_path / "titled").write_text("\n".join(map(str.title, FRENCH)))
    files = "--source", swept / "source", "--reference", tmp_path / "titled", "--out", tmp_path / "sweep"
    flags = "--stop ' in ' --stop=-x --keep Hund --grid beam=1"
    assert nucleus("sweep", hesitant, "--bpe none --quiet", *files, flags).status == 0
    markdown, record = report(tmp_path, "--margin 101")
    assert "--stop ' in ' --stop=-x" in record["answer"]["flags"]
    assert "--keep Hund" in record["answer"]["flags"]
    assert "do not compare with published ones, since the outputs are lower-cased" in markdown


def answer_among(*cells, metric="BLEU", plain=()):
    """Each cell is its cost, its gain, and that one's interval, on 200 lines. `plain` has the plain beams' costs."""
    by_name = {
        str(cost): SimpleNamespace(
            cell=SimpleNamespace(name=str(cost), settings={"search": "beam", "beam": 3} if cost in plain else {}),
            cost=cost,
            gain=gain,
            gain_interval=bounds,
            is_baseline=False,
            results=range(200),
        )
        for cost, gain, *bounds in cells
    }
    sweep = SimpleNamespace(examples=range(200), metrics=SimpleNamespace(names=[metric.lower()]), flags={})
    return answer(SimpleNamespace(titles=[metric], sweep=sweep, by_name=by_name, is_whole=bool), 0.5)


def test_a_loss_that_is_merely_not_significant_is_not_recommended():
    nearly_greedy, sound, wide = (0.2, -0.3, -1.1, 0.5), (0.4, -0.1, -0.45, 0.2), (0.3, 0.0, -0.75, 0.75)
    assert answer_among(nearly_greedy, sound, wide).cell == "0.4"
    unsettled = answer_among(nearly_greedy, wide, (1.5, 2, 1, 3))
    # Its interval has to narrow by 0.75 / 0.5, which takes 2.25 times the lines.
    assert unsettled[1:] == (None, "", "0.3", 500)
    assert "(95% interval -0.75 to +0.75), for 30% of the decoder rows" in unsettled.text
    assert "about 500 lines would confirm it" in unsettled.text


@pytest.mark.parametrize(
    ("nucleus_cost", "beam_low", "cell", "opening", "ending"),
    [
        (0.7, -0.4, "0.6", "A plain beam is enough. The cheapest cell", "for 60% of the decoder rows."),
        (0.57, -0.4, "0.6", "A plain beam is enough: 0.6 is shown", "0.57, saves only 5% of its rows."),
        (0.4, -0.4, "0.4", "The cheapest cell", "The cheapest plain beam that is shown to do so, 0.6, takes 60%."),
        (0.57, -0.6, "0.57", "The cheapest cell", "No narrower plain beam is shown to do so."),
        (0.96, -0.6, None, "A plain beam is enough: keep beam 5.", "0.96, saves only 4% of its rows."),
    ],
)
def test_it_says_when_a_plain_beam_is_enough(nucleus_cost, beam_low, cell, opening, ending):
    found = answer_among((nucleus_cost, 0.0, -0.2, 0.2), (0.6, -0.1, beam_low, 0.2), plain=[0.6])
    assert (found.cell, found.text.startswith(opening), found.text.endswith(ending)) == (cell, True, True)
    assert (found.flags == "--search beam --beam 3") == (cell == "0.6")


@pytest.mark.parametrize(
    ("cell", "ending"),
    [
        ((0.2, -1.0, -2.0, 0.0), "about 800 lines would show that it loses more than 0.5 BLEU."),
        ((0.2, -0.5, -1.0, 0.0), "this sample cannot tell how many lines would settle it."),
        ((0.2, -2.0, -3.0, -1.0), "every cell that costs less loses more than 0.5 BLEU, on 200 lines."),
        ((1.2, 2.0, 1.0, 3.0), "no cell costs less, on 200 lines."),
    ],
)
def test_the_other_answers(cell, ending):
    found = answer_among(cell)
    assert (found.cell, found.text.endswith(ending)) == (None, True)


def test_a_sweep_that_has_finished_only_its_baseline_gets_a_report(swept, tmp_path):
    folder = shutil.copytree(swept / "sweep", tmp_path / "sweep")
    for name in (CHEAP, WORSE):
        shutil.rmtree(cell_folders(folder)[name])
    markdown, record = report(tmp_path)
    assert {row["cell"] for row in section(markdown, "Cells without a result")} == {CHEAP, WORSE}
    assert ([cell["cell"] for cell in record["cells"]], record["answer"]) == (["beam beam=5"], None)


def test_a_higher_ter_is_a_loss(swept):
    _, record = report(swept, "--metrics ter --margin 100")
    (worse,) = (cell["figures"][0]["score"] for cell in record["cells"] if cell["cell"] == WORSE)
    difference, low, high = map(float, re.findall(r"[+-]\d+\.\d\d", record["answer"]["text"]))
    assert 0 < low < difference < high < 100
    assert difference <= worse
    assert report(swept, "--metrics ter")[1]["answer"]["cell"] == CHEAP


def test_the_plots_have_labels_and_round_ticks_and_none_is_all_zeros(swept):
    assert re.findall(r"\]\((\w+)\.svg\)", report(swept)[0]) == ["quality", "length"]
    texts = re.findall(r"<!-- (.*) -->", (swept / "sweep/report/quality.svg").read_text("utf-8"))
    assert {"1 max-new-tokens=2", "0.5", "\N{MINUS SIGN}20"} <= set(texts)
    assert not [text for text in texts if re.search(r"\.\d{3}|mathdefault", text)]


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
