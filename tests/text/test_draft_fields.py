"""Guesses at the outputs reach the engine's requests, from files and from Python, and change no result."""

import json

import pytest

from fairseq_nucleus import NucleusError, TextDecoder
from fairseq_nucleus.corpus.resuming import identity
from fairseq_nucleus.text.pipeline import Pipeline

LINES = ["The house is small.", "Good morning", "Größe", "Thank you"]
DRAFTS = ["La maison, «petite».", None, "", "Merci, 谢谢"]


@pytest.fixture(scope="module")
def decoder(llama):
    return TextDecoder(llama.folder, max_new_tokens=5, raw=True, quiet=True)


@pytest.fixture
def drafts(monkeypatch):
    """The text of each request's draft, by the request's id."""
    found, request = {}, Pipeline.request

    def noting(pipeline, *arguments):
        made = request(pipeline, *arguments)
        found[made.id] = made.params.text_of_tokens(made.draft)
        return made

    monkeypatch.setattr(Pipeline, "request", noting)
    return found


RECORDS = [{"en": LINES[0], "old": DRAFTS[0]}, {"en": LINES[1]}, {"en": LINES[2], "old": None}]
RECORDS += [{"en": LINES[3], "old": DRAFTS[3]}]
ROWS = f"{LINES[0]}\t{DRAFTS[0]}\n{LINES[1]}\n{LINES[2]}\t\n{LINES[3]}\t{DRAFTS[3]}\n"


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("in.jsonl", "".join(json.dumps(one) + "\n" for one in RECORDS), {"field": "en", "draft_field": "old"}),
        ("in.tsv", "en\told\n" + ROWS, {"column": "en", "draft_field": "old"}),
        ("in.tsv", "EN\tOld\n" + ROWS, {"column": "en", "draft_field": "old"}),
        ("in.tsv", ROWS, {"column": 1, "draft_field": "2"}),
        (None, RECORDS, {"field": "en", "draft_field": "old"}),
        (None, LINES, {"draft": DRAFTS}),
    ],
    ids=["JSON Lines", "header", "header in capitals", "number", "dictionaries", "list"],
)
def test_each_line_brings_its_draft(decoder, drafts, tmp_path, name, content, settings):
    expected = decoder(LINES)
    if name:
        (tmp_path / name).write_text(content, "utf-8")
    assert decoder(tmp_path / name if name else content, **settings) == expected
    assert drafts == dict(enumerate(draft or "" for draft in DRAFTS))


def test_one_text_takes_a_draft_which_each_of_its_sentences_gets(decoder, drafts):
    assert "".join(decoder.stream("Hello.", draft="Salut.")) == decoder.submit("Hello.", draft="Ciao.").result()
    assert drafts == {0: "Ciao."}
    decoder(["It is late. We must go."], draft=["Il est tard. Partons."], split_sentences=True)
    assert drafts == dict.fromkeys([0, 1], "Il est tard. Partons.")


def test_only_the_beginning_of_a_huge_draft_is_read_and_no_string_is_refused(decoder, drafts):
    decoder(["a", "b"], draft=["la maison " * 1_000_000, "x\0\ud800y"])
    assert 19_000 < len(drafts[0]) <= 20_000
    assert drafts[1] == "xy"


def test_a_run_resumes_with_or_without_its_drafts(llama):
    plain, drafted = (Pipeline.open(llama.folder, {"field": "en", "draft_field": key}, True) for key in (None, "old"))
    assert identity(plain, (0, 1)) == identity(drafted, (0, 1))


def test_misplaced_drafts_are_refused(decoder, tmp_path):
    (table := tmp_path / "in.tsv").write_text("en\told\n" + ROWS, "utf-8")
    for arguments, settings, cause in (
        ([LINES], {"draft": DRAFTS[:2]}, "for each of the 4 texts"),
        ([["abc"] * 3], {"draft": "abc"}, "must be a list"),
        ([["a"]], {"draft": [7]}, "the draft of line 1 must be a string"),
        ([LINES], {"draft_field": "old"}, "needs records or rows"),
        ([table], {"column": "en", "draft": DRAFTS}, "--draft-field"),
        ([table], {"column": "en", "draft_field": "older"}, "--draft-field older must name one column"),
        ([table, tmp_path / "out.tsv"], {"column": "en", "draft_field": "old"}, "--input-format lines"),
    ):
        with pytest.raises(NucleusError, match=cause):
            decoder(*arguments, **settings)
