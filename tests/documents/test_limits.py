"""Malformed files, and what a file may cost."""

import pytest

from fairseq_nucleus.documents import document
from fairseq_nucleus.errors import InputError
from tests.documents.test_kinds import CUE, XLIFF, opened, shouted, translated
from tests.support.caps import capped

LAUGHS = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))
MALFORMED = [
    ("a.srt", CUE.format("a", "b").replace("03,000", "0x"), "line 6 does not begin a cue with two valid times"),
    ("a.srt", CUE.format("a", "b").replace("--> 00:00:03", "- 00:00:03"), "line 6 does not begin a cue"),
    ("a.srt", "Only text.\n", "line 1 is not the start of SRT subtitles"),
    ("a.srt", CUE.format("a" + "\n" * 300_000 + "a", "b"), "line 4 begins more blank lines than the limit"),
    ("a.vtt", CUE.format("a", "b"), "line 1 is not the start of WebVTT"),
    ("a.vtt", "WEBVTT\n\n:00:01.000 --> 00:02.000\na\n", "line 3 does not begin a cue"),
    ("a.po", 'msgid "a"\nmsgstr ""\n\nmsgid "b\nmsgstr ""\n', "line 4 is no valid line"),
    ("a.po", 'msgid "a"\nmsgstr ""\nmsgstr ""\n', "line 3"),
    ("a.po", 'msgid ""\nmsgstr "Language: de_AT\\n"\n', "is meant for the language 'de_AT', and this run"),
    ("a.xlf", XLIFF.format("\n<source>a</g>"), "line 2 is no valid XML"),
    ("a.xlf", "<html/>", "is no XLIFF: its root is <html>"),
    ("a.xlf", '<xliff srcLang="en" trgLang="deu"/>', "is meant for the language 'deu'"),
    ("a.xlf", f'<!DOCTYPE x [<!ENTITY e0 "a">{LAUGHS}]>' + XLIFF.format("<source>&e9;</source>"), "(?i)entit"),
    ("a.xlf", '<!DOCTYPE x [<!ENTITY e SYSTEM "a.xlf">]>' + XLIFF.format("<source>&e;</source>"), "has entities"),
    ("a.xlf", XLIFF.format(f"<source>{'<g>a' * 150}{'</g>' * 150}</source>"), "line 1, 'a' has tags within each"),
    ("a.xlf", "<g>" * 100_000, "line 1 is no valid XML: Excessive depth"),
    ("a.json", '{\n"a": "b",\n"c" 1}', "line 3 is no valid JSON"),
    ("a.json", '{"a": "b"}\n{"a": "c"}\n', "line 2 is no valid JSON: Extra data. For JSON Lines, give --field"),
    ("a.json", '\n{"a": "{n, plural, one {b}"}', "line 2, 'a' is no valid ICU message"),
    ("a.json", '["' + "{n, select, a {" * 5000 + '"]', "line 1, '0' is no valid ICU message: Too much"),
    ("a.json", "[" * 101 + "1" + "]" * 101, "beyond the limit of 100"),
    ("a.json", "[" * 100_000, "beyond the limit of 100"),
    ("a.md", "a\n\n" + "> " * 100_000 + "b", "line 3 is nested beyond the limit of 100"),
    ("a.md", "a\n\n\0", "line 3 is not utf-8 text"),
    ("a.html", "<p>a\n<!-- b\n<p>c", "line 2 begins a tag, a comment or a script that never ends"),
    ("a.html", "<p>a\n<script>b\n<p>c", "line 2 begins a tag"),
    ("a.html", "\n" + "<a " * 100_000, "line 2 begins a tag"),
    ("a.html", "<div>\n" * 100_000, "line 501 is deeper than the limit of 500 elements"),
    ("a.txt", "a\n\n" + "word\n" * 300_000, "line 3 has a segment that is longer than the limit"),
    ("a.csv", 'title,text\na,b\nc,"d\n', "line 3 is no valid row"),
]


@pytest.mark.parametrize(("name", "text", "message"), MALFORMED, ids=range(len(MALFORMED)))
def test_a_malformed_file_gets_one_line_with_its_place(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message) as refusal:
        capped(lambda: opened(tmp_path / name, "fr") and None)
    assert str(refusal.value).startswith(str(tmp_path / name))
    assert "\n" not in str(refusal.value)


def test_a_file_past_the_limit_is_not_read_to_its_end(tmp_path):
    with (tmp_path / "a.md").open("wb") as file:
        file.truncate(100 * document.MAX_CHARACTERS)
    with pytest.raises(InputError, match="longer than the limit of 50,000,000 characters"):
        capped(opened, tmp_path / "a.md")


def test_a_films_subtitles_take_little_time_and_memory(tmp_path):
    cues = (f"{n}\n00:00:01,000 --> 00:00:02,000\nWe saw {n}\n<i>red</i> cars{'.,'[n % 2]}\n\n" for n in range(1500))
    (tmp_path / "a.srt").write_text("".join(cues) + CUE.format("a" + " " * 100_000 + "b", "c"))
    found = capped(lambda: translated(opened(tmp_path / "a.srt"), shouted), seconds=5, megabytes=100)
    assert (found.count("<i>RED</i>"), found.count("-->")) == (1500, 1502)
