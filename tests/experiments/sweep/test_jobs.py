import os
import pickle
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from fairseq_nucleus.corpus.launcher import Launcher
from fairseq_nucleus.settings.decode import DecodeSettings
from fairseq_nucleus.settings.jobs import JobSettings
from tests.support import tiny
from tests.support.commands import ROOT, nucleus, python, run, start_nucleus
from tests.support.corpus import Watcher
from tests.support.sweeps import outputs, traces

GRID = "--grid search=dynamic-beam search-p=0.9 --shard-size 4"
OWN_GRID = "--grid search=mine search-percent=90 --shard-size 4"
NAMES = {"beam beam=5": "beam beam=5", "mine percent=90 beam=5": "dynamic-beam p=0.9 beam=5"}
# A user's own extension, with a search that is dynamic beam. It notes each shard,
# and has one job preempted after its first.
USER_DIR = """
import os, pathlib, signal, time
from fairseq_nucleus import DynamicBeamSearch, register_search
from fairseq_nucleus.text.pipeline import Pipeline

@register_search("mine")
class Mine(DynamicBeamSearch):
    def __init__(self, tgt_dict, percent: int = 1):
        super().__init__(tgt_dict, percent / 100)

here, stock, calls = pathlib.Path(__file__).parent, Pipeline.batches, []

def batches(pipeline, batch):
    first = min(source.id for source in batch)
    if calls and first == 8 and not (here / "preempted").exists():
        (here / "preempted").touch()
        os.kill(os.getpid(), signal.SIGUSR2)
    calls.append(1)
    with open(here / "decoded", "a") as file:
        print(os.getpid(), pipeline.params.search.name, first, file=file)
    while len({line.split()[0] for line in (here / "decoded").read_text().splitlines()}) < 2:
        time.sleep(0.1)  # until the other job has claimed a shard too
    return stock(pipeline, batch)

Pipeline.batches = batches
"""


def check_jobs(sweep, download, toy, tmp_path, flags):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text(USER_DIR)
    files = "--source", toy.text / "test.en", "--reference", toy.text / "test.fr", "--out", tmp_path / "jobs"
    command = (
        "-m fairseq_nucleus sweep",
        download,
        *files,
        OWN_GRID,
        "--jobs 2 --cpu --user-dir",
        tmp_path / "mine",
        flags,
    )
    result = python(*command, cwd=ROOT, timeout=400)
    assert (list(result.table()), list(sweep(GRID).table())) == (list(NAMES), list(NAMES.values()))
    for own, name in NAMES.items():
        assert outputs(tmp_path / "jobs")[own] == outputs(tmp_path / "out")[name]
        cells = traces(tmp_path / "jobs", own), traces(tmp_path / "out", name)
        widths = [[(trace["id"], trace["widths"]) for trace in cell] for cell in cells]
        assert widths[0] == widths[1]
    assert nucleus("report", tmp_path / "jobs").status == 0  # which has not imported that search
    assert "search:mine\\|p:0.9\\|percent:90" in (tmp_path / "jobs/report/report.md").read_text()
    decoded = [line.split() for line in (tmp_path / "mine/decoded").read_text().splitlines()]
    starts = [str(line) for line in range(0, tiny.TEST_LINES, 4)]
    assert sorted(line[1:] for line in decoded) == sorted([s, at] for s in ("beam", "mine") for at in starts)
    assert len({line[0] for line in decoded}) == 3  # two jobs, one of them started twice
    return result


@pytest.mark.slow
def test_jobs_merge_to_the_same_results_and_a_requeued_one_resumes(sweep, download, toy, tmp_path):
    check_jobs(sweep, download, toy, tmp_path, "")


@pytest.mark.slurm
def test_the_same_as_a_slurm_job_array(sweep, download, toy, tmp_path, monkeypatch):
    partition = os.environ["NUCLEUS_TEST_PARTITION"]
    flags = f"--slurm --partition {partition} --account research --minutes 30 --cpus 1 --mem-gb 1"
    for name, value in {"SBATCH_PARTITION": "nowhere", "SBATCH_TIMELIMIT": "5", "SQUEUE_PARTITION": "nowhere"}.items():
        monkeypatch.setenv(name, value)
    array = check_jobs(sweep, download, toy, tmp_path, flags).text.split("Submitted ")[1].split("_")[0]
    shown = subprocess.check_output(["scontrol", "show", "job", array], text=True).split()
    assert {"ArrayTaskId=0", "ArrayTaskId=1", "Restarts=1", "Account=research", "TimeLimit=00:30:00"} <= set(shown)


