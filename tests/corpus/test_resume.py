import json
import random
import resource
import shutil
import signal
import time

import pytest
import torch

from fairseq_nucleus import NucleusError, decode
from fairseq_nucleus.corpus.store import ChunkStore, intact_lines
from fairseq_nucleus.files.scratch import SUFFIX, scratch_beside
from fairseq_nucleus.text.pipeline import Pipeline
from tests.release.record import stopping_after_one_batch
from tests.release.test_promises import assert_kept
from tests.support import tiny
from tests.support.commands import start_nucleus

_draw = random.Random(0)
LINES = [" ".join(_draw.choices(list(tiny.NUMBERS), k=_draw.randint(1, 6))) if i % 7 != 3 else "" for i in range(30)]
SETTINGS = {"buffer_size": 10, "batch_size": 3, "sampling": True, "output_format": "jsonl", "quiet": True}
BATCHES = f"out{SUFFIX}/chunks/batches-500/0"
FLAGS = "--buffer-size 10 --batch-size 3 --sampling --output-format jsonl"


@pytest.fixture(scope="module")
def expected(download, tmp_path_factory):
    path = tmp_path_factory.mktemp("expected") / "out"
    decode(download, LINES, path, **SETTINGS)
    return path.read_bytes()


@pytest.fixture
def decoded(monkeypatch):
    """The ids that reach the model."""
    ids, decode_batch = [], Pipeline.batches
    monkeypatch.setattr(Pipeline, "batches", lambda *args: ids.extend(s.id for s in args[1]) or decode_batch(*args))
    return ids


@pytest.fixture
def interrupted(download, tmp_path, monkeypatch):
    """A run that was stopped within its second window, and the file of its batches."""
    add, batches = ChunkStore.add, iter(range(99))

    def add_then_stop(*args):
        add(*args)
        if next(batches) == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ChunkStore, "add", add_then_stop)
        with pytest.raises(KeyboardInterrupt):
            decode(download, LINES, tmp_path / "out", search_trace=tmp_path / "trace", **SETTINGS)
    assert [path.name for path in tmp_path.iterdir()] == [f"out{SUFFIX}"]
    return tmp_path / BATCHES


def assert_as(path, expected):
    """A score's last digits depend on which sentences shared the pool."""
    found, before = ([json.loads(line) for line in data.splitlines()] for data in (path.read_bytes(), expected))
    assert_kept(found, before)


def kept_ids(path):
    return [line for batch in intact_lines(path) for line, *_ in batch]


@pytest.mark.parametrize(
    "damage", [lambda data: data, lambda data: data[:-1], lambda data: data[:-99] + bytes(98) + b"\n"]
)
def test_only_the_rest_is_decoded(download, expected, interrupted, decoded, tmp_path, damage):
    interrupted.write_bytes(damage(interrupted.read_bytes()))
    kept = kept_ids(interrupted)
    assert max(kept) >= 9
    decode(download, iter(LINES), tmp_path / "out", search_trace=tmp_path / "trace", **SETTINGS)
    assert_as(tmp_path / "out", expected)
    assert sorted(kept + decoded) == [i for i, line in enumerate(LINES) if line]
    assert len((tmp_path / "trace").read_text().splitlines()) == len(kept + decoded)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "trace"]


def test_what_is_saved_after_a_line_that_was_cut_short_is_kept(download, interrupted, tmp_path):
    interrupted.write_bytes(interrupted.read_bytes()[:-9])
    before = kept_ids(interrupted)
    with stopping_after_one_batch(), pytest.raises(KeyboardInterrupt):
        decode(download, LINES, tmp_path / "out", **SETTINGS)
    assert len(set(kept_ids(interrupted)) - set(before)) == 3


def test_a_window_spans_chunks_and_a_flag_that_changes_no_saved_token_may_be_added(download, decoded, tmp_path):
    lines = ["one", "", "", "two"] * 260 + ["one " * 2000]
    with pytest.raises(NucleusError, match="add --truncate"):
        decode(download, iter(lines), tmp_path / "out", buffer_size=520, beam=1)
    assert sorted(path.name for path in (tmp_path / BATCHES).parent.iterdir()) == ["0", "1", "2"]
    decoded.clear()
    decode(download, lines, tmp_path / "out", buffer_size=77, beam=1, truncate=True, max_source_tokens=9)
    assert (decoded, (tmp_path / "out").read_text().splitlines()[:-1]) == ([1040], ["un", "", "", "deux"] * 260)


@pytest.mark.parametrize(
    "change", [{"batch_size": 1}, {"batch_size": 3000}, {"buffer_size": 4}, {"lenpen": 1, "temperature": 1.0}], ids=str
)
def test_what_changes_no_result_resumes(download, expected, interrupted, decoded, tmp_path, change):
    kept = kept_ids(interrupted)
    decode(shutil.copytree(download, tmp_path / "moved"), LINES, tmp_path / "out", **{**SETTINGS, **change})
    assert sorted(kept + decoded) == [i for i, line in enumerate(LINES) if line]
    assert_as(tmp_path / "out", expected)


