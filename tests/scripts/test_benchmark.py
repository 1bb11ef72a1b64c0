"""The benchmark's rule for equal quality, and its plan of runs. The times are made up."""

import random
import re
import sys
from importlib.util import find_spec

import pytest
import sacrebleu

from fairseq_nucleus.errors import InputError
from nucleus_scripts.benchmark import __main__ as command
from nucleus_scripts.benchmark.contenders import CURVE
from nucleus_scripts.benchmark.curve import Curve, Quality, read_sweep
from nucleus_scripts.benchmark.trials import Bench, Trial
from tests.support.commands import ROOT, markdown_table, nucleus, run
from tests.support.sweeps import outputs

_draw = random.Random(0)
REFERENCES = [" ".join(_draw.choices("abcdefghijklmnopqrstuvwxyz", k=8)) for _ in range(1000)]
SECONDS = {"greedy": 1.0, "beam 2": 2.0, "beam 3": 3.0, "beam 5": 5.0, "dynamic beam": 1.5}
SLOWER = {"ours": 1, "stock": 4, "ctranslate2": 2}


def spoiled(lines):
    return ["0 " * 8 if line in lines else text for line, text in enumerate(REFERENCES)]


# Beam 2 scores as beam 5 does, but on other lines, so its interval is too wide to show that.
TEXTS = {
    "greedy": spoiled(range(200)),
    "beam 2": spoiled(range(100, 200)),
    "beam 3": spoiled(range(100)),
    "beam 5": spoiled(range(100)),
    "dynamic beam": spoiled(range(101)),
}


def results(lines, **others):
    """`others` has the texts of the decoders that do not write TEXTS."""
    return {
        name: (0, [Trial([texts[line] for line in lines], SECONDS[setting] * SLOWER[engine], 0)])
        for name, (engine, setting) in CURVE.items()
        for texts in [others.get(engine, TEXTS)[setting]]
    }


def test_each_peer_gets_its_cheapest_setting_that_is_shown_to_be_as_good():
    weaker = {**TEXTS, "beam 3": TEXTS["greedy"]}
    curve = Curve(results(range(1000), ctranslate2=weaker), REFERENCES, "bleu", None)
    rule, stock, ctranslate2 = curve.headline().splitlines()
    assert "on 1,000 lines rules out a loss of more than 0.5 BLEU" in rule
    assert stock.startswith("Our dynamic beam has 8.00x the speed of stock fairseq's beam 3, at -0.10 (-0.30 to +0.00)")
    assert (
        "Our own beam 3 has 4.00x. Short of the rule, dynamic beam has 5.33x the speed of stock fairseq's beam 2"
        in stock
    )
    assert ctranslate2.startswith("Our dynamic beam has 6.67x the speed of CTranslate2's beam 5")
    row = markdown_table(curve.table() + "\n")["CTranslate2, beam 3"]
    assert row["BLEU"] == f"{sacrebleu.corpus_bleu(TEXTS['greedy'], [REFERENCES]).score:.2f}"
    assert row["same text"] == "900 of 1,000"
    labels = re.findall(r"<!-- (.*) -->", curve.picture("title").decode())
    assert {"dynamic beam", "greedy", "stock fairseq", "CTranslate2", "BLEU on 1,000 lines"} <= set(labels)


def test_quality_may_come_from_more_lines_than_are_timed():
    timed = list(range(0, 1000, 100))
    found, references = results(timed, stock={**TEXTS, "beam 5": TEXTS["greedy"]}), [REFERENCES[i] for i in timed]
    assert Curve(found, references, "bleu", None).headline().startswith("A headline needs the quality of 1,000 lines")
    curve = Curve(found, references, "bleu", Quality({**TEXTS, "beam 2": TEXTS["beam 5"]}, REFERENCES, timed))
    assert "2.67x the speed of CTranslate2's beam 2" in curve.headline()
    rows = markdown_table(curve.table() + "\n")
    assert rows["stock fairseq, beam 5"]["BLEU"] == rows["fairseq-nucleus, beam 5"]["BLEU"]
    assert {name: row["same text"] for name, row in rows.items() if row["same text"] != "10 of 10"} == {
        "stock fairseq, beam 5": "9 of 10",
        "fairseq-nucleus, beam 2": "8 of 10",  # against the larger sample
    }


def test_a_sweep_gives_the_quality_only_of_its_own_lines(download, toy, tmp_path):
    files = "--source", toy.text / "valid.en", "--reference", toy.text / "valid.fr", "--out", tmp_path / "out"
    lines = (toy.text / "valid.en").read_text().splitlines()
    assert nucleus("sweep", download, *files, "--limit 4 --grid beam=1,2,3").status == 0
    with pytest.raises(InputError, match=r"no finished cell 'dynamic-beam p=0\.6 beam=5'"):
        read_sweep(tmp_path / "out", {})
    assert nucleus("sweep", download, *files, "--limit 4 --grid beam=1,2,3 --grid search=dynamic-beam").status == 0
    quality = read_sweep(tmp_path / "out", {0: lines[0], 8: lines[8]})
    assert (quality.timed, quality.texts["greedy"]) == ([0, 2], outputs(tmp_path / "out")["beam beam=1"])
    for timed in ({1: lines[1]}, {0: "another text"}):
        with pytest.raises(InputError, match="time only lines of its sample"):
            read_sweep(tmp_path / "out", timed)


def test_settings_share_a_process_and_runs_are_reused_until_the_code_changes(tmp_path, monkeypatch, capsys):
    started = []

    def pretend(bench, process, contenders):
        started.append([contender.flags for contender in contenders])
        return [Trial(bench.sources, 2.0 if "--no-drafts" in one.flags else 1.0, 0) for one in contenders]

    (tmp_path / "package").mkdir()
    (tmp_path / "package/kernels.cpp").write_text("before")
    monkeypatch.setattr(command, "USER_DIR", tmp_path / "package")
    monkeypatch.setattr(Bench, "_run", pretend)
    flags = "--made-up-lines 2 --random-transformer 2 --random-shape 8,1,1,9,3 --repeats 2 --batch-sizes stock=4"
    rows = "--only stock beam --against-no-drafts --work"
    args = command._parser().parse_args([*flags.split(), *rows.split(), str(tmp_path / "work")])
    command._benchmark(args)
    ours = ["--search beam", "--search beam --no-drafts"]
    assert started == [[""], ours, ours[::-1], [""]]
    row = markdown_table(capsys.readouterr().out)["beam"]
    assert (row["speed"], row["same text"]) == ("1.00x stock, 2.00x beam@no-drafts", "2 as beam@no-drafts")
    command._benchmark(args)
    assert len(started) == 4
    (tmp_path / "package/kernels.cpp").write_text("after")
    command._benchmark(args)
    assert len(started) == 8


@pytest.mark.slow
def test_the_curve_gives_every_decoder_the_same_tokens_of_a_fairseq_checkpoint(download, toy, tmp_path):
    files = "--source", toy.text / "valid.en", "--reference", toy.text / "valid.fr", "--work", tmp_path
    flags = "--repeats 1 --batch-sizes stock=8 ctranslate2=8 --curve", tmp_path / "curve.svg"
    rows = run(ROOT / "scripts/benchmark.sh", download, *files, *flags, env={"PYTHON": sys.executable}).table()
    greedy = [row["same text"] for name, row in rows.items() if name.endswith("greedy")]
    assert greedy == ["16 of 16"] * (3 if find_spec("ctranslate2") else 2)
    assert "<svg" in (tmp_path / "curve.svg").read_text()
