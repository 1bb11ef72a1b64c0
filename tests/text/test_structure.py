import json

import pytest

import fairseq_nucleus
from fairseq_nucleus.text import splitting
from fairseq_nucleus.text.splitting import SentenceSplitter
from tests.support.commands import interactive


def shown(language, text):
    return "".join(one.before + (one.text and f"[{one.text}]") for one in SentenceSplitter(language)(text))


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("en", "1. [Open the lid.] 2. [Remove the filter.] 3. [Rinse it with cold water.]"),
        ("en", "[The mayor said:] “[The bridge is safe.]_[We checked it twice.]_[I thank everyone.]” [He left.]"),
        ("en", '[The shelf is 30" wide.]_[It holds ten books.]_[The desk is 48" wide.]'),
        ("en", '[He said "Go home."]_["Why?" she asked.]'),
        ("en", "[Dear guests]\n\n[The pool is closed today.]\n\n[Kind regards]\n[The manager]"),
        ("en", "[Please bring:]\n- [a towel]\n  - [warm socks]\r\nb) [your ticket]"),
        ("de", "[Sie sagte:] „[Es regnet.]_[Wir bleiben.]“ [Am 3. Mai kam er.]"),
        ("fr", "[Il dit :] « [Il pleut.]_[Nous restons.] » [M. Dupont sourit.]"),
        ("fr", "[Il pleut.]_[Nous restons.]\xa0»"),
        ("fr", "[Il dit : « Il pleut. »]_[Nous restons.]"),
        ("de", "[Er sagte:] »[Es regnet.]_[Wir bleiben.]«"),
        ("en", '["It rains.]_[We stay," she said.]_["Why?" Tom asked.]'),
        ("en", "[The trip was long] ([We left at six.]_[The train (an old one) was late.]) [and dull.]"),
        ("en", "[It was long.] ([We left at six.]_[It was late.]). [We slept (see Fig. 3) well.]"),
        ("de", "[Im 19. Jahrhundert gab es den 1. FC Köln nicht.]_[Er wurde 19.]_[Dann ging er.]"),
        ("de", "[1. FC Köln gewann.]"),
        ("fr", "[Le p.-d.g. de Delta Inc. avait vu le Dr. Roux et l'U.S. Army.]_[Il est parti.]"),
        ("en", "[it rains.]_[we stay.]"),
        ("de", "1. [Deckel öffnen]\n2. [Filter spülen]"),
        ("en", "[1. FC Köln won in 1978.]_[He plays for 1. FC Köln.]"),
        ("cs", "[Hrál za 1. Spartu.]_[Pak odešel.]"),
        (None, "[Das kostet z. B. Geld im 19. Jahrhundert.]_[It is so.]"),
        ("en", "[No. Just tired.]_[Are you ill? No.]"),
        ("en", "[Call Console.WriteLine on approx. 5 rows.]_[Run `a. B c` now.]"),
        ("en", '[It is <a title="Go. Stop it">done.</a>]_[Bye now. 😀]'),
        ("zh", "[他说：“下雨了。][我们留下。”][她笑了。]"),  # noqa: RUF001
    ],
)
def test_markers_breaks_and_quoted_sentences(language, expected):
    """Brackets stand around each sentence, and an underscore for a plain space between two."""
    assert shown(language, expected.translate({ord("["): "", ord("]"): "", ord("_"): " "})) == expected.replace("_", "")


def test_a_wrapped_sentence_stays_one():
    assert shown("en", "If it rains, the concert\nwill move.") == "[If it rains, the concert will move.]"


@pytest.mark.parametrize("unit", ["12. ", "It rains. ", "a", '" ', "a\n", "1. A. ", "\n \n-"])
def test_the_library_sees_each_character_a_bounded_number_of_times(unit, monkeypatch):
    splitter, sizes, text = SentenceSplitter("en"), [], unit * (130_000 // len(unit))
    segment = splitter._library.segment
    monkeypatch.setattr(splitter._library, "segment", lambda code, part: sizes.append(len(part)) or segment(code, part))
    sentences = splitter(text)
    assert max(sizes) <= splitting._WINDOW
    assert sum(sizes) <= 3 * len(text)
    assert "".join("".join(one.before + one.text for one in sentences).split()) == "".join(text.split())
    assert len(sentences) == 13_000 or unit != "It rains. "


def test_only_a_language_that_the_user_names_must_be_known():
    assert len(SentenceSplitter("ns", is_asked=False)("Pula e a na. Re a dula.")) == 2
    with pytest.raises(fairseq_nucleus.NucleusError, match="--split-language"):
        SentenceSplitter("ns")


def test_the_structure_comes_through_decoding_and_streaming(download):
    decoder, text = fairseq_nucleus.TextDecoder(download, split_sentences=True), "1. one two\n\n- three\n  - four"
    assert decoder([text]) == ["1. un deux\n\n- trois\n  - quatre"] == ["".join(decoder.stream(text))]


@pytest.mark.parametrize("task", ["Translate English to French: ", "translate  english into Brazilian Portuguese:"])
def test_a_task_goes_before_each_sentence_however_it_is_spelt(t5, task):
    sentences, decoder = (
        ["The house is small.", "The garden is large."],
        fairseq_nucleus.TextDecoder(t5.folder, max_len_b=4),
    )
    (record,) = decoder([task + " ".join(sentences)], split_sentences=True, output_format="jsonl")
    alone = decoder([task + sentence for sentence in sentences], output_format="jsonl")
    assert [one["score"] for one in record["sentences"]] == pytest.approx([one["score"] for one in alone], abs=1e-4)


def test_fairseq_interactive_copies_the_unknown_word_itself(trained, tmp_path):
    (tmp_path / "in").write_text("Ω\nΣ\n", "utf-8")
    flags = "-s en -t fr --search beam --replace-unk --unkpen -50 --max-len-b 1 --buffer-size 2 --batch-size 2 --input"
    texts = interactive(*trained, flags, tmp_path / "in").texts("H")
    assert texts == {0: ["Ω"], 1: ["Σ"]}


def test_each_hypothesis_of_an_n_best_file_is_rescored(t5, tmp_path):
    (tmp_path / "in").write_text("one two\n\nthree\n")
    decoded = fairseq_nucleus.decode(
        t5.folder, tmp_path / "in", nbest=2, sampling=True, max_len_b=5, output_format="jsonl"
    )
    lists = ({"nbest": [{"text": one["text"]} for one in record["nbest"]]} for record in decoded)
    (tmp_path / "out").write_text("".join(f"{json.dumps(record)}\n" for record in lists))
    records = fairseq_nucleus.rescore(t5.folder, tmp_path / "in", tmp_path / "out", target_field="nbest")
    for line, source in ((0, "one two"), (2, "three")):
        alone = fairseq_nucleus.rescore(t5.folder, [source] * 2, [one["text"] for one in decoded[line]["nbest"]])
        found = [one["model_score"] for one in records[line]["nbest"]]
        assert found == pytest.approx([one["model_score"] for one in alone], abs=1e-3)
        assert found[0] == records[line]["model_score"] != found[1]


def test_an_unknown_output_of_a_sound_source_gets_no_advice_about_the_source(download, caplog):
    assert fairseq_nucleus.decode(download, ["one"], unkpen=-50, max_new_tokens=1, no_mending=True) == ["<unk>"]
    assert "The sources are sound" in caplog.text
    assert "--lowercase" not in caplog.text
