"""Whatever the machine lacks, a run gets the kernels or a reason."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairseq_nucleus.native import build


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A stand-in that compiles at once."""
    (tmp_path / "kernels.cpp").write_text('extern "C" int answer() { return 42; }\n')
    monkeypatch.setattr(build, "SOURCE", tmp_path / "kernels.cpp")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path


def test_jobs_that_start_at_once_leave_one_build_which_needs_no_compiler(source, monkeypatch):
    with ThreadPoolExecutor(4) as jobs:
        assert list(jobs.map(lambda _: build.load().answer(), range(4))) == [42] * 4
    assert len(list((source / "__pycache__").iterdir())) == 1
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert build.load().answer() == 42


def test_another_processor_or_a_damaged_file_gets_a_new_build(source, monkeypatch):
    monkeypatch.setattr(build, "CPU_INFO", source / "cpuinfo")
    (source / "__pycache__").mkdir()
    for features in ("avx2", "avx2 avx512f"):
        (source / "cpuinfo").write_text(f"flags\t: {features}\n")
        (source / f"__pycache__/kernels-{build._build_digest()}.so").write_text("not a library")
        assert build.load().answer() == 42
    assert len(list((source / "__pycache__").iterdir())) == 2


def test_folders_that_cannot_be_written_are_passed_over(source):
    (source / "__pycache__").touch()  # Unlike a permission, a file in the way stops root too.
    assert build.load().answer() == 42
    assert len(list(source.glob("cache/fairseq_nucleus/kernels/*.so"))) == 1
    shutil.rmtree(source / "cache")
    (source / "cache").touch()
    (source / "kernels.cpp").write_text('extern "C" int answer() { return 43; }\n')
    assert build.load().answer() == 43


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [
        ("no-such-compiler", "there is no C.. compiler 'no-such-compiler': install g"),
        ("c++ -no-such-flag", "failed: .*-no-such-flag"),
        ("sh -c 'exec sleep 9'", "took more than"),
    ],
)
def test_the_reason_names_the_cause(source, monkeypatch, compiler, reason):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setattr(build, "_MOST_SECONDS", 0.5 if "sleep" in compiler else 60)
    with pytest.raises(build.Unavailable, match=reason):
        build.load()
