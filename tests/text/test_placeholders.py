"""What is hidden from a model, and how it comes back."""

import pytest

from fairseq_nucleus import NucleusError, TextDecoder, decode
from fairseq_nucleus.backports import cache
from fairseq_nucleus.files.lines import Line
from fairseq_nucleus.metrics.suspects import Input, faults
from fairseq_nucleus.models.folders.model_folder import ModelFolder
from fairseq_nucleus.settings.decode import DecodeSettings
from fairseq_nucleus.text import constraints as finding
from fairseq_nucleus.text.constraints import ConstraintFinder
from fairseq_nucleus.text.placeholders import MARKER, Placeholder, hide, restore, stand_ins_for, usual_spans
from tests.support.caps import capped

TO_FRENCH = {"source_prefix": "translate English to French: ", "search": "dynamic-beam", "output_format": "jsonl"}


def hidden_in(source):
    spans = usual_spans(source)
    return hide(source, spans, stand_ins_for(source, len(spans), lambda word: True))


@pytest.fixture(scope="module")
def french(t5_small):
    return TextDecoder(t5_small, **TO_FRENCH)


@pytest.fixture(scope="module")
def control_with(t5_small):
    conventions_of = cache(lambda model: ModelFolder(t5_small, model).conventions)

    def control(**values):
        settings = DecodeSettings.read({"keep_placeholders": True, **values})
        conventions = conventions_of(settings.model)
        return ConstraintFinder(conventions, settings)

    return control


@pytest.mark.parametrize(
    ("source", "read"),
    [
        ("Dear {user_name}, {{n}} of ${total}: %s, %1$d, %(who)s, %.2f", "Dear X1, X2 of X3: X4, X5, X6, X7"),
        ("Set $order, $HOME and %PATH% in {% block %}, for %ds", "Set X1, X2 and X3 in X4, for X5 s"),
        ("Run `acme init` or ``a b``, in C:\\Users\\me.", "Run X1 or X2, in X3."),
        ('Press <a href="x y">here</a>.<br />', "Press X1 here X2.X3"),
        ("See https://example.org/a_(b)?c=~1, www.example.org or ann.lee@example.org.", "See X1, X2 or X3."),
        ("Ahoy 👩🏽‍🚀 and 🇫🇷!", "Ahoy X1 and X2!"),
        ("One\\nTwo", "One X1 Two"),
        ("x1 and {a}", "x1 and Z1"),
        ("请打开{file}文件", "请打开X1文件"),
    ],
)
def test_placeholders_are_found_and_restored(source, read):
    text, placeholders = hidden_in(source)
    assert (text, restore(text, placeholders)) == (read, source)


@pytest.mark.parametrize(
    "prose",
    [
        "I am 50% sure, 50%sure, and 100 % done with the %discount.",
        "It costs $5, US$ 7, US$m, $US100 or 5 $, says Ke$ha.",
        "So a < b, 5 < 6 > 4, and a<b and c>d.",
        "I don`t know and can`t say ``why'' © {two words} @home",
        "Fiyat %50 arttı.",  # noqa: RUF001
    ],
)
def test_prose_has_no_placeholders(prose):
    assert usual_spans(prose) == []


@pytest.mark.parametrize(
    ("output", "restored"),
    [
        ("x2 et X1", "{b} et {a}"),
        ("les X1s et leX2", "les {a}s et le{b}"),
        ("X 1 et \N{CYRILLIC CAPITAL LETTER HA}2", "{a} et {b}"),
        ("X1, X3 et X2 X12.", "{a}, et {b}."),
        ("X1 et X2, ou X-2", "{a} et {b}, ou"),
        ("X1 au rayon X et X", "{a} au rayon X et"),
        ("deux 1, DEUX 2, 3 x 1 et X1", "deux 1, DEUX 2, 3 x 1 et {a}"),
    ],
)
def test_no_stand_in_is_left_however_the_model_writes_it(output, restored):
    assert restore(output, hidden_in("{a} and {b}")[1]) == restored


