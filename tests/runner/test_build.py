"""Whatever the machine lacks, a run gets the kernels or a reason."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairseq_nucleus.runner.native import build
from tests.support.commands import ROOT


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A stand-in that compiles at once."""
    (tmp_path / "kernels.cpp").write_text('extern "C" int answer() { return 42; }\n')
    monkeypatch.setattr(build, "SOURCE", tmp_path / "kernels.cpp")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path


def builds(source):
    """Each file with its inode, which a replacement would change."""
    return {path: path.stat().st_ino for path in (source / "__pycache__").iterdir()}


def test_jobs_that_start_at_once_leave_a_build_which_needs_no_compiler(source, monkeypatch):
    with ThreadPoolExecutor(4) as jobs:
        assert list(jobs.map(lambda _: build.load().answer(), range(4))) == [42] * 4
    before = builds(source)
    assert build.load().answer() == 42
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert build.load().answer() == 42
    assert builds(source) == before


def test_a_slower_job_never_replaces_the_library_of_a_faster_one(source, monkeypatch):
    build.load()
    before = builds(source)
    monkeypatch.setattr(build, "_kept", lambda key: None)  # A network file system may show a new file late.
    assert build.load().answer() == 42
    assert before.items() < builds(source).items()


def test_another_processor_or_compiler_gets_its_own_build(source, monkeypatch):
    monkeypatch.setattr(build, "CPU_INFO", source / "cpuinfo")
    for features in ("avx2", "avx2 avx512f"):
        (source / "cpuinfo").write_text(f"flags\t: {features}\n")
        assert build.load().answer() == 42
    assert len(builds(source)) == 2
    (source / "kernels.cpp").write_text('extern "C" int answer() { return RELEASE; }\n')
    monkeypatch.setenv("CXX", f"sh {source}/compiler")
    for release in (8, 9):
        (source / "compiler").write_text(f'echo {release}; exec c++ -DRELEASE={release} "$@"')
        assert build.load().answer() == release


@pytest.mark.parametrize("share", [0, 0.3, 0.99])
def test_a_library_that_is_cut_short_is_built_again_once(source, share):
    """In new processes, since mapping that file would kill this one."""
    program = "from fairseq_nucleus.runner.native import build; import pathlib, sys; "
    program += "build.SOURCE = pathlib.Path(sys.argv[1]); print(build.load().answer())"

    def answer():
        return subprocess.check_output([sys.executable, "-c", program, build.SOURCE], cwd=ROOT, text=True)

    answer()
    (library,) = builds(source)
    os.truncate(library, int(share * library.stat().st_size))
    assert [answer(), answer()] == ["42\n"] * 2
    assert len(builds(source)) == 2


def test_folders_that_cannot_be_written_are_passed_over(source):
    (source / "__pycache__").touch()  # Unlike a permission, a file in the way stops root too.
    assert build.load().answer() == 42
    assert len(list(source.glob("cache/fairseq_nucleus/kernels/*.so"))) == 1
    shutil.rmtree(source / "cache")
    (source / "cache").touch()
    (source / "kernels.cpp").write_text('extern "C" int answer() { return 43; }\n')
    assert build.load().answer() == 43


def test_a_user_without_a_home_folder_gets_the_kernels_and_no_stray_folder(source, without_home, monkeypatch):
    (source / "__pycache__").touch()
    monkeypatch.chdir(source)
    assert build.load().answer() == 42
    assert sorted(os.listdir()) == ["__pycache__", "kernels.cpp"]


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
