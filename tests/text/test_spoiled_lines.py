"""Paragraphs, columns, the warnings of each line, and --retry-loops."""

import json

import pytest

from fairseq_nucleus import NucleusError, decode
from fairseq_nucleus.corpus.store import ChunkStore
from fairseq_nucleus.text.records import joined_text
from fairseq_nucleus.text.sources import SourceLine
from fairseq_nucleus.text.splitting import SentenceSplitter
from tests.release.test_promises import assert_kept
from tests.support.builds import without_notice
from tests.support.commands import nucleus

TO_FRENCH = {"source_prefix": "translate English to French: ", "search": "dynamic-beam", "output_format": "jsonl"}
PARAGRAPH = (
    "The pool opens at ten. We rent towels and caps. Food is not allowed. The lockers are behind the desk. "
    "Please bring a coin. Thank you for your patience. Enjoy your swim!"
)


def joined(texts):
    return joined_text([SourceLine(0, [], [], False)] * len(texts), texts)


@pytest.fixture
def run(tmp_path):
    def decode_file(model, text, *flags):
        (tmp_path / "in").write_bytes(text if isinstance(text, bytes) else text.encode())
        result = nucleus("decode", model, "-i", tmp_path / "in", "-o", tmp_path / "out", *flags)
        result.output = (tmp_path / "out").read_text("utf-8").splitlines() if result.status == 0 else None
        return result

    return decode_file


def kinds(record):
    return [warning["kind"] for warning in record["warnings"]]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["Dr. Lee paid $3.50 for it.", "Was it worth it?", "Yes!"]),
        ("deu_Latn", ["Wir kaufen z.B. Brot bei Dr. Weber.", "Dann gehen wir heim."]),
        ("fr_XX", ["M. Dupont est arrivé.", "Il pleut."]),
        ("ru", ["Он живёт на ул. Ленина.", "Это далеко."]),
        ("zho_Hans", ["今天下雨。", "我们不出门！", "你呢？"]),  # noqa: RUF001
        ("hi", ["आज बारिश है।", "हम घर पर हैं।"]),
    ],
)
def test_sentences_are_split_and_joined_as_their_language_does(language, sentences):
    line = ("" if language.startswith("zh") else " ").join(sentences)
    assert [sentence.text for sentence in SentenceSplitter(language)(line)] == sentences
    assert joined(sentences) == line


def test_split_lines_keep_their_places_and_resume(t5, tmp_path, monkeypatch):
    lines = ["The cat sat. It is here.", "", "No.", "It is. The end. A cat."]
    settings = {"split_sentences": True, "split_language": "en", "max_new_tokens": 4, "batch_size": 2}
    alone = decode(t5.folder, ["The cat sat.", "It is here.", "No.", "It is.", "The end.", "A cat."], max_new_tokens=4)
    expected = [joined(alone[:2]), "", alone[2], joined(alone[3:])]
    assert decode(t5.folder, lines, **settings) == expected
    add, batches = ChunkStore.add, iter([2, 1, 0])
    with monkeypatch.context() as patch:
        patch.setattr(ChunkStore, "add", lambda *args: 1 / next(batches) and add(*args))
        with pytest.raises(ZeroDivisionError):
            decode(t5.folder, lines, tmp_path / "out", **settings)
    added = []
    monkeypatch.setattr(ChunkStore, "add", lambda *args: added.extend(args[1]) or add(*args))
    decode(t5.folder, lines, tmp_path / "out", **settings)
    assert ((tmp_path / "out").read_text("utf-8").splitlines(), len(added)) == (expected, 2)


def test_a_column_is_chosen_or_asked_for(download, run):
    table = "7\tone two\tun deux\n8\t\trien\n9\tten\tdix\n"
    chosen = run(download, table, "--column 2")
    assert (chosen.output, "--column" in chosen.text) == (["un deux", "", "dix"], False)
    assert "as in --column 1" in run(download, table).refusal()
    assert len(run(download, table, "--column all").output) == 3
    assert "line 1" in run(download, table, "--column 4").refusal()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"one\rtwo\rthree\n", "carriage returns"),
        (b"PK\x03\x04rest", "a zip archive"),
        (b"BZh91AY&SYrest", "compressed with bzip2"),
    ],
)
def test_a_file_of_another_kind_is_refused(download, run, data, message):
    assert message in run(download, data).refusal()


@pytest.mark.parametrize(
    ("line", "hint"),
    [('{"text": "one"}', "--field text"), ("H-0\t-0.1\tone", "fairseq-generate"), ("<seg>one</seg>", "SGML")],
)
def test_lines_of_another_kind_are_named(download, run, line, hint):
    assert hint in run(download, line + "\n").refusal()


def test_the_closing_log_has_counts_lines_and_remedies(download, run):
    log = run(download, "one\n\nten ☃\none two three four five\n", "--raw --max-new-tokens 3").text
    assert (
        "1 of 4 lines hold text that the model's vocabulary lacks, or got <unk>: line 3 (the model cannot read '☃'"
        in log
    )
    assert "outputs were ended by the length limit: line" in log
    assert "raise --max-new-tokens" in log
    assert "Add --retry-loops" in run(download, "one\n", "--raw --min-len 30 --max-len-b 30").text
    assert "WARNING" not in without_notice(run(download, "one\n").text)


def test_a_retry_that_still_loops_keeps_the_first_text(download):
    """The toy model has too few words to fill the length."""
    settings = {"min_len": 100, "max_len_b": 100, "output_format": "jsonl"}
    (first,), (second,) = (decode(download, ["one"], **settings, retry_loops=retry) for retry in (False, True))
    assert (second["text"], second["retry"]["kept"], kinds(second)) == (first["text"], False, ["loop", "cut"])


def test_stray_settings_are_refused(download, gpt2):
    with pytest.raises(NucleusError, match="--split-language de needs --split-sentences"):
        decode(download, ["one"], split_language="de", raw=True)
    with pytest.raises(NucleusError, match="must be a language's code"):
        decode(download, ["one"], split_sentences=True, split_language="klingonese")
    with pytest.raises(NucleusError, match="--split-sentences needs a model with a source"):
        decode(gpt2.folder, ["one"], split_sentences=True)


@pytest.mark.hub
def test_a_real_model_is_caught_and_mended(t5_small):
    lines = [PARAGRAPH, " ".join(["ha"] * 10), "Hello {name}.", "She has a kind heart.", "The door is open."]
    plain = decode(t5_small, lines, **TO_FRENCH, raw=True)
    assert [kinds(record)[:1] for record in plain] == [["short"], ["loop"], ["unknown"], ["unknown"], []]
    assert "'{' '}'" in json.dumps(plain[2]["warnings"])
    retried = decode(t5_small, lines, **TO_FRENCH, raw=True, retry_loops=True)
    assert (kinds(retried[1]), retried[1]["retry"]["other_text"]) == ([], plain[1]["text"])
    assert retried[1]["retry"]["kept"]
    assert_kept(plain[:1] + plain[2:], retried[:1] + retried[2:])
    (split,) = decode(t5_small, [PARAGRAPH], **TO_FRENCH, split_sentences=True)
    assert (len(split["sentences"]), kinds(split)) == (7, [])
    assert split["text"] == " ".join(sentence["text"] for sentence in split["sentences"])
