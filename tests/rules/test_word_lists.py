"""Reading glossaries, and finding their terms."""

import logging

import pytest

from fairseq_nucleus import NucleusError
from fairseq_nucleus.metrics.phrases import Phrases
from fairseq_nucleus.metrics.terms import Glossary
from fairseq_nucleus.pipeline.placeholders import Placeholders, restore
from fairseq_nucleus.rules.word_lists import load_bans, load_glossary

EXPECTED = {"high tide": ["marée haute", "pleine mer"], "rope, thin": ["cordelette"]}


@pytest.mark.parametrize(
    "content",
    [
        "high tide\tmarée haute\tpleine mer\nrope, thin\tcordelette\n".encode(),
        'high tide,marée haute,pleine mer\r\n"rope, thin",cordelette,\r\n,,\r\n'.encode("utf-8-sig"),
        "Source term;French\r\nhigh tide;marée haute;pleine mer\r\nrope, thin;cordelette;".encode("utf-8-sig"),
        'en\tfr\r\nhigh tide\tmarée haute\r\n"rope, thin"\tcordelette\r\nhigh tide\tpleine mer\r\n'.encode("utf-16"),
        '\n"high\ntide", mare\u0301e haute , pleine mer\n\n"rope, thin", cordelette\n'.encode(),
    ],
    ids=["tsv", "Excel's csv", "semicolons", "Excel's Unicode text", "by hand"],
)
def test_a_glossary_as_it_is_saved(tmp_path, content):
    (path := tmp_path / "glossary.csv").write_bytes(content)
    assert load_glossary(str(path)).forms == EXPECTED


def test_a_heading_is_named_and_a_row_that_only_begins_like_one_is_a_term(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (path := tmp_path / "glossary").write_text("source,target\nFrench,français\n", "utf-8")
    assert load_glossary(str(path)).forms == {"French": ["français"]}
    assert "taken for its heading: source, target" in caplog.text
    path.write_text("French,français\n", "utf-8")
    assert load_glossary(str(path)).forms == {"French": ["français"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"tide\tmar\xe9e\n", "line 1 is not utf-8 text: save it as UTF-8"),
        (b"tide\tflot\nrope\n", "line 2 needs a source term and a target form"),
        (b"tide\tflot\n\tcorde\n", "line 2 needs a source term and a target form"),
        (b"tide\tflot\nrope,corde\n", "line 2 needs a source term and a target form"),
        (b'tide,"flot\nrope,corde\n', "check its quotes"),
        (b" \n", "is empty"),
        (b"source,target\n", "has no terms"),
        (b"source,target,notes\ntide,flot,checked\n", "has a column 'notes'"),
        (b"target,source\nflot,tide\n", "must have the source terms in its first column"),
    ],
)
def test_a_bad_glossary_is_refused(tmp_path, content, message):
    (path := tmp_path / "glossary").write_bytes(content)
    with pytest.raises(NucleusError, match=message):
        load_glossary(str(path))


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("The High  Tide and the tide.", ["high tide", "tide"]),
        ("A high tide table", ["high tide"]),
        ("tides, untied", []),
        ("Who asked the WHO?", ["WHO"]),
        ("who knows", []),
        ("the ship\N{RIGHT SINGLE QUOTATION MARK}s log", ["ship's log"]),
        ("今天的潮汐表和GPU", ["潮汐表", "GPU"]),
        ("満潮の時刻とＧＰＵ", ["満潮", "GPU"]),
        ("DIE STRASSE", ["Straße"]),
    ],
)
def test_terms_are_whole_words_and_the_longest_wins(source, found):
    terms = ["tide", "high tide", "tide table", "WHO", "ship's log", "潮汐", "潮汐表", "満潮", "GPU", "Straße"]
    assert [term.source for term in Glossary({term: ["x"] for term in terms}).terms_in(source)] == found


def test_a_lines_own_terms_overrule_the_glossarys():
    glossary = Glossary({"Tide": ["marée"], "tide": ["flot"], "rope": ["corde"], "net": ["filet"]})
    assert glossary.terms_in("tide") == [("Tide", ("marée", "flot"))]
    source = "tide, rope and net weight"
    own = glossary.with_own({"TIDE": ["onde"], "tide": ["vague"], "net weight": ["poids net"]}, source)
    assert [term.forms for term in own.terms_in(source)] == [("vague",), ("corde",), ("poids net",)]


def test_a_ban_holds_in_any_case(tmp_path):
    (path := tmp_path / "bans").write_text("WHO\n\n  chat noir \n", "utf-8")
    found = [load_bans(str(path)).first_in(text) for text in ("who?", "un CHAT  NOIR", "chat noirci")]
    assert found == ["WHO", "chat noir", None]
    assert Phrases(["l'eau"]).first_in("de l&apos; eau") == "l'eau"


@pytest.mark.parametrize(
    ("source", "hidden"),
    [
        ("Dear {user_name}, {{n}} of ${total}: %s, %1$d, %(who)s, %.2f", "Dear X1, X2 of X3: X4, X5, X6, X7"),
        ('Press <a href="x y">here</a>.<br/>', "Press X1 here X2.X3"),
        ("See https://example.org/a_(b)?c=~1, or www.example.org.", "See X1, or X2."),
        ("Ahoy 👩🏽‍🚀 and 🇫🇷⚓️!", "Ahoy X1 and X2!"),
        ("X1 is 5 < 6 > 4, 50%sure, 100% done © {two words}", "X1 is 5 < 6 > 4, 50%sure, 100% done © {two words}"),
        ("x1 and {a}", "x1 and X2"),
        ("请打开{file}文件", "请打开X1文件"),
    ],
)
def test_placeholders_are_found_and_restored(source, hidden):
    text, placeholders = Placeholders([], True, lambda word: True).hide(source)
    assert (text, restore(text, placeholders)) == (hidden, source)
