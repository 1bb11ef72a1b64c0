"""A sweep goes on from wherever it was stopped, and rebuilds what follows from its shards."""

import errno
import itertools
import json
import os
import shutil
import signal
import time

import psutil
import pytest

from fairseq_nucleus.corpus.store import ChunkStore
from fairseq_nucleus.errors import writing
from fairseq_nucleus.files.output_file import OutputFile
from fairseq_nucleus.files.scratch import LOCK, SUFFIX
from tests.support.commands import ROOT, markdown_table, nucleus, start_nucleus
from tests.support.sweeps import cell_folders, outputs, summary

GRID = "--grid beam=5 --limit 4 --shard-size 2"
CELL = "beam beam=5"


def scores(result):
    return {name: (row["BLEU"], row["rows a line"]) for name, row in result.table().items()}


def test_a_full_disk_or_a_kill_at_each_write(sweep, toy, tmp_path, monkeypatch):
    """A copy of the folder halfway through a write is what kill -9 leaves."""
    flags, write = (GRID, "--tune-on", toy.text / "valid.en", toy.text / "valid.fr"), OutputFile.write
    expected = scores(sweep(*flags))
    for stop in itertools.count():
        writes, full, killed = itertools.count(), tmp_path / f"full{stop}", tmp_path / f"killed{stop}"

        def write_or_fail(file, lines, stop=stop, writes=writes, full=full, killed=killed):
            if next(writes) < stop:
                return write(file, lines)
            write(file, ['{"half'])
            shutil.copytree(full, killed)
            with writing(file.name):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(OutputFile, "write", write_or_fail)
            result = sweep(*flags, out=full)
        if result.status == 0:
            break
        assert "No space left on device" in result.refusal()
        for out in (full, killed):
            assert scores(sweep(*flags, out=out)) == expected
            assert outputs(out) == outputs(tmp_path / "out")
            assert not list(out.rglob(f"*{SUFFIX}"))
    assert stop == 2 * 7  # a manifest, two shards, the references' scores, and three merged files


