"""`--resume-from`: a run that began whole or as shards is finished in the other way."""

import json
import logging
from unittest import mock

import pytest

from fairseq_nucleus import NucleusError, decode
from fairseq_nucleus.corpus.store import ChunkStore
from fairseq_nucleus.corpus.writer import Writer
from fairseq_nucleus.files.scratch import SUFFIX
from fairseq_nucleus.text.pipeline import Pipeline
from tests.release.record import stopping_after_one_batch
from tests.release.test_promises import assert_kept
from tests.support.commands import ROOT, nucleus
from tests.support.corpus import LINES

SETTINGS = {"sampling": True, "temperature": 3, "max_new_tokens": 5, "batch_size": 7, "cpu": True}
FLAGS = "--sampling --temperature 3 --max-new-tokens 5 --batch-size 7 --cpu"


class Runs:
    """Runs in the current folder, and counts the sources that this process decodes."""

    def __init__(self, model, **settings):
        self.model, self.settings, self.decoded = model, {**SETTINGS, "output_format": "jsonl", **settings}, 0

    def finish(self, output, shard=None, **more):
        sharding, stock = {"shard_id": shard[0], "num_shards": shard[1]} if shard else {}, Pipeline.batches

        def counting(pipeline, sources):
            self.decoded += len(sources)
            return stock(pipeline, sources)

        with mock.patch.object(Pipeline, "batches", counting):
            decode(self.model, "in", output, **{**self.settings, **sharding, **more})

    def begin(self, output, shard=None):
        """It saves 7 sources."""
        before = self.decoded
        with stopping_after_one_batch(), pytest.raises(KeyboardInterrupt):
            self.finish(output, shard)
        self.decoded = before + 7


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "in").write_text("\n".join(LINES), "utf-8")


def assert_same(name, expected):
    with open(name) as found, open(expected) as whole:
        assert_kept(list(map(json.loads, found)), list(map(json.loads, whole)))


@pytest.mark.parametrize("settings", [{}, pytest.param({"split_sentences": True}, marks=pytest.mark.slow)], ids=str)
def test_a_whole_run_becomes_shards_then_other_shards_then_whole_and_no_source_is_decoded_twice(hesitant, settings):
    (once := Runs(hesitant, **settings)).finish("expected")
    runs = Runs(hesitant, **settings)
    runs.begin("whole")
    runs.finish("third0.gz", (0, 3), resume_from="whole")
    for shard in (0, 1):
        runs.finish(f"half{shard}", (shard, 2), resume_from=["whole", "third0.gz"])
    assert nucleus("merge half0 half1 -o merged").status == 0
    runs.finish("whole", resume_from=["half0", "half1"])
    assert runs.decoded == once.decoded
    assert_same("merged", "expected")
    assert_same("whole", "expected")


def test_one_process_finishes_what_shards_have_begun_or_finished(hesitant, tmp_path):
    Runs(hesitant).finish("expected")
    runs = Runs(hesitant)
    runs.finish("part.0", (0, 3))
    runs.begin("part.1", (1, 3))
    (tmp_path / f"part.2{SUFFIX}").mkdir()  # It was killed at once.
    command = "decode", hesitant, FLAGS, "-i in -o out.jsonl --resume-from", *tmp_path.glob("part.*")
    with mock.patch.object(Pipeline, "load", side_effect=KeyboardInterrupt):
        assert f"took over {runs.decoded} lines" in nucleus(*command).text
    printed = nucleus(*command)
    assert "took over 0 lines" in printed.text
    assert f"resuming after {runs.decoded} lines" in printed.text
    assert_same("out.jsonl", "expected")


@pytest.mark.slow
def test_workers_give_work_to_shards_and_take_it_from_them(hesitant, tmp_path, caplog):
    Runs(hesitant).finish("expected")
    runs = Runs(hesitant)
    caplog.set_level(logging.INFO, "fairseq_nucleus")
    runs.finish("part.0", (0, 2))
    with mock.patch.object(Writer, "add", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        runs.finish("whole", jobs=1, chunk_size=100, resume_from="part.0")
    assert f"resuming after {sum(map(bool, LINES[::2]))} lines" in caplog.text
    assert ChunkStore(tmp_path / f"whole{SUFFIX}/chunks").is_finished(0)
    runs.decoded = 0
    runs.finish("part.1", (1, 2), resume_from=tmp_path / "whole")
    assert runs.decoded == 0
    assert nucleus("merge part.0 part.1 -o merged").status == 0
    assert_same("merged", "expected")


def test_work_that_is_not_this_runs_is_refused_and_kept(hesitant, tmp_path):
    def refusal(output="out", shard=None, **settings):
        with pytest.raises(NucleusError) as error:
            runs.finish(output, shard, **settings)
        return str(error.value)

    runs = Runs(hesitant)
    runs.begin("whole")
    runs.finish("part", (0, 2))
    assert "name another output, and add --resume-from whole" in refusal("whole", (0, 2))
    assert "is an input" in refusal("part", (0, 3), resume_from="part")
    assert "an unfinished run, or a shard's part, got 'in'" in refusal(resume_from="in")
    assert "needs a file as the output" in refusal("/dev/null", resume_from="part")
    for name in ("whole", "part"):
        assert refusal(resume_from=name, seed=2) == f"--resume-from {name} had --seed 1, not 2"
    first, _, *rest = (tmp_path / "part").read_text().splitlines(keepends=True)
    (tmp_path / "short").write_text("".join([first, *rest]))
    assert "has lost or gained lines" in refusal(resume_from="short")
    (tmp_path / "in").write_text("\n".join(["one", *LINES]), "utf-8")
    assert all("had another input" in refusal(resume_from=name) for name in ("whole", "part"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "part", "short", f"whole{SUFFIX}"]


def test_the_words_of_split_lines_come_over_from_a_part(download, tmp_path):
    lines = ["- one two\n- three", "four", "five six"]
    (tmp_path / "in").write_text("".join(json.dumps({"text": line}) + "\n" for line in lines))
    runs = Runs(download, words=True, field="text", sampling=None, temperature=None)
    runs.finish("expected")
    runs.finish("part", (0, 2))
    runs.decoded = 0
    runs.finish("whole", resume_from="part")
    assert runs.decoded == 1
    assert_same("whole", "expected")
    first = json.loads((tmp_path / "whole").read_text().splitlines()[0])
    assert [word["text"] for word in first["words"]] == ["un", "deux", "trois"]
