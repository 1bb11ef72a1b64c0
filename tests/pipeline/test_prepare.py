import gzip
import json
import shutil
import unicodedata

import pytest
from fairseq.data import data_utils

from fairseq_nucleus.errors import InputError
from fairseq_nucleus.pipeline.model_folder import ModelFolder
from fairseq_nucleus.pipeline.text import MAX_LINE_CHARACTERS, read_lines
from tests.support.commands import nucleus
from tests.support.tables import BOS, EOS, PAD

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
    assert list(read_lines(tmp_path / "file")) == LINES


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("ok\nété\n".encode("latin-1"), "line 2 is not utf-8 text: .* --encoding"),
        ("ok\n".encode("utf-16-le"), "line 1 is not utf-8 text"),
        (b"one\rtwo\r", "carriage returns and no newline"),
        (b"ok\n" + b"a" * (MAX_LINE_CHARACTERS + 1), "line 2 is longer than the limit"),
        (gzip.compress(b"ok\n" * 99)[:-9], "cannot read"),
    ],
    ids=["latin-1", "utf-16 without a mark", "old mac", "huge line", "cut gzip"],
)
def test_unreadable_files_are_named(tmp_path, saved, message):
    (tmp_path / "file").write_bytes(saved)
    with pytest.raises(InputError, match=message):
        list(read_lines(tmp_path / "file"))


@pytest.fixture
def prepare(tmp_path):
    def run(model, source, *flags, encoding="utf-8"):
        (tmp_path / "source").write_text(source, encoding)
        return nucleus("prepare", model, "--source", tmp_path / "source", "--dest", tmp_path / "bin", *flags)

    return run


def stored(folder):
    return [ids.tolist() for ids in data_utils.load_indexed_dataset(str(folder / "bin/test.source-target.source"))]


def test_prefix_encoding_and_special_symbols_as_text(t5, prepare, tmp_path):
    result = prepare(t5.folder, "été\n\n</s> <pad>\n", "--source-prefix 'en: ' --encoding latin-1", encoding="latin-1")
    assert "Blank sources: 1." in result.text
    assert "vocabulary lacks: 3." in result.text  # it has no colon
    first, _, special = stored(tmp_path)
    model = ModelFolder(t5.folder)
    assert model.dictionaries[0].string(first, "sentencepiece") == "en<unk> été"
    assert special.count(EOS) == 1
    assert PAD not in special


def test_long_sources_are_refused_or_cut_and_counted(bart, prepare, tmp_path):
    text = "short\n" + "x" * 200 + "\n"
    assert "source line 2 has 202 tokens, above the limit of 128" in prepare(bart.folder, text).refusal()
    assert not (tmp_path / "bin").exists()
    assert "Sources truncated: 1." in prepare(bart.folder, text, "--truncate").text
    assert [(ids[0], len(ids), ids[-1]) for ids in stored(tmp_path)] == [(BOS, 7, EOS), (BOS, 128, EOS)]
    assert "Sources truncated: 2." in prepare(bart.folder, text, "--truncate --max-source-tokens 5").text
    assert "must be from 3 to 128, got 500" in prepare(bart.folder, text, "--max-source-tokens 500").refusal()


def test_a_failed_run_keeps_the_earlier_result(t5, prepare, tmp_path):
    assert prepare(t5.folder, "one\n").status == 0
    (tmp_path / "target").write_text("un\n")
    message = prepare(t5.folder, "one\ntwo\n", "--target", tmp_path / "target").refusal()
    assert "has 2 lines, but" in message
    assert message.endswith("has 1")
    assert "no lines" in prepare(t5.folder, "").refusal()
    assert len(stored(tmp_path)) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bin", "source", "target"]


def test_nothing_that_we_did_not_make_is_overwritten(t5, prepare, tmp_path):
    assert prepare(t5.folder, "one\n").status == 0
    (tmp_path / "bin/notes.txt").write_text("mine")
    assert "holds notes.txt, which this command did not make" in prepare(t5.folder, "two\n").refusal()
    assert "did not make" in prepare(t5.folder, "two\n", "--dest", t5.folder).refusal()
    assert (tmp_path / "bin/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("missing", ["model.pt", "dict.target.txt", "sentencepiece.bpe.model"])
def test_what_a_model_folder_lacks_is_named(t5, prepare, tmp_path, missing):
    folder = shutil.copytree(t5.folder, tmp_path / "model")
    (folder / missing).unlink()
    assert missing in prepare(folder, "one\n").refusal()


def test_a_later_format_is_refused(t5, prepare, tmp_path):
    folder = shutil.copytree(t5.folder, tmp_path / "model")
    (folder / "nucleus.json").write_text(json.dumps({"format": 2}))
    assert "has format 2, and this version reads 1" in prepare(folder, "one\n").refusal()


def test_languages_for_a_checkpoint_that_stores_none(trained, t5, prepare, tmp_path):
    folder = shutil.copytree(trained[0], tmp_path / "model", ignore=shutil.ignore_patterns("*.en-fr.*"))
    shutil.copy(t5.folder / "sentencepiece.bpe.model", folder)
    assert "give --source-lang and --target-lang" in prepare(folder, "one\n").refusal()
    assert prepare(folder, "one\n", "--source-lang en --target-lang fr").status == 0
    assert (tmp_path / "bin/test.en-fr.en.bin").exists()
