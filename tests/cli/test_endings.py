"""Each failure ends in one line with its cause, no flag is dropped in silence, and printed commands can be pasted."""

import json
import resource
import shlex
import shutil
import signal
import sys

import pytest

from fairseq_nucleus.models.folders.loading import RESTRICTS
from fairseq_nucleus.version import USER_DIR
from tests.support.commands import ROOT, call, generate, nucleus, python, start_nucleus


@pytest.fixture
def text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").write_text("one\n")
    (tmp_path / "b").write_text("two\n")


@pytest.mark.usefixtures("text")
def test_a_repeated_flag_names_what_it_drops(download, trained):
    assert "-i is given more than once: b is used, and a is not" in nucleus("decode", download, "-i a -i b -o c").text
    assert "--source is given more" in nucleus("prepare", download, "--source a --source=b --dest d").text
    assert "more than once" not in nucleus("decode", download, "-i a -i a -o c").text
    printed = generate(*trained, "--search beam --search-trace t1 --search-trace t2").text
    assert printed.count("--search-trace is given more than once: t2 is used, and t1 is not") == 1


@pytest.mark.usefixtures("text")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_standard_output(tmp_path, monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    with open("/dev/full", "w") as full:
        process = start_nucleus("score -i", tmp_path / "a", "--reference", tmp_path / "b", stdout=full)
        log = process.communicate()[1].decode()
    assert (process.returncode, log) == (1, "error: cannot write standard output: No space left on device\n")


def test_ctrl_c_during_an_import(download):
    """-X importtime tells when torch is halfway in."""
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPROFILEIMPORTTIME", "1")
        process = start_nucleus("decode", download, **options)
    next(line for line in process.stderr if b" torch._" in line)
    process.send_signal(signal.SIGINT)
    rest = [line for line in process.stderr.read().decode().splitlines() if not line.startswith("import time")]
    assert (process.wait(), rest) == (130, ["interrupted"])


@pytest.mark.usefixtures("text")
@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("could not create a primitive")])
def test_no_memory_while_loading(download, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("torch.load" if RESTRICTS else "fairseq_nucleus.models.folders.old_torch.load_restricted", fail)
    assert nucleus("decode", download, "-i a -o c").refusal().startswith("error: out of memory: raise the limit")


def test_sizes_past_their_limits_are_refused_at_once_in_little_memory(download):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2)

    process = start_nucleus("decode", download, "--beam 99999999999999999999", preexec_fn=limit)
    log = process.communicate(b"one\n", timeout=300)[1].decode()
    assert log == "error: --beam is beyond its limit of 1,000,000, got 99999999999999999999\n"


@pytest.mark.usefixtures("text")
@pytest.mark.parametrize("name", ["--max-len-b", "--batch-size", "--search-max-rows", "--no-repeat-ngram-size"])
def test_any_other_number_works_or_is_refused(download, tmp_path, name):
    assert "beyond its limit" in nucleus("decode", download, f"-i a -o c {name} {10**20}").refusal()
    assert nucleus("decode", download, f"-i a -o c {name} {10**18}").status == 0
    assert (tmp_path / "c").read_text() == "un\n"


@pytest.mark.usefixtures("text")
def test_a_damaged_list_of_files(download, tmp_path):
    assert nucleus("prepare", download, "--source a --dest d").status == 0
    manifest = tmp_path / "d/nucleus.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "files": None}))
    assert f'{manifest} is damaged: its "files"' in nucleus("prepare", download, "--source a --dest d").refusal()


@pytest.mark.usefixtures("text")
def test_printed_commands_work_or_say_why_not(t5, download, tmp_path):
    printed = nucleus("import", t5.origin, "./-dash").text.replace("input.txt", "a").splitlines()
    commands = [line.strip().split(" ", 1) for line in printed if line.startswith("  fairseq-")]
    assert len(commands) == 3
    for program, arguments in commands:
        arguments += " --max-len-b 3" * (not arguments.startswith("prepare"))
        is_ours = program == "fairseq-nucleus"
        result = nucleus(arguments) if is_ours else call("fairseq_cli.generate", "cli_main", arguments)
        assert result.status == 0, result.text
    shutil.copytree(download, tmp_path / "run-12:30")
    assert nucleus("decode run-12:30 -i a -o c").status == 0
    assert "split run-12:30/model.pt at its ':'" in nucleus("prepare run-12:30 --source a --dest d").text
    assert (
        "at its ':'" in nucleus("sweep run-12:30 --source a --reference b --out s --engine fairseq-generate").refusal()
    )


@pytest.mark.skipif("_fairseq_nucleus_startup" not in sys.modules, reason="this takes the installed start-up hook")
def test_our_user_dir_before_another(trained, tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/__init__.py").write_text("print('theirs is loaded')")
    flags = "--search p-exact --num-workers 0"
    result = python(
        "-m fairseq_cli.generate", *trained, flags, "--user-dir", USER_DIR, "--user-dir", tmp_path / "theirs"
    )
    assert "theirs is loaded" in result.text
    assert result.texts() == generate(*trained, flags).texts()


@pytest.mark.parametrize(
    ("pretence", "found"),
    [("sys.version = '3.7.9'", "Python 3.7.9"), ("import fairseq; fairseq.__version__ = '0.10.2'", "fairseq 0.10.2")],
)
def test_a_build_that_is_too_old(pretence, found):
    result = python("-c", shlex.quote(f"import sys; {pretence}; import fairseq_nucleus"), "--user-dir x", cwd=ROOT)
    assert result.refusal().endswith(f"needs at least Python 3.8, torch 1.13, fairseq 0.12, but this is {found}")


@pytest.mark.usefixtures("text")
def test_tokenizers_with_another_interface(gpt2, monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")
    refusal = nucleus("decode", gpt2.folder, "-i a").refusal()
    assert refusal.endswith("with tokenizers 1.0.1: pip install 'tokenizers<1'")


@pytest.mark.usefixtures("text")
def test_a_quiet_run_shows_no_notice_of_another_library(download, tmp_path):
    process = start_nucleus("decode", download, "--quiet -i", tmp_path / "a", "-o", tmp_path / "c")
    assert "Warning" not in process.communicate()[1].decode()
    assert process.returncode == 0
