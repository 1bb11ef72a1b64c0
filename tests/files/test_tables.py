import csv
import io
import json

import pytest

from fairseq_nucleus import rescore
from fairseq_nucleus.errors import InputError
from fairseq_nucleus.files.kept_fields import Kept
from fairseq_nucleus.files.text import TextFile
from tests.support.commands import nucleus

TEXTS = [
    "A red chair, made of oak; new",
    "Größe\t5",
    'A table with "soft" edges',
    "Two shelves.\nBoth are white.",
    "你好",
]
ROWS = [["id", "text", "price"], *([str(i), text, "1,50"] for i, text in enumerate(TEXTS))]


def save(path, rows, delimiter=",", encoding="utf-8", **options):
    with open(path, "w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter, **options).writerows(rows)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(("delimiter", "name"), [(",", "a.csv"), (";", "a.csv"), ("\t", "a.tsv"), ("\t", "a.csv")])
def test_tables_as_spreadsheets_save_them(tmp_path, delimiter, name, encoding, quoting):
    path = save(tmp_path / name, ROWS, delimiter, encoding, quoting=quoting)
    assert list(TextFile(path, column="text")) == TEXTS
    assert list(TextFile(path, column=2)) == ["text", *TEXTS]
    assert list(TextFile(path, column="ID")) == list("01234")


@pytest.mark.parametrize(
    "texts",
    [['"Hello," he said.', '5" wide'], ['"It opens here.', 'And ends here."'], ['"All of it"', "none"]],
    ids=str,
)
def test_in_a_plain_tsv_quotation_marks_are_text(tmp_path, texts):
    (tmp_path / "a.tsv").write_text("".join(f"{i}\t{text}\n" for i, text in enumerate(texts)))
    assert list(TextFile(tmp_path / "a.tsv", column=2)) == texts


@pytest.mark.parametrize(
    ("content", "column", "cause"),
    [
        ("id,body\n1,a\n", "text", r"must name one column .* \['id', 'body'\]"),
        ('id,text\r1,"a\nb"\r', "text", "carriage return"),
        ("text,text\n1,a\n", "text", "must name one column"),
        ("id,text\n1,a\n2,b, and c\n", "text", "line 3 has 3 cells"),
        ('id,text\n1,"a\nb"\n2,"c\n3,d\n', "text", "line 4 is no valid row"),
        ("id,text\n1,a\n2\n", "text", "line 3 has no --column text"),
    ],
)
def test_bad_tables_are_named(tmp_path, content, column, cause):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        list(TextFile(tmp_path / "a.csv", column=column))


def test_a_skipped_row_s_open_quotation_mark_swallows_no_other(tmp_path):
    (tmp_path / "a.csv").write_text('id,text\n1,"open\n2,b\n3,"c\nd"\n4,"again\n5,e\n')
    file = TextFile(tmp_path / "a.csv", column="text")
    file.skips_bad_lines = True
    assert list(file) == ["", "b", "c\nd", "", "e"]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_table_is_written_back_as_itself(download, tmp_path, delimiter):
    rows = [["id", "text", "note"], ["007", "one\ntwo", 'a "b", c; d'], ["8", "", "é"], ["9", "two"]]
    path = save(tmp_path / "a.csv", rows, delimiter, "utf-8-sig")
    assert "--column" in nucleus("decode", download, "-i", path).refusal()
    flags = "--column text --keep-fields --output-field fr -i", path, "-o", tmp_path / "out"
    assert nucleus("decode", download, *flags).status == 0
    written = (tmp_path / "out").read_bytes().decode()
    assert written.startswith("\ufeffid")
    found = list(csv.reader(io.StringIO(written[1:], newline=""), delimiter=delimiter))
    assert found == [[*rows[0], "fr"], [*rows[1], "un deux"], [*rows[2], ""], [*rows[3], "", "deux"]]


@pytest.mark.parametrize("text", ["=1+1", "+33 1", "-x", "@SUM(A1)", '"=2"', "\t=3"])
def test_what_looks_like_a_formula_stays_text(text):
    assert next(csv.reader([Kept("1", ",", True).with_result("output", text)])) == ["1", "'" + text]
    assert Kept("1", "\t").with_result("output", text).startswith("1\t'")


@pytest.fixture
def pairs(tmp_path):
    (tmp_path / "p.tsv").write_text("one two three four\tun deux trois quatre\n" * 3)
    return tmp_path / "p.tsv"


def test_references_and_targets_have_columns_and_hints_in_every_command(download, pairs, tmp_path):
    hint = "hold tabs, and are read whole: --{}-column N"
    score = "score -i", pairs, "--column 2 --reference", pairs
    assert hint.format("reference") in nucleus(*score).text
    assert "BLEU = 100.00" in nucleus(*score, "--reference-column 2").text
    sweep = "sweep", download, "--grid beam=5 --column 1 --source", pairs, "--out", tmp_path / "sweep"
    assert hint.format("reference") in nucleus(*sweep, "--reference", pairs).text
    assert nucleus(*sweep, "--reference-column 2").table()["beam beam=5"]["BLEU"] == "100.00"
    report = "report", tmp_path / "sweep", "--reference", pairs
    assert hint.format("reference") in nucleus(*report).text
    assert "hold tabs" not in nucleus(*report, "--reference-column 2").text
    assert "**100.0" in (tmp_path / "sweep/report/report.md").read_text("utf-8")
    for command, out in (("rescore", "-o"), ("prepare", "--dest")):
        words = command, download, "--column 1 --source", pairs, "--target", pairs, out, tmp_path / command
        assert hint.format("target") in nucleus(*words).text
        printed = nucleus(*words, "--target-column 2")
        assert (printed.status, "hold tabs" in printed.text) == (0, False)
    (expected,) = rescore(download, ["one two three four"], ["un deux trois quatre"])
    found = json.loads((tmp_path / "rescore").read_text().splitlines()[0])
    assert found["model_score"] == pytest.approx(expected["model_score"], abs=1e-3)
    (tmp_path / "ref.json").write_text('{"fr": "un"}\n' * 3)
    assert "as in --reference-field fr" in nucleus(*sweep, "--reference", tmp_path / "ref.json").refusal()
    assert "at least 1" in nucleus(*score, "--reference-column 0").refusal()


def test_lines_that_grep_kept_of_fairseq_generate(tmp_path):
    (tmp_path / "ref").write_text("a b c d\ne f g h\n")
    (tmp_path / "D").write_text("D-1\t-0.5\te f g h\nD-1\t-0.7\te f\nD-0\t-0.1\ta b c d\n")
    (tmp_path / "H").write_text("H-0\t-0.5\ta b@@ c d\nH-1\t-0.1\te f g h\n")
    printed = nucleus("score -i", tmp_path / "D", "--reference", tmp_path / "ref").text
    assert printed.startswith("BLEU = 100.00")
    assert "no D- lines" in nucleus("score -i", tmp_path / "H", "--reference", tmp_path / "ref").refusal()
