"""Documents through `decode`, with real models."""

import json
import pickle
import re
import sys
from contextlib import nullcontext
from unittest import mock

import pytest

from fairseq_nucleus import NucleusError, TextDecoder, decode
from fairseq_nucleus.corpus.launcher import Launcher
from fairseq_nucleus.corpus.store import ChunkStore
from fairseq_nucleus.corpus.work import WorkerErrors
from fairseq_nucleus.text.pipeline import Pipeline
from tests.documents.test_kinds import CUE, SAMPLES
from tests.support.commands import nucleus

FILES = {
    "a.srt": (CUE.format("one two", "three ten"), CUE.format("un deux", "trois dix")),
    "more/b.md": ("# one two\n\nfive\nnine\n\n    one\n", "# un deux\n\ncinq neuf\n\n    one\n"),
    "more/c.json": ('{"one": "five nine", "two": "one two"}', '{"one": "cinq neuf", "two": "un deux"}'),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "en/more").mkdir(parents=True)
    for name, text in {**{name: texts[0] for name, texts in FILES.items()}, "x.txt": "one", ".y.json": "{"}.items():
        (tmp_path / "en" / name).write_text(text)
    return tmp_path / "en"


@pytest.fixture
def decoded(monkeypatch):
    """The texts that reach the model."""
    texts, batches = [], Pipeline.batches
    monkeypatch.setattr(
        Pipeline, "batches", lambda *args: texts.extend(s.input.text for s in args[1]) or batches(*args)
    )
    return texts


def assert_translated(output):
    found = {str(path.relative_to(output)): path.read_text() for path in output.rglob("*.*")}
    assert found == {name: texts[1] for name, texts in FILES.items()}
    assert not list(output.parent.glob("*partial"))


def test_a_folder_is_one_run_in_which_equal_segments_are_translated_once(download, folder, decoded):
    for _ in range(2):  # The second run must not take the first one's output for input.
        assert nucleus("decode", download, "-i", folder, "-o", folder / "fr").status == 0
        assert_translated(folder / "fr")
    assert decoded == ["one two three ten", "one two", "five nine"] * 2


def test_a_stopped_run_leaves_no_output_and_resumes(download, folder, tmp_path, decoded, monkeypatch):
    def add_then_stop(*args, add=ChunkStore.add):
        add(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ChunkStore, "add", add_then_stop)
        with pytest.raises(KeyboardInterrupt):
            decode(download, folder, tmp_path / "fr", batch_size=1)
    assert not (tmp_path / "fr").exists()
    decoded.clear()
    decode(download, folder, tmp_path / "fr")
    assert decoded == ["one two", "five nine"]
    assert_translated(tmp_path / "fr")


def test_a_run_that_began_before_there_were_documents_goes_on_with_lines(download, folder, monkeypatch):
    monkeypatch.setattr("fairseq_nucleus.api.text_decoder.takes_text_defaults", lambda *_: False)
    assert decode(download, folder / "more/b.md")[2:] == ["cinq", "neuf", "", "un"]


def test_a_worker_decodes_the_segments(download, folder, tmp_path, decoded):
    decode(download, folder, tmp_path / "fr", jobs=1, chunk_size=2)
    assert_translated(tmp_path / "fr")
    assert not decoded


