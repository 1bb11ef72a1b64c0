"""Packed weights are kept for later starts, and a cache that is stale, damaged or unusable changes no result."""

import os
import resource
import shutil
import stat
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from fairseq_nucleus import TextDecoder
from fairseq_nucleus.files import mounts
from fairseq_nucleus.files.scratch import scratch_beside
from fairseq_nucleus.importers.cache import cache_folder
from fairseq_nucleus.runner import packed_cache
from fairseq_nucleus.runner.originals import Originals
from fairseq_nucleus.runner.packed_cache import PackedCache, cached
from tests.support.builds import needs_torch
from tests.support.caps import capped

pytestmark = needs_torch("2.6")
VALUES = 100_000


@pytest.fixture(autouse=True)
def any_size_on_a_local_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(packed_cache, "_LEAST_BYTES", 1)
    monkeypatch.setattr(mounts, "MOUNTS", tmp_path / "mounts")
    mounts.MOUNTS.write_text("/dev/sda / ext4 rw 0 0\n")


def new_checkpoint(name="model"):
    (cache_folder() / name).mkdir(parents=True)
    (cache_folder() / name / "model.pt").write_text("1")
    return cache_folder() / name / "model.pt"


def start(checkpoint, *conditions, kind="exact", cache=None):
    """Packs two tensors that depend on the checkpoint, or fetches them. Returns them, and how many it packed."""
    packed, first = [], int(checkpoint.read_text())

    def pack(step):
        packed.append(step)
        return (first + step * torch.arange(VALUES),)

    with (cache or PackedCache(checkpoint)).supplying(kind, *conditions):
        tensors = [cached(lambda: pack(1))[0], cached(lambda: pack(2))[0]]
    assert torch.equal(torch.stack(tensors), first + torch.tensor([[1], [2]]) * torch.arange(VALUES))
    return SimpleNamespace(tensors=tensors, packed=len(packed))


def files():
    return sorted(path for path in cache_folder().glob("*/packed/**/*") if path.is_file())


def mapped():
    return {Path(part.path) for part in psutil.Process().memory_maps()}


@pytest.fixture
def kept():
    """A checkpoint whose packed weights are in the cache."""
    checkpoint = new_checkpoint()
    assert (start(checkpoint).packed, len(files())) == (2, 0)
    assert (start(checkpoint).packed, len(files())) == (2, 1)
    return checkpoint


def test_the_third_start_packs_nothing_and_only_the_owner_can_read_what_it_maps(kept):
    third, (file,) = start(kept), files()
    assert third.packed == 0
    assert file in mapped()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)] == [0o700, 0o600]


def test_a_small_model_keeps_nothing(monkeypatch):
    monkeypatch.setattr(packed_cache, "_LEAST_BYTES", 2 * VALUES * 8 + 1)
    checkpoint = new_checkpoint()
    assert [start(checkpoint).packed for _ in range(3)] == [2, 2, 2]
    assert list(checkpoint.parent.iterdir()) == [checkpoint]


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


DAMAGES = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "a bit of a shape": lambda data: flipped(data, 200),
    "a bit of a weight": lambda data: flipped(data, len(data) // 3),
    "a page of zeros": lambda data: data[:8192] + bytes(4096) + data[12288:],
    "two pages swapped": lambda data: data[:8192] + data[12288:16384] + data[8192:12288] + data[16384:],
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_rebuilt(kept, damage):
    (file,) = files()
    file.write_bytes(DAMAGES[damage](file.read_bytes()))
    assert [start(kept).packed, start(kept).packed, len(files())] == [2, 0, 1]


def test_other_weights_with_the_same_name_size_and_date_are_noticed(kept):
    before = kept.stat()
    while kept.stat().st_ctime_ns == before.st_ctime_ns:  # The file system's clock may be coarse.
        kept.write_text("7")
        os.utime(kept, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [start(kept).packed, start(kept).packed, len(files())] == [2, 0, 1]


def test_weights_that_are_replaced_while_they_load_go_without_the_cache(kept):
    cache, before = PackedCache(kept), files()
    kept.write_text("77")
    assert (start(kept, cache=cache).packed, files()) == (2, before)


def test_another_processor_or_other_code_rebuilds_it_and_harms_no_process_that_has_it_mapped(kept, monkeypatch):
    running = start(kept)
    assert [start(kept, "wider panels").packed for _ in range(2)] == [2, 0]
    monkeypatch.setattr(packed_cache, "_CODE", "newer")
    assert [start(kept, "wider panels").packed for _ in range(2)] == [2, 0]
    assert len(files()) == 1
    assert torch.equal(running.tensors[0], 1 + torch.arange(VALUES))


def test_each_kind_has_its_own_file(kept):
    assert [start(kept, kind=kind).packed for kind in ("int8", "int8", "exact")] == [2, 0, 0]


def test_only_the_files_that_were_used_last_are_kept(kept, monkeypatch):
    monkeypatch.setattr(packed_cache, "_MOST_FILES", 3)
    for step in range(5):
        checkpoint = new_checkpoint(f"step-{step}")
        for _ in range(2):
            start(checkpoint)
        os.utime(next(checkpoint.parent.glob("packed/*.pt")), (step, step))
        os.utime(files()[0], (0, 0))
        assert start(kept).packed == 0
    assert [file.parts[-3] for file in files()] == ["model", "step-3", "step-4"]
    assert not (cache_folder() / "step-0/packed").exists()


def test_a_process_neither_waits_for_one_that_writes_nor_keeps_what_a_killed_one_left(kept):
    with scratch_beside(kept.with_name("packed") / "int8") as scratch:
        assert [start(kept, kind="int8").packed for _ in range(2)] == [2, 2]
    scratch.mkdir()
    (scratch / "half").write_text("written")
    assert [start(kept, kind="int8").packed for _ in range(2)] == [2, 0]
    assert len(files()) == 2


def test_a_write_that_fails_leaves_nothing(kept):
    def with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (VALUES, VALUES))
        return start(kept, kind="int8").packed

    before = files()
    assert (capped(with_little_room), files()) == (2, before)


def test_a_disk_that_is_nearly_full_is_left_alone(kept, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5 * files()[0].stat().st_size))
    assert [start(kept, kind="int8").packed for _ in range(2)] == [2, 2]