@pytest.mark.parametrize("name", ["sweep.json", "output.txt", "trace.jsonl", "cell.json"])
def test_a_cut_or_lost_file_is_rebuilt_without_decoding(sweep, tmp_path, monkeypatch, name):
    expected = scores(sweep(GRID))
    monkeypatch.delattr("fairseq_nucleus.text.decoding.Decoding.start")
    (path,) = (tmp_path / "out").rglob(name)
    whole = path.read_bytes()
    for damage in (lambda: path.write_bytes(whole[: len(whole) // 2]), lambda: path.write_bytes(b""), path.unlink):
        damage()
        assert (scores(sweep(GRID)), path.read_bytes()) == (expected, whole)


def test_the_table_follows_the_shards(sweep, tmp_path):
    expected = scores(sweep(GRID))
    shard = min(cell_folders(tmp_path / "out")[CELL].glob("shards/*"))
    results = json.loads(shard.read_text())
    shard.write_text(json.dumps([{**result, "text": "x"} for result in results]))
    assert scores(sweep(GRID)) != expected
    for damaged in ({key: value for key, value in results[0].items() if key != "trace"}, {**results[0], "trace": {}}):
        shard.write_text(json.dumps([damaged, results[1]]))
        reported = nucleus("report", tmp_path / "out")
        assert f"{shard} is damaged" in reported.text
        assert "no finished cell" in reported.refusal()
        assert scores(sweep(GRID)) == expected


@pytest.mark.parametrize("workers", ["", pytest.param("--jobs 2", marks=pytest.mark.slow)])
def test_a_stopped_sweep_keeps_its_batches_and_their_time_for_other_shards(sweep, tmp_path, monkeypatch, workers):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    flags, add, later = "--cpu --grid beam=5 --limit 7 --batch-size 3", ChunkStore.add, []
    expected = scores(sweep(flags, out="whole"))

    def add_then_stop(store, sources):
        add(store, [source._replace(seconds=1000) for source in sources])
        raise KeyboardInterrupt

    monkeypatch.setattr(ChunkStore, "add", add_then_stop)
    assert sweep(flags).status == 130
    monkeypatch.setattr(ChunkStore, "add", lambda store, sources: later.extend(sources) or add(store, sources))
    assert (scores(sweep(flags, "--shard-size 2", workers)), len(later)) == (expected, 0 if workers else 7 - 3)
    assert outputs(tmp_path / "out") == outputs(tmp_path / "whole")
    assert 3000 < summary(tmp_path / "out", CELL)["seconds"] < 4000
    assert not list(tmp_path.glob("out/cells/*/chunks"))


def test_a_users_own_file_of_that_name_is_kept(sweep, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / LOCK).touch()
    (tmp_path / "out/sweep.json").write_text('{"method": "grid"}')
    assert "must be a new folder" in sweep(GRID).refusal()


def test_a_default_that_is_spelt_out_reuses_the_cells(sweep):
    assert sweep(GRID).status == 0
    assert sweep(GRID, "--lenpen 1 --temperature 1 --batch-size 3000 --dry-run").table()[CELL]["to decode"] == "0"


@pytest.mark.slow
def test_the_workers_end_with_a_sweep_that_is_killed(download, toy, tmp_path):
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow/__init__.py").write_text(
        "import os, pathlib, time\n"
        "if 'SUBMITIT_LOCAL_JOB_ID' in os.environ:\n"
        "    pathlib.Path(__file__).with_name(f'{os.getpid()}.pid').touch()\n"
        "    time.sleep(600)\n"
    )
    files = "--source", toy.text / "test.en", "--reference", toy.text / "test.fr", "--out", tmp_path / "out"
    with start_nucleus("sweep", download, *files, GRID, "--jobs 2 --cpu --user-dir", tmp_path / "slow") as process:
        while len(list(tmp_path.glob("slow/*.pid"))) < 2:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        workers = [psutil.Process(int(path.stem)) for path in tmp_path.glob("slow/*.pid")]
        process.send_signal(signal.SIGKILL)
    alive = psutil.wait_procs(workers, timeout=60)[1]
    for worker in alive:
        worker.kill()
    assert not alive


def test_suspect_lines_are_counted_as_decode_counts_them(sweep, tmp_path):
    (tmp_path / "in").write_text("one\nten ☃\n\none two three four five six seven\n", "utf-8")
    files = {"source": tmp_path / "in", "reference": tmp_path / "in"}
    printed = sweep("--grid min-len=40", "--grid max-len-b=2", **files).table()
    assert nucleus("report", tmp_path / "out").status == 0
    report = (tmp_path / "out/report/report.md").read_text("utf-8")
    reported = markdown_table(report.split("## Suspect lines")[1].split("##")[0])
    for table in (printed, reported):
        assert [table[CELL][kind] for kind in ("loop", "cut", "short", "unknown")] == ["0", "0", "0", "1"]
        assert int(table[f"{CELL} min-len=40"]["loop"]) >= 2
        assert table[f"{CELL} max-len-b=2"]["short"] == "1"


def test_odd_names_and_control_characters_are_shown_as_text(sweep, tmp_path):
    source = tmp_path / os.fsdecode(b"caf\xe9.en")
    source.write_text("one \x1b[2J two\n")
    assert sweep("--grid max-len-b=1", source=source, reference=source).status == 0
    assert nucleus("report", tmp_path / "out", "--note 'a\x07b'").status == 0
    page, markdown = ((tmp_path / "out/report" / name).read_text("utf-8") for name in ("report.html", "report.md"))
    assert all(shown in page for shown in (r"caf\udce9.en", r"one \x1b[2J two", r"a\x07b"))
    assert not {"\x1b", "\x07"} & set(page + markdown)
