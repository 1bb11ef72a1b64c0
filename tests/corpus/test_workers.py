import copy
import gzip
import json
import os
import random
import resource
import signal
import threading
import time
from contextlib import suppress
from unittest import mock

import pytest
import torch
from tqdm import tqdm

from fairseq_nucleus import NucleusError, decode
from fairseq_nucleus.corpus.store import ChunkStore
from fairseq_nucleus.corpus.work import Work, Worker
from fairseq_nucleus.corpus.writer import Writer
from fairseq_nucleus.files.scratch import SUFFIX
from tests.release.test_promises import assert_kept
from tests.support.commands import ROOT, nucleus, start_nucleus
from tests.support.corpus import LINES, Watcher

SAMPLING = "--sampling --temperature 3 --max-new-tokens 5 --cpu"


@pytest.fixture(autouse=True)
def in_the_clone(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.gz").write_bytes(gzip.compress("\n".join(LINES).encode()))
    return tmp_path / "in.gz"


@pytest.fixture(scope="module")
def expected(hesitant):
    texts = decode(hesitant, LINES, sampling=True, temperature=3, max_new_tokens=5, quiet=True)
    return "".join(text + "\n" for text in texts)


def closing(printed):
    assert printed.status == 0, printed.text
    return [
        line for line in printed.text.splitlines() if line.startswith(("WARNING", "INFO: decoded", "INFO: search:"))
    ]


def test_workers_give_one_process_s_records_and_counts_and_a_slow_one_holds_nobody_up(
    hesitant, source, tmp_path, monkeypatch
):
    monkeypatch.setattr("fairseq_nucleus.files.progress_bar.progress_bar", lambda quiet, **options: tqdm(**options))
    watcher = Watcher(tmp_path, **{"0": 59})
    flags = SAMPLING, "--split-sentences --output-format jsonl -i", source, "--user-dir", watcher.folder

    def run(name, *more):
        printed = nucleus(
            "decode", hesitant, *flags, "-o", tmp_path / name, "--search-trace", tmp_path / f"{name}.trace", *more
        )
        files = (tmp_path / name, tmp_path / f"{name}.trace")
        return printed, [[json.loads(line) for line in file.read_text("utf-8").splitlines()] for file in files]

    (alone, whole), (shared, joined) = run("alone"), run("shared", "--jobs 2 --chunk-size 7")
    assert_kept(joined, whole)
    assert [record["text"] for record in joined[0]] == [record["text"] for record in whole[0]]
    assert sorted(closing(shared)) == sorted(closing(alone))
    assert any("21 (the model cannot read" in line for line in closing(shared))
    assert "60 lines, " in shared.text
    assert "tokens/s" in shared.text
    assert sorted(line for line, *_ in watcher.seen()) == list(range(60))
    slow = next(process for line, process, _ in watcher.seen() if line == 0)
    assert [line for line, process, _ in watcher.seen() if process == slow] == list(range(7))
    assert not list(tmp_path.glob(f"*{SUFFIX}"))


def test_a_chunk_that_fails_is_tried_again_then_named_and_nothing_is_lost(hesitant, source, expected, tmp_path):
    watcher = Watcher(tmp_path, **{"12": "fail", "33": "SIGKILL"})
    command = "decode", hesitant, SAMPLING, "-i", source, "-o", tmp_path / "out", "--user-dir", watcher.folder
    failed = nucleus(*command, "--jobs 2 --chunk-size 10")
    assert failed.status == 3
    assert "lines 11 to 20: RuntimeError: no luck" in failed.last_line
    assert [line for line, *_ in watcher.seen()].count(12) == 2
    assert not (tmp_path / "out").exists()

    assert "had --seed 1, not 2" in nucleus(*command, "--seed 2").refusal()
    assert "had --lowercase unset, not set" in nucleus(*command, "--lowercase").refusal()
    assert "had --chunk-size 10, not 5" in nucleus(*command, "--jobs 2 --chunk-size 5").refusal()
    (tmp_path / "other").write_text("\n".join(["nine", *LINES[1:]]), "utf-8")
    assert "another input (lines 1 to 10 differ)" in nucleus(*command, "--jobs 1 -i", tmp_path / "other").refusal()
    assert "another input (line 1 differs)" in nucleus(*command, "-i", tmp_path / "other").refusal()

    damaged = tmp_path / f"out{SUFFIX}/chunks/0.json.gz"
    damaged.write_bytes(damaged.read_bytes()[:-5])
    watcher.plan()
    assert nucleus(*command, "--jobs 1").status == 0
    assert (tmp_path / "out").read_text("utf-8") == expected
    assert [line for line, *_ in watcher.seen()] == list(range(20))


def test_a_worker_that_cannot_start_is_reported_with_the_cause(hesitant, source, tmp_path, monkeypatch):
    lacking = "if 'SUBMITIT_LOCAL_GLOBALID' in os.environ: sys.modules['cloudpickle'] = None"
    (tmp_path / "sitecustomize.py").write_text(f"import os, sys\n{lacking}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    failed = nucleus("decode", hesitant, "--cpu --jobs 1 -i", source, "-o", tmp_path / "out")
    assert failed.status == 3
    assert "failed: ModuleNotFoundError: import of cloudpickle" in failed.last_line


def test_a_run_goes_from_one_process_to_workers_and_back(hesitant, source, tmp_path, monkeypatch):
    watcher = Watcher(tmp_path, **{"21": 99})  # The worker gets no further than its first three chunks.
    flags = SAMPLING, "--split-sentences --output-format jsonl --batch-size 20 --user-dir", watcher.folder
    command, add, later = ("decode", hesitant, *flags, "-i", source, "-o", tmp_path / "out"), ChunkStore.add, []
    whole = nucleus(*command[:-1], tmp_path / "whole")

    def mark_then_stop(store, sources):
        for one in sources:
            one.record.trace["is_of_the_first_run"] = True
        add(store, sources)
        raise KeyboardInterrupt

    def stop_at_the_third_chunk(writer, records):
        if 14 in (record.searches[0].trace["line"] for record in records if record.searches):
            raise KeyboardInterrupt

    with mock.patch.object(ChunkStore, "add", mark_then_stop):
        assert nucleus(*command).status
    (tmp_path / "other").write_text("\n".join(["nine"] * 60))
    assert "had another input" in nucleus(*command, "--jobs 1 -i", tmp_path / "other").refusal()
    with mock.patch.object(Writer, "add", stop_at_the_third_chunk):
        assert "resuming after 20 lines" in nucleus(*command, "--jobs 1 --chunk-size 7").text
    monkeypatch.setattr(ChunkStore, "add", lambda store, sources: later.extend(sources) or add(store, sources))
    assert sorted(closing(nucleus(*command))) == sorted(closing(whole))
    assert min(one.line for one in later) >= 21
    found, expected = ((tmp_path / name).read_text("utf-8") for name in ("out", "whole"))
    assert found.count("is_of_the_first_run") == 20
    assert_kept(*([json.loads(line) for line in text.splitlines()] for text in (found, expected)))


class Marking(Work):
    """Its chunks are letters. It fails at b, and holds what cannot be pickled, as a loaded model does."""

    def __init__(self, folder):
        self.folder = folder

    def begin(self):
        self.lock = threading.Lock()
        return "abcd"

    def is_finished(self, number):
        return (self.folder / f"done-{number}").exists()

    def finish(self, number, chunk):
        if chunk == "b":
            raise RuntimeError("no luck")
        (self.folder / f"done-{number}").touch(exist_ok=False)

    def give_up(self, chunk, cause):
        pass


def test_a_requeued_worker_takes_its_own_claim_again_and_no_other(tmp_path):
    (tmp_path / "2").write_text("1")  # Another worker has this chunk.
    worker = Worker(Marking(tmp_path), tmp_path, 0)
    assert worker().by_chunk == {1: "RuntimeError: no luck"}
    assert copy.deepcopy(worker.checkpoint().function)().by_chunk == {1: "RuntimeError: no luck"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2", "done-0", "done-3"]


def test_a_bad_line_stops_the_workers(hesitant, tmp_path):
    (tmp_path / "in").write_bytes(b"one\n" * 7 + b"\xff\n" + b"two\n" * 9)
    command = "decode", hesitant, "--cpu --jobs 1 --chunk-size 5 -i", tmp_path / "in", "-o", tmp_path / "out"
    assert "line 8 is not utf-8 text" in nucleus(*command).refusal()
    assert (tmp_path / f"out{SUFFIX}/chunks/0.json.gz").exists()


def test_a_table_whose_header_has_changed_does_not_resume(download, tmp_path):
    rows = b"one,two\n" * 2 + b"\xff,two\n"
    (tmp_path / "in.csv").write_bytes(b"a,b\n" + rows)
    files = "-i", tmp_path / "in.csv", "-o", tmp_path / "out"
    command = "decode", download, "--cpu --column a --jobs 1 --chunk-size 2", *files
    assert "line 4 is not utf-8" in nucleus(*command).refusal()
    (tmp_path / "in.csv").write_bytes(b"b,a\n" + rows)
    assert "another input (lines 1 to 2 differ)" in nucleus(*command).refusal()


def in_small_chunks(model, source, folder, watcher):
    return "decode", model, SAMPLING, "--chunk-size 4 -i", source, "-o", folder / "out", "--user-dir", watcher.folder


def survives_kills(command, watcher, out, expected, draw, kills):
    for _ in range(kills):
        watcher.plan(pause=0.03)
        with start_nucleus(*command, f"--jobs {draw.randint(1, 2)}") as process:
            wanted = draw.randint(3, 15)
            while len(watcher.seen()) < wanted and process.poll() is None:
                time.sleep(0.02)
            victims = draw.choice([[process.pid], [process.pid, *{pid for _, pid, _ in watcher.seen()}]])
            for victim in victims:
                with suppress(ProcessLookupError):  # A worker may have ended with the command already.
                    os.kill(victim, signal.SIGKILL)
        assert not out.exists()
    watcher.plan(**{str(draw.randint(50, 59)): "SIGKILL"})
    assert nucleus(*command, "--jobs 2").status == 0
    assert out.read_text("utf-8") == expected


@pytest.mark.parametrize(
    ("seed", "kills"), [(0, 1), *(pytest.param(seed, 3, marks=pytest.mark.slow) for seed in (1, 2))]
)
def test_seeded_kills_lose_and_double_no_line(hesitant, source, expected, tmp_path, seed, kills):
    watcher = Watcher(tmp_path)
    command = in_small_chunks(hesitant, source, tmp_path, watcher)
    survives_kills(command, watcher, tmp_path / "out", expected, random.Random(seed), kills)


@pytest.mark.slow
def test_a_full_disk(hesitant, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000,) * 2)

    (tmp_path / "in").write_text("\n".join(LINES * 5), "utf-8")
    command = "decode", hesitant, SAMPLING, "--output-format jsonl --jobs 2 --chunk-size 20 -i", tmp_path / "in"
    log = start_nucleus(*command, "-o", tmp_path / "out", preexec_fn=limit).communicate()[1].decode()
    assert "Traceback" not in log
    assert "File too large" in log.splitlines()[-1]
    assert "resuming after" in nucleus(*command, "-o", tmp_path / "out").text
    texts = [json.loads(line)["text"] for line in (tmp_path / "out").read_text("utf-8").splitlines()]
    assert texts == decode(hesitant, LINES * 5, sampling=True, temperature=3, max_new_tokens=5)


@pytest.mark.slurm
def test_on_slurm_with_a_requeued_job_a_killed_one_and_a_killed_command(hesitant, source, expected, tmp_path):
    watcher, cluster = (
        Watcher(tmp_path, **{"12": 99, "16": 99}),
        f"--slurm --jobs 2 --cpus 1 --partition {os.environ['NUCLEUS_TEST_PARTITION']}",
    )
    command = in_small_chunks(hesitant, source, tmp_path, watcher)
    with start_nucleus(*command, cluster) as process:
        while len(watcher.seen()) < 12 and process.poll() is None:
            time.sleep(0.1)
        process.kill()
    watcher.plan(**{"45": "SIGUSR2", "55": "SIGKILL"})
    printed = nucleus(*command, cluster).text
    assert "ending the jobs of an earlier run" in printed
    assert "lines 45 to 48" not in printed  # The job that was requeued there went on by itself.
    assert (tmp_path / "out").read_text("utf-8") == expected
    assert sorted(path.name for path in watcher.folder.glob("hit-*")) == ["hit-45", "hit-55"]


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)


def test_each_simulated_gpu_gets_a_worker(hesitant, source, tmp_path, two_gpus, monkeypatch):
    if not hasattr(pytest.importorskip("torch.utils.backend_registration"), "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch cannot have a device written in Python")
    # torch 2.10 crashes unless a variable holds the mode.
    code = "from tests.support import simulated_gpu; mode = simulated_gpu.install(); mode.__enter__()"
    (tmp_path / "sitecustomize.py").write_text(f"import os\nif 'SUBMITIT_LOCAL_GLOBALID' in os.environ: {code}")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{tmp_path}")
    watcher = Watcher(tmp_path, **{"0": 30})
    flags = "--devices all --chunk-size 30 --beam 2 -i", source, "-o", tmp_path / "out", "--user-dir", watcher.folder
    printed = nucleus("decode", hesitant, *flags)
    assert (printed.status, "CPU kernels" in printed.text) == (0, False), printed.text
    workers = {(process, gpu) for _, process, gpu in watcher.seen()}
    assert sorted(gpu for _, gpu in workers) == ["3", "5"]
    assert (tmp_path / "out").read_text("utf-8").splitlines() == decode(hesitant, LINES, beam=2, cpu=True)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"devices": "0,2"}, "numbers from 0 to 1"),
        ({"devices": "1,1"}, "different numbers"),
        ({"devices": "all", "cpu": True}, "does not go with --cpu"),
        ({"devices": "all", "jobs": 2}, "does not go with --jobs"),
        ({"jobs": 2, "cpu": True, "buffer_size": 9}, "--chunk-size"),
        ({"chunk_size": 9}, "needs --jobs"),
        ({"partition": "a"}, "needs --slurm"),
        ({"num_shards": 2}, "need each other"),
        ({"num_shards": 2, "shard_id": 2}, "must be below"),
    ],
)
def test_flags_without_a_meaning_are_refused(hesitant, source, tmp_path, two_gpus, settings, cause):
    with pytest.raises(NucleusError, match=cause):
        decode(hesitant, source, tmp_path / "out", **settings)


def test_workers_need_files(hesitant, source):
    assert "name the input with -i" in nucleus("decode", hesitant, "--cpu --jobs 2 -o /dev/null -i", source).refusal()


@pytest.mark.slow
def test_a_sweep_gives_each_gpu_a_worker(hesitant, source, tmp_path, two_gpus):
    """These workers find no GPU, and say so rather than use the CPU."""
    files = "--source", source, "--reference", source, "--out", tmp_path / "sweep"
    printed = nucleus("sweep", hesitant, *files, "--grid beam=2 --devices all")
    assert printed.status == 3
    assert ("cannot use GPU 3" in printed.text, "cannot use GPU 5" in printed.text) == (True, True)