def test_a_folder_that_cannot_be_written_is_done_without():
    checkpoint = new_checkpoint()
    checkpoint.with_name("packed").write_text("a file in its place")
    assert [start(checkpoint).packed for _ in range(2)] == [2, 2]


def translation(folder, **settings):
    decoder = TextDecoder(folder, output_format="jsonl", max_len_b=5, min_len=1, cpu=True, raw=True, **settings)
    return decoder, decoder(["the tide"])


@pytest.mark.parametrize(("family", "int8"), [("t5", False), ("bart", True), ("llama", False)])
def test_a_model_decodes_the_same_from_the_cache_even_once_that_is_deleted(family, int8, request, monkeypatch):
    original = request.getfixturevalue(family).folder
    folder = shutil.copytree(original, cache_folder() / "model")
    unmapped, expected = translation(original, int8=int8)
    (folder / "packed").mkdir()
    assert translation(folder, int8=int8)[1] == expected
    monkeypatch.delattr(PackedCache, "_write")  # Whatever is packed anew would be written.
    decoder, found = translation(folder, int8=int8)
    assert found == expected
    assert files()[0] in mapped()
    assert family == "llama" or folder / "model.pt" in mapped()  # Llama's embeddings are packed, and its norms widened.
    shutil.rmtree(folder / "packed")
    assert decoder(["a storm"]) == unmapped(["a storm"])


def test_a_start_that_packs_does_not_keep_the_checkpoints_matrices_in_memory(tmp_path):
    def resident():
        return sum(part.rss for part in psutil.Process().memory_maps() if part.path == str(tmp_path / "model.pt"))

    torch.save(torch.full((1024, 1024), 2.0), tmp_path / "model.pt")
    layer = torch.nn.Linear(1024, 1024, bias=False)
    layer.weight.data = stored = torch.load(str(tmp_path / "model.pt"), mmap=True)
    assert (stored.min(), resident() >= 4 << 20) == (2, True)
    Originals(layer, is_mapped=True).free(layer, stored.clone)
    assert resident() < 1 << 20
    assert stored.min() == 2


@pytest.mark.parametrize("place", ["a user's folder", "a training run", "NFS"])
def test_nothing_is_mapped_or_kept_where_another_program_could_pull_it_away(t5, tmp_path, place):
    folder = shutil.copytree(t5.folder, tmp_path / "model" if place == "a user's folder" else cache_folder() / "model")
    checkpoint = folder / "model.pt"
    if place == "a training run":
        checkpoint = checkpoint.rename(folder / "checkpoint_best.pt")
    if place == "NFS":
        mounts.MOUNTS.write_text(f"/dev/sda / ext4 rw 0 0\nserver:/home {cache_folder()} nfs4 rw 0 0\n")
    decoder, before = translation(folder)
    checkpoint.write_bytes(b"")
    assert decoder(["the tide"]) == before
    assert not (folder / "packed").exists()


def test_the_innermost_and_latest_mount_counts():
    lines = ("/ ext4", "/home autofs", "/home nfs4", r"/home/a\040b xfs", "/data ext4", "/data lustre")
    mounts.MOUNTS.write_text("".join(f"device {line} rw 0 0\n" for line in lines))
    paths = ("/homes/file", "/home/a b/file", "/home/a/file", "/data/file")
    assert [mounts.is_on_local_disk(Path(path)) for path in paths] == [True, True, False, False]