@pytest.mark.slurm
def test_what_slurm_refuses_or_kills_is_reported(sweep, download, toy, tmp_path):
    assert "invalid partition specified: nowhere" in sweep(GRID, "--slurm --partition nowhere").refusal()
    (tmp_path / "fatal").mkdir()
    (tmp_path / "fatal/__init__.py").write_text("import os\nif 'SLURM_JOB_ID' in os.environ: os.kill(os.getpid(), 9)")
    flags = f"--slurm --jobs 1 --partition {os.environ['NUCLEUS_TEST_PARTITION']} --user-dir"
    result = sweep(GRID, flags, tmp_path / "fatal")
    assert result.status == 3
    assert "failed: it was killed" in result.text


def noting(folder, action):
    """Flags for a sweep of one job, which runs `action` when it starts."""
    folder.mkdir()
    (folder / "__init__.py").write_text(
        f"import os, pathlib, time\nnote = pathlib.Path({str(folder / 'note')!r})\n"
        f"if 'SUBMITIT_EXECUTOR' in os.environ: {action}\n"
    )
    return f"--slurm --jobs 1 --partition {os.environ['NUCLEUS_TEST_PARTITION']} --user-dir {folder}"


@pytest.mark.slurm
def test_a_job_has_the_processors_that_were_asked_for(sweep, tmp_path):
    flags = noting(tmp_path / "counting", "note.write_text(str(len(os.sched_getaffinity(0))))")
    assert sweep(GRID, flags, "--cpus 2").status == 0
    assert (tmp_path / "counting/note").read_text() == "2"


@pytest.mark.slurm
def test_a_sweep_submits_from_inside_an_allocation(download, toy, tmp_path):
    files = "--source", toy.text / "test.en", "--reference", toy.text / "test.fr", "--out", tmp_path / "out"
    partition = f"--partition {os.environ['NUCLEUS_TEST_PARTITION']}"
    inner = f"--slurm --jobs 1 --cpus 1 --mem-gb 1 {partition}"
    outer = f"srun --cpus-per-task 1 --mem-per-cpu 1500 {partition}"
    result = run(outer, Path(sys.executable), "-m fairseq_nucleus sweep", download, *files, GRID, inner, cwd=ROOT)
    assert len(result.table()) == 2


@pytest.mark.slurm
def test_a_rerun_ends_the_jobs_of_a_killed_sweep(sweep, download, toy, tmp_path):
    flags = noting(tmp_path / "stuck", "note.exists() or note.touch() or time.sleep(600)")
    files = "--source", toy.text / "test.en", "--reference", toy.text / "test.fr", "--out", tmp_path / "out"
    with start_nucleus("sweep", download, *files, GRID, flags) as process:
        while not (tmp_path / "stuck/note").exists() and process.poll() is None:
            time.sleep(0.2)
        process.kill()
    result = sweep(GRID, flags)
    assert ("ending the jobs of an earlier run" in result.text, len(result.table())) == (True, 2)
    assert not subprocess.check_output(["squeue", "--noheader"])


