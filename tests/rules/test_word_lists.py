"""Reading glossaries, and finding their terms."""

import logging

import pytest

from fairseq_nucleus import NucleusError
from fairseq_nucleus.languages import languages_of
from fairseq_nucleus.metrics.phrases import Glossary, Phrases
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


@pytest.mark.parametrize(
    "content",
    [
        '"tide","marée","EN","FR"\n"rope","corde","EN","FR"',
        "id,sourceLang,targetLang,sourceString,targetString\n1,en,fr,tide,marée\n2,en,fr,rope,corde",
        "phrase,translation,comment\ntide,marée,checked\nrope,corde,",
        "en,fr,pos,description\ntide,marée,noun,of the sea\nrope,corde,noun,",
        ",Term,Status,Translation\n0,tide,approved,marée\n1,rope,new,corde",
        "target_term;source_term\nmarée;tide\ncorde;rope",
        "English (UK),fr-CA,source id\ntide,marée,7\nrope,corde,8",
        "Sailing terms,\n,\nEnglish,French\ntide,marée\nrope,corde",
        "sep=;\ntide;marée\nrope;corde",
        "tide,marée,noun\nrope,corde,Noun",
        "tide\tn.\tmarée\nrope\tn.\tcorde",
        "1,tide,marée\n2,rope,corde",
    ],
)
def test_only_terms_and_forms_are_read(tmp_path, content):
    (path := tmp_path / "glossary.csv").write_text(content, "utf-8")
    assert load_glossary(str(path)).forms == {"tide": ["marée"], "rope": ["corde"]}


@pytest.mark.parametrize(
    ("row", "forms"),
    [
        ("word,mot,EN,FR", ["mot"]),
        ("note,note,EN,FR", ["note"]),
        ("text,Text", ["Text"]),
        ("of,du,de", ["du", "de"]),
        ("noun,nom", ["nom"]),
        ("1,un,une", ["un", "une"]),
        ("rope, thin;cordelette", ["cordelette"]),
    ],
)
def test_a_term_that_resembles_a_heading_or_a_remark_stays(tmp_path, row, forms):
    (path := tmp_path / "glossary.csv").write_text(row, "utf-8")
    assert list(load_glossary(str(path)).forms.values()) == [forms]


@pytest.mark.parametrize(
    ("languages", "forms"),
    [
        (("en", "fr"), {"bread": ["pain"]}),
        (("fra_Latn", "de_DE"), {"pain": ["Brot"]}),
        (("German", "English"), {"Brot": ["bread"]}),
    ],
)
def test_the_runs_languages_choose_the_columns(tmp_path, languages, forms):
    (path := tmp_path / "glossary.csv").write_text("fr,en,de\npain,bread,Brot\n")
    assert load_glossary(str(path), languages).forms == forms
    path.write_text("fr,en\npain,bread\n")
    with pytest.raises(NucleusError, match="none for the target, ro"):
        load_glossary(str(path), (languages[0], "ro"))


def test_a_task_names_the_runs_languages():
    assert languages_of("translate English to French: ", "source", "target") == ("English", "French")
    assert languages_of("Translate this text into French: ", "de", "en") == ("de", "French")
    assert languages_of("summarize: ", "de", "en") == ("de", "en")


def test_a_heading_is_named_and_a_row_that_only_begins_like_one_is_a_term(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (path := tmp_path / "glossary").write_text("source,target\nFrench,français\n", "utf-8")
    assert load_glossary(str(path)).forms == {"French": ["français"]}
    assert "has its terms under 'source', and forms under ['target']" in caplog.text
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
        (b'"tide,flot\n' + b"rope,corde\n" * 20_000, "line 1 is no valid row .* check its quotes"),
        (b"en,fr,de\ntide,flot,Flut\n", r"has the columns \['en', 'fr', 'de'\], which leave open"),
        (b"term,translation,source\ntide,flot,Larousse\n", "which leave open"),
        (b"tide,flot,EN,FR\ntide,Flut,EN,DE\n", r"has rows for the languages \['de', 'fr'\]"),
        (b"source,target,lang\ntide,flot,fr\ntide,Flut,de\n", "has rows for the languages"),
        (b"tide,flot;onde\n", "commas or by semicolons"),
    ],
    ids=lambda value: str(value)[:30],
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
    assert glossary.terms_in("Tide") == [("Tide", ("marée", "flot"))]
    source = "tide, rope and net weight"
    own = glossary.with_line_terms({"TIDE": ["onde"], "tide": ["vague"], "net weight": ["poids net"]}, source)
    assert [term.forms for term in own.terms_in(source)] == [("vague",), ("corde",), ("poids net",)]


@pytest.mark.parametrize(
    "content", ["Paris, London, Rome", "Paris;Rome\n", "Oslo\nParis\tRome", "巴黎、伦敦", "a\nb,c,d"]
)
def test_a_list_on_one_line_of_bans_is_refused(tmp_path, content):
    (path := tmp_path / "bans").write_text(content, "utf-8")
    with pytest.raises(NucleusError, match=r"is a list, .*: give each ban a line of its own"):
        load_bans(str(path))


@pytest.mark.parametrize(
    ("content", "ban"),
    [
        ('"yes, yes, yes"', "yes, yes, yes"),
        ("Oslo\nwell, then", "well, then"),
        ("Oslo,,\n", "Oslo"),
        ("1,000", "1,000"),
        (",", ","),
    ],
)
def test_a_ban_may_have_a_comma(tmp_path, content, ban):
    (path := tmp_path / "bans").write_text(content, "utf-8")
    assert load_bans(str(path)).first_in(f"so {ban} it is") == ban


def test_a_ban_holds_in_any_case(tmp_path):
    (path := tmp_path / "bans").write_text("WHO\n\n  chat noir \n", "utf-8")
    found = [load_bans(str(path)).first_in(text) for text in ("who?", "un CHAT  NOIR", "chat noirci")]
    assert found == ["WHO", "chat noir", None]
    assert Phrases(["l'eau"]).first_in("de l&apos; eau") == "l'eau"
