"""A large file's digest is computed once, and again whenever the file may have changed."""

import hashlib
import os

import pytest

from fairseq_nucleus.files import cache, mounts
from fairseq_nucleus.files.digests import digest_files


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_LEAST_BYTES", 4)
    monkeypatch.setattr(cache, "_LEAST_AGE_NS", 0)
    monkeypatch.setattr(mounts, "MOUNTS", tmp_path / "mounts")
    mounts.MOUNTS.write_text("/dev/sda / ext4 rw 0 0\n")
    (tmp_path / "model.pt").write_text("weights")
    return tmp_path / "model.pt"


def reads(file, times=2):
    """How often the file is read in that many calls, each of which must give the right digest."""
    calls = []
    for _ in range(times):
        found = cache.remembered(lambda files: calls.append(files) or digest_files(files), [file])
        assert found == hashlib.sha256(file.read_bytes()).hexdigest()
    return len(calls)


def test_other_content_with_the_same_size_and_date_is_read_again(file):
    assert reads(file) == 1
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # The file system's clock may be coarse.
        file.write_text("WEIGHTS")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reads(file) == 1


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: b"0" + data, lambda data: b"\xff" + data[1:]])
def test_a_damaged_entry_is_replaced(file, damage):
    reads(file)
    (entry,) = (cache.user_cache() / "digests").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert reads(file) == 1


@pytest.mark.parametrize("obstacle", ["small", "just written", "NFS", "no cache"])
def test_it_is_read_each_time(file, obstacle, monkeypatch):
    if obstacle == "small":
        file.write_text("w")
    elif obstacle == "just written":
        monkeypatch.setattr(cache, "_LEAST_AGE_NS", 10**12)
    elif obstacle == "NFS":
        mounts.MOUNTS.write_text("server:/ / nfs rw 0 0\n")
    else:
        monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert reads(file) == 2