def test_the_users_slurm_settings_reach_sbatch(sweep, tmp_path, monkeypatch):
    """This sbatch keeps the script and refuses it."""
    tools = tmp_path / "tools"
    tools.mkdir()
    monkeypatch.setenv("PATH", str(tools))
    assert "sbatch, which is not on the PATH" in sweep(GRID, "--slurm").refusal()
    for name in ("sbatch", "srun"):
        (tools / name).write_text(f'#!/bin/sh\n/bin/cp "$1" {tmp_path}/script\necho "over quota" >&2\nexit 1\n')
        (tools / name).chmod(0o755)
    flags = "--slurm --jobs 3 --partition long --account lab --gpus 1 --cpus 4 --mem-gb 20 --minutes 90"
    assert "Slurm refused the jobs: over quota" in sweep(GRID, flags).refusal()
    wanted = "array=0-2%3 partition=long account=lab gpus-per-node=1 cpus-per-task=4 mem=20G time=90"
    assert {f"#SBATCH --{line}" for line in wanted.split()} <= set((tmp_path / "script").read_text().splitlines())
    assert re.search(r"(?m)^srun .*--cpus-per-task 4", (tmp_path / "script").read_text())


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Starts a job on a Slurm whose queue is always empty. Each of its tools saves the variables that it got."""
    for name, printed in {"sbatch": "Submitted batch job 7", "srun": "", "squeue": "CLUSTER: far"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n/usr/bin/env >{tmp_path}/{name}.env\necho {printed}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    def started(**flags):
        launcher = Launcher(JobSettings.read({"slurm": True, **flags}), DecodeSettings.read({"quiet": True}))
        return launcher.started(os.getpid, tmp_path / "work/logs", 1)

    return started


@pytest.mark.parametrize(
    ("flags", "defaults"),
    [
        ({}, "PARTITION ACCOUNT TIMELIMIT MEM_PER_CPU GRES CPUS_PER_GPU"),
        ({"partition": "long", "minutes": 240, "gpus": 0}, "ACCOUNT MEM_PER_CPU CPUS_PER_GPU"),
        ({"account": "lab", "mem_gb": 2, "cpus": 2}, "PARTITION TIMELIMIT GRES"),
    ],
)
def test_slurms_variables_are_only_defaults(submit, tmp_path, monkeypatch, flags, defaults):
    names = "PARTITION ACCOUNT TIMELIMIT MEM_PER_CPU GRES CPUS_PER_GPU JOB_NAME ARRAY_INX WAIT QOS CLUSTERS"
    for name in (*(f"SBATCH_{name}" for name in names.split()), "SQUEUE_PARTITION"):
        monkeypatch.setenv(name, "far")
    with submit(**flags):
        assert os.environ["SBATCH_PARTITION"] == "far"
    sbatch, squeue = ((tmp_path / f"{name}.env").read_text() for name in ("sbatch", "squeue"))
    assert set(re.findall(r"(?m)^SBATCH_(\w+)", sbatch)) == {*defaults.split(), "QOS", "CLUSTERS"}
    assert ("SQUEUE_PARTITION" in squeue, "SLURM_CLUSTERS=far" in squeue) == (False, True)


@pytest.mark.parametrize(("lag", "results"), [(10, ["done"]), (100, [])])
def test_a_result_that_comes_late_is_awaited_for_a_while(submit, tmp_path, monkeypatch, lag, results):
    """As on NFS, a file shows only when its folder is refreshed, here after `lag` seconds."""
    logs, pauses, refreshed = tmp_path / "work/logs", [], []

    def refresh(folder, _):
        refreshed.append(folder)
        if folder == logs and sum(pauses) >= lag:
            (logs / "7_0_result.pkl").write_bytes(pickle.dumps(("success", "done")))

    with submit() as running:
        monkeypatch.setattr(
            "fairseq_nucleus.corpus.launcher.time", SimpleNamespace(sleep=pauses.append, monotonic=time.monotonic)
        )
        monkeypatch.setattr(Path, "chmod", refresh)
        assert not running.any_runs()
        assert (sum(pauses), logs.parent in refreshed) == (min(lag, 15), True)
        assert (running.results(), len(running.failures())) == (results, 1 - len(results))


def test_ctrl_c_to_the_whole_group_ends_the_workers_with_one_line(download, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "in").write_text("one\n")
    watcher = Watcher(tmp_path, pause=600)
    flags = "--jobs 1 --cpu --quiet -i", tmp_path / "in", "-o", tmp_path / "out", "--user-dir", watcher.folder
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with start_nucleus("decode", download, *flags, **options) as process:
        while not watcher.seen() and process.poll() is None:
            time.sleep(0.1)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate(timeout=300)[1].decode(), process.returncode) == ("interrupted\n", 130)
