"""Faults that `decode` finds in an output, and mends."""

import logging

import pytest

from fairseq_nucleus.files.lines import Line
from fairseq_nucleus.metrics.suspects import mistyped_number
from fairseq_nucleus.runner.transformer import Encoder
from fairseq_nucleus.text import unknown_tokens
from fairseq_nucleus.text.decoding import Decoding
from fairseq_nucleus.text.in_parts import _joined
from fairseq_nucleus.text.pipeline import Pipeline
from fairseq_nucleus.text.reading import OutputReader

pytestmark = pytest.mark.hub
HEART = "She has a kind heart."


@pytest.fixture
def first_output(monkeypatch, to_french):
    """Have the next search give this text, as if the model had written it."""

    def spoil(text):
        record, texts = Pipeline.record, [text]

        def spoiled(pipeline, source, request):
            if texts:
                request.hypotheses[0].tokens = tuple(pipeline.conventions.target.encode(texts.pop()))
            return record(pipeline, source, request)

        monkeypatch.setattr(Pipeline, "record", spoiled)

    return spoil


def means(record):
    return record["retry"]["kept"], record["retry"]["fault"], record["retry"]["means"], record["warnings"]


def test_a_letter_that_the_model_lacks_is_put_in(to_french, caplog):
    lines = [HEART, "They flew to Thailand.", "In my opinion, it works.", "The door is open."]
    with caplog.at_level(logging.INFO, "fairseq_nucleus"):
        *mended, sound = to_french(lines, quiet=False)
    assert [one["text"] for one in mended] == [
        "Elle a un cœur aimable.",
        "Ils se sont rendus en Thaïlande.",
        "À mon avis, il fonctionne.",
    ]
    assert [means(one) for one in mended] == [(True, "unknown", "letter", [])] * 3
    assert (
        mended[0]["retry"]["other_text"]
        == to_french([HEART], no_mending=True)[0]["text"]
        == "Elle a un c<unk>ur aimable."
    )
    assert "retry" not in sound
    assert "mended 3 lines, and could not mend 0" in caplog.text
    assert "".join(to_french.stream(HEART, output_format="text")) == mended[0]["text"]


def test_no_letter_is_guessed_where_a_plain_spelling_is_another_word(to_french):
    """The model rules out "mais" here, so it would prefer "maes"."""
    unsure, sure = to_french(["The farmers grow corn.", "Best wishes to you."])
    assert ("ma<unk>s" in unsure["text"], [fault["kind"] for fault in unsure["warnings"]]) == (True, ["unknown"])
    assert "vœux" in sure["text"]


def test_mending_writes_no_banned_word(to_french):
    assert "cœur" not in to_french([HEART], ban=["cœur"])[0]["text"]


def test_another_word_must_be_nearly_as_likely(to_french, monkeypatch):
    monkeypatch.setattr(unknown_tokens, "_LETTERS", {})
    mended, left = to_french([HEART, "We love Christmas."])
    assert (mended["text"], means(mended)) == ("Elle a un coeur aimable.", (True, "unknown", "word", []))
    assert (left["text"], left["warnings"][0]["kind"]) == ("Nous aimons No<unk>l.", "unknown")


def test_a_name_is_copied_from_the_source(to_french):
    (record,) = to_french(["We met Mr Dvořák in Paris."], no_keep_placeholders=True)
    assert "Dvořák" in record["text"]
    assert (record["retry"]["means"], "<unk>" in record["retry"]["other_text"]) == ("source", True)


def test_a_dropped_clause_is_named_and_translated(to_french, first_output):
    line, short = (
        "When the rain had finally stopped, the children played in the garden.",
        "Les enfants ont joué dans le jardin.",
    )
    first_output(short)
    (flagged,) = to_french([line], no_mending=True)
    assert flagged["warnings"] == [
        {"kind": "omitted", "detail": "nothing translates 'When the rain had finally stopped, the'"}
    ]
    first_output(short)
    (record,) = to_french([line])
    assert (means(record), record["retry"]["other_text"]) == ((True, "omitted", "parts", []), short)
    assert record["text"] == "Lorsque la pluie s'est finalement arrêtée, les enfants jouaient dans le jardin."


