import json
import sys

import pytest

from tests.support.commands import nucleus
from tests.support.sweeps import summary

SCORER = """
def words(sources, candidates, references):
    assert (sources[0], references[0]) == ("one two", "un deux")
    return [{} * len(text.split()) for text in candidates]
"""


def test_a_sweep_runs_the_users_scorer_and_its_report_does_not(download, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "source").write_text("one two\nthree four five\n")
    (tmp_path / "reference").write_text("un deux\ntrois quatre cinq\n")
    grid = "--grid max-len-b=1 --grid search=dynamic-beam search-p=0.6 beam=320"
    for factor in (1, 0.001):  # An edit of the scorer scores the cells again.
        (tmp_path / "counting.py").write_text(SCORER.format(factor))
        result = nucleus(
            "sweep", download, "--source source --reference reference --out out --metrics counting:words", grid
        )
        assert result.status == 0, result.text
        assert summary(tmp_path / "out", "beam beam=5 max-len-b=1")["scores"] == {"counting:words": factor}
        del sys.modules["counting"]
    assert nucleus("report out").status == 0
    assert "counting" not in sys.modules
    cells = json.loads((tmp_path / "out/report/report.json").read_text())["cells"]
    assert sorted(cell["figures"][0]["score"] for cell in cells) == pytest.approx([0.001, 0.0025, 0.0025])
    assert result.table()["beam beam=5"]["counting:words"] == "0.0025"
    markdown = (tmp_path / "out/report/report.md").read_text("utf-8")
    assert ("| 0.0010 | -0.0015" in markdown, "| **0.0025** |" in markdown, "dashed" in markdown) == (True, True, False)
    assert "too small to tell" in nucleus("report out --margin 0.001").text
    assert "computed by the sweep" in nucleus("report out --metrics counting:other").refusal()