def test_tags_stay_nested_and_an_empty_element_is_named():
    source = "a <b> b </b> c <i> d </i> e"
    _, tags = hidden_in(source)
    assert restore("X3 d X4 et X1 b X2", tags) == "<i> d </i> et <b> b </b>"
    assert restore("X2 b X1 et X3 d X4", tags) == "<b> b </b> et <i> d </i>"
    found = faults(Input(source, kept=[tag.text for tag in tags]), "b <b></b> <i> d </i>", {})
    assert found == [{"kind": "term", "detail": "it has no text between the tags of '<b>'"}]


@pytest.mark.hub
@pytest.mark.parametrize(
    ("source", "read", "forced"),
    [
        ("The café is “open” — 5 € each.", "The café is “open” — 5 € each.", []),
        ("Loïc's friend paid 82¢ in Łódź.", "X1's friend paid X2 in X3.", ["Loïc", "82¢", "Łódź"]),
        ("The big sign said 今天 休息 to all of us.", "The big sign said X1 to all of us.", ["今天 休息"]),
        ("a \u201asmall\u201b well\u2011known one", "a 'small' well-known one", []),
        ("🎉 <p>We won, {name}.</p>", "We won, X1.", ["{name}"]),
        ("<name> is here", "X1 is here", ["<name>"]),
    ],
)
def test_what_the_model_reads(control_with, source, read, forced):
    text, given, constraints = control_with()(Line(source), Input(source, True), True)
    assert (text, [one.name for one in constraints.required], list(given.unknown)) == (read, forced, [])
    assert any(constraints) == bool(forced)


@pytest.mark.hub
def test_a_tag_that_is_one_of_the_models_symbols_stays(control_with):
    source = "The <extra_id_0> is <b> here"
    assert control_with(special_tokens=True)(Line(source), Input(source), True)[0] == "The <extra_id_0> is X1 here"


@pytest.mark.hub
def test_a_summary_that_is_asked_to_keep_placeholders_need_not_repeat_an_unreadable_name(control_with):
    source = "Loïc wrote to {name}."
    text, given, constraints = control_with()(Line(source), Input(source, False), True)
    assert (text, given.kept, [one.name for one in constraints.required]) == ("X1 wrote to X2.", ["{name}"], ["{name}"])
    assert restore("X1 wrote X2", constraints.placeholders) == "Loïc wrote {name}"


@pytest.mark.hub
def test_by_default_a_summary_is_held_to_nothing_and_has_no_stand_in(french):
    line = "Loïc won the race on Sunday. He thanked {name} and his team. See https://example.org for the results."
    (found,) = french([line], source_prefix="summarize: ", max_new_tokens=12)
    assert (found["text"][:4], "guided" in found["trace"]) == ("Loïc", False)
    assert [fault["kind"] for fault in found["warnings"]] == ["cut"]


@pytest.mark.hub
def test_a_term_or_a_ban_overrules_keeping_a_word(control_with, tmp_path):
    (tmp_path / "terms").write_text("Zoë,Zoé\n", "utf-8")
    (tmp_path / "bans").write_text("Loïc\n", "utf-8")
    control, source = control_with(glossary=tmp_path / "terms", ban=tmp_path / "bans"), "Zoë, Loïc and Aïda sing."
    text, given, _ = control(Line(source), Input(source, True), True)
    assert (text, given.terms) == ("Zoë, Loïc and X1 sing.", [("Zoë", ("Zoé",))])


@pytest.mark.hub
def test_a_translation_keeps_them_without_a_flag(french):
    expected = {
        "Hello {name}": "Bonjour {name}",
        "The file was deleted by %(user)s.": "Le fichier a été supprimé par %(user)s.",
        "Thank you for your $order": "Je vous remercie de votre $order",
        "Run `acme init` to start.": "Exécutez `acme init` pour démarrer.",
        "Loïc's friend lives in Łódź.": "L'ami de Loïc vit à Łódź.",
        "Click <b>Save</b>": "Cliquez sur <b>Enregistrer</b>",
        "`git add the new files`": "`git add the new files`",
        "%s: %d": "%s: %d",
    }
    assert [(one["text"], one["warnings"]) for one in french(list(expected))] == [(to, []) for to in expected.values()]
    assert list(french.stream("%s: %d", output_format="text")) == ["%s: %d"]