def test_a_resumed_run_ends_with_the_counts_and_warnings_of_a_whole_one(hesitant, tmp_path, monkeypatch, caplog):
    settings = {"search": "p-exact", "search_p": 0.99, "beam": 2, "unnormalized": True, "max_len_b": 4, "batch_size": 3}

    def closing_log(output):
        caplog.clear()
        with caplog.at_level("INFO", "fairseq_nucleus"):
            decode(hesitant, LINES, tmp_path / output, **settings)
        while_decoding = "resuming", "the widest", "this model's attention"
        return [line for line in caplog.messages if not line.startswith(while_decoding)]

    whole, add, batches = closing_log("whole"), ChunkStore.add, iter(range(6, -1, -1))
    with monkeypatch.context() as patch:
        patch.setattr(ChunkStore, "add", lambda *args: 1 / next(batches) and add(*args))
        with pytest.raises(ZeroDivisionError):
            closing_log("resumed")
    assert closing_log("resumed") == whole
    assert "resuming after 18 lines" in caplog.messages
    assert "of 26" in next(line for line in whole if "exact" in line and "search:" not in line)
    assert any("ended by the length limit" in line for line in whole)


@pytest.mark.parametrize(
    ("lines", "settings", "message"),
    [
        (["nine one", *LINES[1:]], {}, r"another input \(line 1 differs\)"),
        (["", *LINES[1:]], {}, r"another input \(line 1 differs\)"),
        (LINES[:10], {}, "a longer input"),
        (LINES, {"seed": 2}, "--seed 1, not 2"),
        (LINES, {"search": "penalty"}, "--search beam, not penalty"),
        (LINES, {"source_prefix": "one "}, "--source-prefix unset, not one"),
        (LINES, {"int8": True, "cpu": True}, "--int8 unset, not set"),
    ],
)
def test_a_change_is_noticed_and_nothing_is_lost(download, interrupted, decoded, tmp_path, lines, settings, message):
    before = interrupted.read_bytes()
    with pytest.raises(NucleusError, match=f"the unfinished run for .* had {message}.*--restart"):
        decode(download, lines, tmp_path / "out", **SETTINGS, **settings)
    assert (interrupted.read_bytes(), decoded) == (before, [])
    decode(download, lines, tmp_path / "out", **SETTINGS, **settings, restart=True)
    assert len(decoded) == sum(map(bool, lines))


def test_changed_weights_and_a_later_format_are_noticed(download, interrupted, tmp_path):
    folder = shutil.copytree(download, tmp_path / "model")
    state = torch.load(folder / "model.pt")
    state["model"]["decoder.layers.0.fc1.bias"][0] += 1
    torch.save(state, folder / "model.pt")
    with pytest.raises(NucleusError, match="had another model"):
        decode(folder, LINES, tmp_path / "out", **SETTINGS)
    (interrupted.parent.parent / "run.json").write_text('{"format": 3}')
    with pytest.raises(NucleusError, match="has format 3, and this version reads 2"):
        decode(download, LINES, tmp_path / "out", **SETTINGS)
    assert interrupted.exists()


def test_two_runs_do_not_share_an_output(download, tmp_path):
    with scratch_beside(tmp_path / "out"), pytest.raises(NucleusError, match="another run is writing"):
        decode(download, LINES, tmp_path / "out")


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_real_process_is_stopped_and_resumes(download, expected, decoded, tmp_path, stop, status):
    resume = tmp_path / BATCHES

    def listen():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it

    with start_nucleus("decode", download, FLAGS, "-o", tmp_path / "out", preexec_fn=listen) as process:
        process.stdin.write("".join(line + "\n" for line in LINES[:25]).encode())  # it then waits for more
        process.stdin.flush()
        while len(kept_ids(resume)) < sum(map(bool, LINES[:20])) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(stop)
        assert process.wait() == status
        assert b"Traceback" not in process.stderr.read()
    assert not (tmp_path / "out").exists()
    decode(download, LINES, tmp_path / "out", **SETTINGS)
    assert_as(tmp_path / "out", expected)
    assert min(decoded) >= 20


def test_a_full_disk(download, expected, decoded, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(expected) // 2,) * 2)

    process = start_nucleus("decode", download, FLAGS, "-o", tmp_path / "out", preexec_fn=limit)
    log = process.communicate("\n".join(LINES).encode())[1].decode()
    assert "Traceback" not in log
    assert "File too large; the same command will resume after" in log.splitlines()[-1]
    assert not (tmp_path / "out").exists()
    decode(download, LINES, tmp_path / "out", **SETTINGS)
    assert_as(tmp_path / "out", expected)
    assert 0 < len(decoded) < sum(map(bool, LINES))
