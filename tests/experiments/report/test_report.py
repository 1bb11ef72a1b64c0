import base64
import csv
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
import sacrebleu

from fairseq_nucleus.backports import removeprefix, zip
from fairseq_nucleus.experiments.report.findings import Finding
from fairseq_nucleus.experiments.report.formats import csv_table, latex_tables
from fairseq_nucleus.experiments.report.tables import ReportTable, TableEntry, _marked
from tests.support.commands import nucleus

# A sweep in format 1, with made-up results. It must open in every later release.
STORED = Path(__file__).with_name("sweep_format_1")
HOSTILE = '<script>alert(1)</script> | *a* <img src=x onerror="b">'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def section(markdown, heading):
    lines = [line for line in markdown.split(f"## {heading}")[1].split("\n## ")[0].splitlines() if line[:1] == "|"]
    titles, _, *rows = (line[2:-2].split(" | ") for line in lines)
    return [dict(zip(titles, row, strict=True)) for row in rows]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "out"
    result = nucleus("report", STORED, "--published wmt14 --out", out, "--note", Path(HOSTILE))
    assert result.status == 0, result.text
    return out


def bleu(name, lines):
    sweep = json.loads((STORED / "sweep.json").read_text())
    (cell,) = (cell for cell in sweep["cells"] if cell["name"] == name)
    results = json.loads(next((STORED / cell["folder"] / "shards").iterdir()).read_text())
    texts = {result["id"]: result["text"] for result in results}
    return sacrebleu.corpus_bleu([texts[i] for i in lines], [[sweep["examples"][i]["reference"] for i in lines]]).score


def test_the_tables_compare_with_beam_5_on_the_same_lines(stored):
    beam, wide, exact, dynamic = section((stored / "report.md").read_text(), "Plain")
    baseline = "beam beam=5 unnormalized"
    assert (beam["BLEU"], beam["Δ BLEU"], beam["cost"]) == (f"{bleu(baseline, range(4)):.1f}", "", "1.00")
    assert dynamic["BLEU"] == "**100.0**"
    assert dynamic["Δ BLEU"].startswith(f"+{100 - bleu(baseline, range(4)):.1f}")
    assert (exact["Δ BLEU"], exact["exact"], exact["cost"]) == ("+0.0 (p=1.000)", "75.0%", "0.20")
    short = bleu("beam beam=320 unnormalized", [0, 2])
    assert (wide["lines"], wide["BLEU"], wide["empty"], wide["length ratio"]) == (
        "2",
        f"({short:.1f})",
        "50.0%",
        "0.50",
    )
    assert wide["Δ BLEU"].startswith(f"{short - bleu(baseline, [0, 2]):+.1f}")
    published = [row["paper's BLEU"] for row in (beam, wide, exact, dynamic)]
    assert published == ["**40.6**", "11.8", "<ins>40.5</ins>", "**40.6**"]


def test_the_scores_come_as_latex_and_csv_and_the_plot_as_pdf(stored):
    with (stored / "table.csv").open(encoding="utf-8-sig") as file:
        rows = {row["cell"]: row for row in csv.DictReader(file)}
    dynamic, baseline = rows["dynamic-beam p=0.6 beam=320 unnormalized"], bleu("beam beam=5 unnormalized", range(4))
    low, gain, high = (float(dynamic[f"BLEU difference{end}"]) for end in (" low", "", " high"))
    assert (len(rows), float(dynamic["BLEU"]), gain) == (4, 100, pytest.approx(100 - baseline, abs=1e-4))
    assert low < gain < high
    latex = (stored / "table.tex").read_text("utf-8")
    assert rf"dynamic-beam & 0.6 & 4 & \textbf{{100.0}} & +{100 - baseline:.1f}" in latex
    pdf = (stored / "quality.pdf").read_bytes()
    assert (pdf[:5], b"/Type3" in pdf, b"/FontFile2" in pdf) == (b"%PDF-", False, True)


TYPED = r"[a] \input{x} 5% a_b & #1 $2 --no-x"