def test_a_changed_number_is_forced(to_french, first_output):
    first_output("La ville a 500 habitants.")
    (record,) = to_french(["The town has 5000 inhabitants."])
    assert (record["text"], means(record)) == ("La ville a 5000 habitants.", (True, "number", "number", []))


def test_only_the_lines_that_need_it_are_aligned(to_french, monkeypatch):
    aligned, align = [], OutputReader.align
    monkeypatch.setattr(OutputReader, "align", lambda reader, needs: aligned.extend(needs) or align(reader, needs))
    to_french(["The door is open.", "<p>The door is open.</p>", "The <b>window</b> is open."])
    assert [need.source.input.text for need in aligned] == ["The window is open."]


def test_an_output_is_aligned_once_for_its_omissions_and_its_tags(to_french, first_output, monkeypatch):
    aligned, align = [], OutputReader.align
    monkeypatch.setattr(OutputReader, "align", lambda reader, needs: aligned.extend(needs) or align(reader, needs))
    first_output("Les enfants ont joué.")
    (record,) = to_french(["When the rain had finally stopped, the <b>children</b> played."], no_mending=True)
    assert (len(aligned), "<b>enfants</b>" in record["text"]) == (1, True)
    assert "omitted" in [fault["kind"] for fault in record["warnings"]]


def test_a_source_is_encoded_once_for_its_search_and_its_alignment(to_french, monkeypatch):
    lines, encoded, encode = ["The <b>window</b> is open.", "A <b>red</b> house."], [], Encoder._encode
    to_french(lines)  # This chooses the heads.
    monkeypatch.setattr(Encoder, "_encode", lambda *args: encoded.extend(args[1]) or encode(*args))
    assert [one["text"] for one in to_french(lines)] == ["La <b>fenêtre</b> est ouverte.", "Une maison <b>rouge</b>."]
    assert len(encoded) == 2


def test_ctrl_c_while_outputs_are_read_spares_another_callers_lines(to_french, monkeypatch):
    answer, interrupts = OutputReader.answer, [KeyboardInterrupt]

    def interrupted(reader, needs):
        if interrupts and needs:
            raise interrupts.pop()
        return answer(reader, needs)

    monkeypatch.setattr(OutputReader, "answer", interrupted)
    pipeline = to_french._pipeline
    with Decoding(pipeline) as other:
        window = other.start(other.encode([Line(HEART)]))
        with pytest.raises(KeyboardInterrupt):
            to_french(["The old museum near the river is closed on Mondays and on all public holidays."])
        assert other.finish(window)[0].text == "Elle a un cœur aimable."


@pytest.mark.parametrize(
    ("source", "text", "expected"),
    [
        ("It cost $5,000.", "Cela a coûté 500 $.", "5000"),
        ("It rose to 470.4 million.", "Il a atteint 440,4 millions.", "470,4"),
        ("Im Jahr 1987", "In 1997", "1987"),
        ("It is 100 miles away.", "C'est à 160 km.", None),
        ("He is 12 of 2,345.", "Il est 13 sur 99.", None),
    ],
)
def test_only_a_slip_in_a_number_is_mended(source, text, expected):
    found = mistyped_number(source, text)
    assert (found and found[1]) == expected


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (("If it rains,", "we stay.", "S'il pleut.", "Nous restons."), "S'il pleut, nous restons."),
        (("If it rains,", "only Anna stays.", "S'il pleut,", "Anna seule reste."), "S'il pleut, Anna seule reste."),
    ],
)
def test_parts_are_joined_into_one_sentence(parts, expected):
    assert _joined(*parts) == expected
