import gzip
import json

import pytest

from fairseq_nucleus import filter_pairs
from tests.support.commands import nucleus

SOUND = ("The train leaves at 9 from the old station.", "Der Zug fährt um 9 vom alten Bahnhof ab.")
SPOILED = {
    "empty": (SOUND[0], ""),
    "loop": (SOUND[0], "Der Zug fährt um 9 " + "vom alten Bahnhof und " * 6),
    "short": ("The 9", SOUND[1]),
    "number": (SOUND[0], SOUND[1].replace("9", "4")),
    "copied": (SOUND[0], SOUND[0]),
    "unknown": (SOUND[0], SOUND[1].replace("alten", "<unk>")),
}
NUMBERS = [("one two", "un deux"), ("three", "dix"), ("four five", "quatre cinq"), ("six seven", "sept six huit")]


def write(path, lines):
    path.write_text("".join(line + "\n" for line in lines), "utf-8")
    return path


def test_suspect_pairs_are_dropped_and_the_others_stay_as_they_were_written(tmp_path):
    lines = [json.dumps({"en": en, "de": de, "id": 1.50}, indent=None) for en, de in (SOUND, *SPOILED.values(), SOUND)]
    corpus, kept = write(tmp_path / "in.jsonl", [*lines, '{"de": ""}']), tmp_path / "kept.jsonl.gz"
    fields = {"source_field": "en", "target_field": "de", "on_bad_line": "skip"}
    assert filter_pairs(corpus, corpus, kept, **fields) == {"kept": 2, "unreadable": 1, **dict.fromkeys(SPOILED, 1)}
    assert gzip.decompress(kept.read_bytes()).decode().splitlines() == [lines[0]] * 2
    assert filter_pairs(corpus, corpus, kept, allow=["number", "copied"], **fields)["kept"] == 4


def test_a_table_keeps_its_title_and_header(tmp_path):
    rows = ["Corpus", "en;de", '"Yes;\nsir";Ja', "No;", "Thanks;Danke"]
    flags = "--source-column en --target-column de -o"
    assert nucleus("filter --source", write(tmp_path / "in.csv", rows), flags, tmp_path / "out.csv").status == 0
    assert (tmp_path / "out.csv").read_text() == (tmp_path / "in.csv").read_text().replace("No;\n", "")


@pytest.mark.parametrize("limit", ["--keep-share 0.5", "--min-score -1"])
def test_a_model_drops_the_wrong_translations(download, tmp_path, limit):
    sides = [write(tmp_path / name, [pair[side] for pair in NUMBERS]) for side, name in enumerate(("en", "fr"))]
    outputs = tmp_path / "en.kept", tmp_path / "fr.kept"
    flags = "--forward", f"'{download} --bpe none'", limit, "--report", tmp_path / "report"
    result = nucleus("filter --source", sides[0], "--target", sides[1], "-o", *outputs, *flags)
    assert "kept 2 of 4 pairs; dropped for score 2" in result.text
    assert [path.read_text() for path in outputs] == ["one two\nfour five\n", "un deux\nquatre cinq\n"]
    records = list(map(json.loads, (tmp_path / "report").read_text().splitlines()))
    assert [record["total"] for record in records] == [record["scores"]["forward_per_token"] for record in records]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target b -o x", "-o needs as many files as the input has, which is 2"),
        ("--target b -o x x", "must be different files"),
        ("--target b -o x a", "a is an input"),
        ("--target c -o x y", "a has 2 lines, but c has 1"),
        ("-o x", "one file has both sides"),
        ("--target b -o x y --keep-share 0.5", "--keep-share 0.5 needs a score"),
        ("--target b -o x y --forward model", "need --keep-share or --min-score"),
    ],
)
def test_refusals(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    for name, lines in {"a": ["one", "two"], "b": ["un", "deux"], "c": ["un"]}.items():
        write(tmp_path / name, lines)
    assert message in nucleus("filter --source a", flags).refusal()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]