def latex_of(text):
    rows = [[TableEntry(text, "label"), TableEntry("-1.0", "best")]] * 2
    return latex_tables(f"{text}\n\\undefined", [ReportTable(text, "", [text, "Δ"], rows)], '~^<>|`"')


def test_a_users_text_stays_text_in_latex_and_in_a_spreadsheet():
    row = r"{[}a{]} \textbackslash{}input\{x\} 5\% a\_b \& \#1 \$2 -{}-no-x & \textbf{$-$1.0} \\"
    assert latex_of(TYPED).splitlines().count(row) == 2
    written = csv_table([{"cell": '=A1,"x"', "@me": -1.5}, {"cell": "-x\ny", "more": 0}])
    assert list(csv.reader(written[1:].splitlines())) == [
        ["cell", "'@me", "more"],
        ['\'=A1,"x"', "-1.5", ""],
        ["'-x y", "", "0"],
    ]


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and poppler")
def test_the_latex_compiles(stored, tmp_path):
    body = (stored / "table.tex").read_text("utf-8") + latex_of(TYPED)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}", "utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["pdftotext", tmp_path / "paper.pdf", "-"], text=True)
    assert (printed.count(r"[a] \input{x} 5%"), "100.0" in printed) == (4, True)


def test_the_plotted_length_does_not_blame_a_search_for_its_samples_long_references():
    found = Finding(None, [{"text": "a b c"}], [{"text": "a b c d"}], ["a b c d e f"], None, None, {})
    assert (found.relative_length, found.length_ratio) == (0.75, 0.5)


def test_the_split_by_rank(stored):
    within, below = section((stored / "report.md").read_text(), "Does a low-ranked")
    assert (within["lines"], below["lines"]) == ("3", "1")
    assert below["beam 5"] == f"{bleu('beam beam=5 unnormalized', [3]):.1f}"
    assert below["in the paper"] == "385 lines: 32.9, 32.2"


def test_marks_follow_the_printed_figures():
    scores = [40.84, 40.76, 40.56, 40.54]
    assert [_marked(score, scores).mark for score in scores] == ["best", "best", "near", ""]


def test_the_page_stands_alone_and_escapes_text(stored):
    page = Page(stored / "report.html")
    assert not {"script", "link", "iframe"} & {tag for tag, _ in page.tags}
    images = [
        removeprefix(attributes["src"], "data:image/svg+xml;base64,") for tag, attributes in page.tags if tag == "img"
    ]
    plots = re.findall(r"\]\((\w+\.svg)\)", (stored / "report.md").read_text())
    assert plots == ["quality.svg", "length.svg", "empty.svg", "exact.svg"]
    assert [base64.b64decode(image) for image in images] == [(stored / name).read_bytes() for name in plots]
    assert page.text.count("<script>alert(1)</script>") >= 5  # the title, the note, a source, an output, its piece
    assert not re.search(r"(?<!\\)<(script|img)|\*a\*", (stored / "report.md").read_text())


def test_the_most_disputed_line_comes_first_with_its_widths(stored):
    page = Page(stored / "report.html")
    assert re.findall(r"Line (\d+)", page.text) == ["4", "2"]
    widths = [int(attributes["title"].split()[0]) for _, attributes in page.tags if "title" in attributes]
    assert widths[:18] == [*[5] * 6, 1, 2, 9, 3, 1, 1, *[1] * 6]


def test_what_cannot_be_reported_is_refused(tmp_path):
    assert "it has no sweep.json" in nucleus("report", tmp_path).refusal()
    copy = shutil.copytree(STORED, tmp_path / "copy")
    assert "ROUGE-L, which this sweep did not score" in nucleus("report", copy, "--published xsum").refusal()
    assert "which this command did not make" in nucleus("report", copy, "--out", tmp_path).refusal()
    shutil.rmtree(copy / "cells")
    assert "has no finished cell yet" in nucleus("report", copy).refusal()
    (copy / "sweep.json").write_text('{"format": 1}')
    assert "sweep.json is damaged" in nucleus("report", copy).refusal()
