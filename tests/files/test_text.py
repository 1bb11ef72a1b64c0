import gzip
import unicodedata

import pytest

from fairseq_nucleus.errors import InputError
from fairseq_nucleus.files.lines import MAX_LINE_BYTES
from fairseq_nucleus.files.text import TextFile

LINES = ["Un été très chaud.", "", "une\u2028seule\x0cligne\x85ici"]
TEXT = "\n".join(LINES) + "\n"


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.rstrip("\n").encode(),
        TEXT.encode("utf-16"),
        b"\xfe\xff" + TEXT.encode("utf-16-be"),
        unicodedata.normalize("NFD", TEXT).encode(),
        gzip.compress(TEXT.encode("utf-16")),
    ],
    ids=["plain", "bom", "crlf", "no last newline", "utf-16", "utf-16-be", "decomposed", "gzip"],
)
def test_files_as_people_save_them(tmp_path, saved):
    (tmp_path / "file").write_bytes(saved)
    assert list(TextFile(tmp_path / "file")) == LINES


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("ok\nété\n".encode("latin-1"), "line 2 is not utf-8 text: .* --encoding"),
        ("ok\n".encode("utf-16-le"), "line 1 is not utf-8 text"),
        (b"one\rtwo\r", "carriage returns and no newline"),
        (b"ok\n" + "é".encode() * (MAX_LINE_BYTES // 2 + 1), "line 2 is longer than the limit of 1,000,000 bytes"),
        (gzip.compress(b"ok\n" * 99)[:-9], "cannot read"),
    ],
    ids=["latin-1", "utf-16 without a mark", "old mac", "huge line", "cut gzip"],
)
def test_unreadable_files_are_named(tmp_path, saved, message):
    (tmp_path / "file").write_bytes(saved)
    with pytest.raises(InputError, match=message):
        list(TextFile(tmp_path / "file"))


def test_a_line_at_the_limit_stays_one_line(tmp_path):
    (tmp_path / "file").write_bytes(("a" * MAX_LINE_BYTES + "\r\nb").encode("utf-8-sig"))
    assert [len(line) for line in TextFile(tmp_path / "file")] == [MAX_LINE_BYTES, 1]


def test_json_lines(tmp_path):
    (tmp_path / "file").write_text('{"n": 1, "text": " e\\u0301\\nx "}\r\n\n{"text": ""}', "utf-8-sig")
    assert list(TextFile(tmp_path / "file", field="text")) == ["é\nx", "", ""]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "a"', "line 2 is not a JSON object"),
        ('["a"]', "line 2 is not a JSON object"),
        ('{"body": "a"}', "line 2 has no key 'text' for --field, only .'body'."),
        ('{"text": null}', "line 2, key 'text' must be a string, got NoneType"),
        ('{"text": "\\ud800"}', "holds U.D800, which is not text"),
    ],
)
def test_bad_json_lines_are_named(tmp_path, line, message):
    (tmp_path / "file").write_text('{"text": "ok"}\n' + line)
    with pytest.raises(InputError, match=message):
        list(TextFile(tmp_path / "file", field="text"))


def test_json_lines_are_not_taken_for_text(tmp_path):
    (tmp_path / "file.jsonl").write_text('{"text": "ok"}')
    with pytest.raises(InputError, match="say which key holds the text with --field"):
        TextFile(tmp_path / "file.jsonl")