def test_python_takes_what_the_command_takes(download, folder, tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c\none,two,three\n")
    (tmp_path / "a.txt").write_text("one\ntwo\n\nten\n")
    decoder = TextDecoder(download, input_format="paragraphs")
    assert pickle.loads(pickle.dumps(decoder))(tmp_path / "a.txt") == "un deux\n\ndix\n"
    assert decoder(tmp_path / "a.txt", input_format=None) == ["un", "deux", "", "dix"]
    assert decoder(folder / "a.srt", input_format=None) == FILES["a.srt"][1]
    assert decoder(folder / "more/b.md", input_format="lines")[2:4] == ["cinq", "neuf"]
    assert decoder(tmp_path / "a.csv", input_format=None, column=["a", "c"]) == "a,b,c\nun,two,trois\n"
    for flags, name, expected in [
        ("--column a --column c", "out.csv", "a,b,c\nun,two,trois\n"),
        ("--column b", "out.csv", "a,b,c\none,deux,three\n"),
        ("--column b", "out.txt", "deux\n"),
    ]:
        assert nucleus("decode", download, "-i", tmp_path / "a.csv", "-o", tmp_path / name, flags).status == 0
        assert (tmp_path / name).read_text() == expected


def test_a_suspect_or_bad_segment_is_named_by_its_place(download, tmp_path):
    (path := tmp_path / "a.md").write_text("one\n\none\n\ntwo three four five six seven\n")
    command = "decode", download, "-i", path, "-o", tmp_path / "b.md"
    assert f"length limit: {path}, line 5 (" in nucleus(*command, "--max-new-tokens 3").text
    assert nucleus(*command, "--max-source-tokens 5").refusal().startswith(f"error: {path}, line 5 has 7 tokens")
    assert nucleus(*command, "--max-source-tokens 5 --on-bad-line skip").last_line.endswith(f": {path}, line 5")
    assert (tmp_path / "b.md").read_text() == "un\n\nun\n\ntwo three four five six seven\n"


def test_a_workers_failure_names_the_places_of_its_segments(download, tmp_path, monkeypatch, caplog):
    jobs = mock.Mock(**{"any_runs.return_value": False, "claimed.return_value": [0], "failures.return_value": []})
    jobs.results.return_value = [WorkerErrors(by_chunk={0: "the model gave NaN for line 2"})]
    monkeypatch.setattr(Launcher, "started", lambda *_: nullcontext(jobs))
    (path := tmp_path / "a.md").write_text("one\n\ntwo\n\nthree\n")
    with pytest.raises(NucleusError) as error:
        decode(download, path, tmp_path / "b.md", jobs=1, cpu=True)
    for text in (str(error.value), caplog.text):
        assert f"the segments from {path}, line 1 to {path}, line 5: the model gave NaN for {path}, line 3" in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-i en/a.docx -o out.docx", "Extract XLIFF from it"),
        ("-i en/a.srt -o out.vtt", "must be of the same kind as the input"),
        ("-i en/a.srt -o out.jsonl", "--output-format jsonl needs --input-format lines"),
        ("-i en/a.srt -o out.srt --num-shards 2 --shard-id 0", "--num-shards 2 needs --input-format lines"),
        ("-i en/a.srt -o en/a.srt", "is an input"),
        ("-i en -o en", "is an input"),
        ("-i en", "so the output must be one too"),
        ("-i en -o out --input-format po", "has no file whose name ends in .po, .pot"),
        ("-i en/x.txt -o out --input-format table", "give --column"),
        ("-i en/.y.json -o out.json", "line 1 is no valid JSON"),
        ("-i en/de.po -o out.po", "is meant for the language 'de', and this run translates into 'fr'"),
    ],
)
def test_a_refusal_leaves_nothing_behind(flags, message, download, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder / "a.docx").write_bytes(b"PK\3\4")
    if "de.po" in flags:
        (folder / "de.po").write_text('msgid ""\nmsgstr "Language: de\\n"\n')
    before = sorted(tmp_path.rglob("*"))
    assert message in nucleus("decode", download, flags).refusal()
    assert sorted(tmp_path.rglob("*")) == before


def test_a_missing_library_is_named(download, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "pysubs2", None)
    monkeypatch.delitem(sys.modules, "fairseq_nucleus.documents.subtitles", raising=False)
    with pytest.raises(NucleusError, match=r"a.srt needs pysubs2.*\[documents\]"):
        decode(download, folder / "a.srt")


@pytest.mark.hub
def test_t5_translates_what_it_used_to_ruin(tmp_path):
    french = TextDecoder("google-t5/t5-small", source_prefix="translate English to French: ", beam=1)
    (tmp_path / "a.md").write_text("---\ntitle: A\n---\n1. Run `pip install acme` now.\n\n```bash\npip install\n```\n")
    (tmp_path / "a.json").write_text('{"files": "{count, plural, one {# file} other {# files}}"}')
    (tmp_path / "a.po").write_text('msgid "Thank you."\nmsgstr ""\n')
    (tmp_path / "a.srt").write_text(CUE.format("<i>The work will take eight</i>", "<i>months.</i>"))
    assert french(tmp_path / "a.md") == (tmp_path / "a.md").read_text().replace("Run", "Exécutez").replace(
        "now", "maintenant"
    )
    assert json.loads(french(tmp_path / "a.json")) == {"files": "{count, plural, one {# fichier} other {# dossiers}}"}
    assert french(tmp_path / "a.po") == '#, fuzzy\nmsgid "Thank you."\nmsgstr "Je vous remercie."\n'
    assert french(tmp_path / "a.srt") == CUE.format("<i>Les travaux seront d'une durée de</i>", "<i>huit mois.</i>")
    (tmp_path / "a.html").write_text("<p>The <a href=a.html>old bridge</a> is closed.")
    page = french(tmp_path / "a.html", glossary={"bridge": "viaduc"})
    assert re.fullmatch(r"<p>L.+<a href=a.html>\w+ viaduc</a> est fermé\.", page), page
    assert " huit mois. " in french(SAMPLES / "letter.txt", input_format="paragraphs")