@pytest.mark.hub
def test_a_line_in_a_script_that_the_model_lacks_comes_through_and_is_suspect(french, caplog):
    lines = ["今天下雨", "Сегодня идёт дождь, и мы не выходим из дома."]
    found = [(one["text"], [fault["kind"] for fault in one["warnings"]]) for one in french(lines)]
    assert found == [(line, ["unknown"]) for line in lines]
    assert "Replace such text, or use a model that knows it" in caplog.text


@pytest.mark.hub
def test_dozens_of_placeholders_are_not_forced_and_each_lost_one_is_named(french):
    names = [f"{{n{number}}}" for number in range(60)]
    (found,) = french(["We have " + ", ".join(f"{name} pears" for name in names) + "."], max_new_tokens=40)
    (named,) = (fault["detail"] for fault in found["warnings"] if fault["kind"] == "term")
    assert [name for name in names if name not in found["text"]] == [name for name in names if name in named]
    assert (names[0] in found["text"], "X" in found["text"], found["trace"].get("guided")) == (True, False, None)


@pytest.mark.parametrize("tokenizer", [{}, {"bpe": "none"}], ids=["subwords", "words"])
def test_a_model_that_can_write_no_stand_in_reads_its_source_as_it_is(download, tokenizer):
    lines, decoder = ["one Ω two", "one {name}", "%s"], TextDecoder(download, output_format="jsonl", **tokenizer)
    found, raw = decoder(lines), decoder(lines, raw=True)
    assert [(one["text"], one["score"]) for one in found] == [(one["text"], one["score"]) for one in raw]
    assert {"kind": "term", "detail": "it lacks '{name}'"} in found[1]["warnings"]


@pytest.mark.parametrize(
    ("line", "settings", "message"),
    [
        ("%s " * 333_000, {"keep_placeholders": True}, "998,999 characters, above the limit of 100,000"),
        ("😀" * 249_000, {"keep_placeholders": True}, "249,000 characters, above the limit of 100,000"),
        ("a %s " * 19_000, {"keep_placeholders": True}, "tokens, above the limit of"),
        ("a" * 90_000 + "!", {"keep": r"^(\w+\s?)+$"}, "takes over the limit of 0.2 seconds"),
        ("one", {"keep": "a{99999999999}"}, "multiply to over the limit of 100,000"),
        ("one", {"keep": "((a{999}){999}){999}"}, "multiply to over the limit of 100,000"),
        ("one", {"keep": "a{1,99999999999}"}, "must be a regular expression"),
        ("one", {"target_prefix": "é" * 10_001}, "10,001 characters, above the limit of 10,000"),
        ("one", {"target_prefix": "Ω" * 5_000}, "the model cannot write --target-prefix"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_limits(t5, monkeypatch, line, settings, message):
    monkeypatch.setattr(finding, "MAX_KEEP_SECONDS", 0.2)
    with pytest.raises(NucleusError, match=message) as refusal:
        capped(lambda: decode(t5.folder, [line], **settings))
    assert len(str(refusal.value)) < 300


@pytest.mark.parametrize(
    ("marker", "output", "is_put_back"),
    [
        ("2. ", "Ajoutez 2 œufs.", True),
        ("2. ", "25 œufs.", True),
        ("(2) ", "2) Où?", False),
        ("2. ", "٢. أين؟", False),
        ("• ", "5 œufs", True),
        ("- ", "— Где?", False),
        ("b) ", "β) Πού;", False),
        ("b) ", "Wo?", True),
        ("2. ", "", False),
    ],
)
def test_a_list_marker_is_put_back_only_if_the_output_has_none(marker, output, is_put_back):
    assert restore(output, [Placeholder(marker, MARKER)]) == (marker + output if is_put_back else output)
