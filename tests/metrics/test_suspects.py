import pytest

from fairseq_nucleus.metrics.suspects import Input, faults

TRACE = {"length": 5, "limit": 200}
PARAGRAPH = "The museum is closed today. It opens again on Friday. Tickets stay valid. We are sorry for the trouble."


def kinds(source, text, trace=TRACE, **given):
    return [fault["kind"] for fault in faults(Input(source, **{"is_translated": True, **given}), text, trace)]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("We walked home.", "Nous sommes rentrés " + "à la maison " * 8),
        ("no no no no no", "non " * 60),
        ("We walked home.", "Мы шли домой, " + "и мы шли, " * 7),
        ("We walked home.", "我们走回" + "家里的" * 20),
        ("We walked home.", "Wir gingen nach Haus" + "en" * 40),
        ("Wait.", "Attendez " + ". " * 40),
    ],
)
def test_a_loop_in_any_script(source, text):
    assert kinds(source, text) == ["loop"]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("no " * 10, "non " * 12),
        ("Row the boat, row the boat, row the boat, row the boat.", "Rame donc plus fort, " * 4),
        ("-" * 40, "-" * 44),
        ("The committee will meet again next Thursday.", "委员会将于下周四再次开会。"),
        ("委员会将于下周四再次开会。", "The committee will meet again next Thursday."),
        ("Thank you very much.", "Merci."),
        (PARAGRAPH, "Das Museum ist heute zu. Freitag öffnet es wieder. Die Karten bleiben gültig. Es tut uns leid."),
    ],
)
def test_sound_lines_get_no_warning(source, text):
    assert kinds(source, text) == []


def test_only_a_translation_can_be_short():
    assert kinds(PARAGRAPH, "Le musée est fermé.") == kinds(PARAGRAPH, "博物馆今天闭馆。") == ["short"]
    assert kinds(PARAGRAPH, "The museum is closed.", is_translated=False) == []


def test_the_other_kinds():
    assert kinds("Yes.", " ") == ["empty"]
    assert kinds("Yes.", "Oui", {"length": 200, "limit": 200}) == ["cut"]
    assert kinds("Yes.", "Oui", is_truncated=True) == ["truncated"]
    assert kinds("", "", None) == []
    (fault,) = faults(Input("a {b}", unknown=["{", "}"]), "un <unk>b", TRACE)
    assert fault == {"kind": "unknown", "detail": "the model cannot read '{' '}', and it wrote '<unk>b'"}


def kinds_for_a_translation(source, text):
    return [fault["kind"] for fault in faults(Input(source, is_translated=True), text, TRACE)]


@pytest.mark.parametrize(
    ("source", "text", "is_changed"),
    [
        ("Pay 1,999,990.05 euros.", "Payez 1 999 99,05 euros.", True),
        ("It holds 0.0005 litres.", "Il contient 10 0005 litres.", True),
        ("It is 1.5 metres.", "Es sind 15 Meter.", True),
        ("1,000 came", "10 000 sont venus", True),
        ("in 2013", "2031年", True),
        ("4,400,117 came", "4 400 117 sont venus", False),
        ("It is 1,234.50", "Es sind 1.234,5", False),
        ("at 5.30 pm", "à 17 h 30", False),
        ("at 6.30", "à 6h30", False),
        ("at 8am and 9:15", "um 8 Uhr und 9.15 Uhr", False),
        ("12 or 13 men", "douze ou 13 hommes", False),
        ("1.5 billion", "15亿", False),
        ("2 million", "2 000 000", False),
        ("the 1980s", "les années 80", False),
        ("25 days", "٢٥ يوما", False),
    ],
)
def test_a_changed_number(source, text, is_changed):
    assert ("number" in kinds_for_a_translation(source, text)) == is_changed
    assert ("number" in kinds_for_a_translation(text, source)) == is_changed
    assert faults(Input(source), text, TRACE) == []


@pytest.mark.parametrize(
    ("source", "text", "is_copy"),
    [
        ("The oil price fell in Israel.", "the oil price fell in israel.", True),
        ("今天天气很好。", "今天天气很好。", True),
        ("The oil price fell in Israel.", "Le prix du pétrole a chuté en Israël.", False),
        ("Anna Berg, Oslo, 12 May", "Anna Berg, Oslo, 12 May", False),
    ],
)
def test_an_untranslated_copy(source, text, is_copy):
    assert ("copied" in kinds_for_a_translation(source, text)) == is_copy
