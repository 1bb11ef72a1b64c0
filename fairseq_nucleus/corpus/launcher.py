"""Runs workers through submitit, as local processes or a Slurm job array."""

from __future__ import annotations

import os
import pickle
import re
import shlex
import shutil
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ..backports import zip
from ..errors import SettingsError, writing
from ..extras import import_extra
from ..files.scratch import locked
from ..settings.decode import DecodeSettings
from ..settings.jobs import SLURM_JOBS, JobSettings
from ..settings.option import refuse_with, refuse_without
from . import slurm
from .work import Work, Worker, WorkerErrors

_NO_TIME_LIMIT_MINUTES = 10**6
_LONGEST_PAUSE_SECONDS = 30  # between two questions to Slurm
_SECONDS_TO_END = 30
_LATE_RESULT_SECONDS = 15  # as in submitit
_LAUNCH_LOG = "launch.err"


class Launcher:
    """Checks the flags for workers, and knows how many workers there are and which GPU each has."""

    def __init__(self, settings: JobSettings, decoding: DecodeSettings, is_dry: bool = False) -> None:
        self._settings, self._is_quiet, gpus = settings, decoding.running.quiet, settings.cluster.gpus
        on_cpu = decoding.explicit("cpu", "int8")
        self.gpus: list[str] = []  # of this machine, as CUDA_VISIBLE_DEVICES names them
        if settings.devices is not None:
            refuse_with("devices", {**settings.explicit("jobs", "slurm"), **on_cpu})
            self.gpus = _gpus_named(settings.devices)
        if not settings.slurm:
            refuse_without("--slurm", settings.cluster.explicit())
            if not (self.gpus or decoding.running.cpu) and torch.cuda.is_available():
                if (settings.jobs or 1) > 1:
                    raise SettingsError(
                        f"--jobs {settings.jobs} shares a machine's processors: add --cpu, or use --devices for GPUs"
                    )
                self.gpus = _gpus_named("0")
        elif gpus and on_cpu:
            raise SettingsError(f"--gpus {gpus} would lie idle under --cpu or --int8")
        elif not (is_dry or shutil.which("sbatch")):
            raise SettingsError("--slurm needs Slurm's sbatch, which is not on the PATH")
        self.count = len(self.gpus) or settings.jobs or (SLURM_JOBS if settings.slurm else 1)
        self.has_gpus = bool(self.gpus or gpus)

    @contextmanager
    def started(self, work: Work, logs: Path, count: int) -> Iterator[RunningJobs]:
        """Starts a job for each of `count` workers. On leaving, any that still run are ended."""
        submitit, settings = import_extra("submitit", "--slurm, --jobs or --devices"), self._settings
        claims = logs / f"claims-{uuid.uuid4().hex}"
        workers = [Worker(work, claims, number) for number in range(count)]
        with ExitStack() as ending, ExitStack() as tether:
            ending.callback(shutil.rmtree, claims, ignore_errors=True)
            with writing(logs):
                claims.mkdir(parents=True)
                if settings.slurm:
                    submitted = slurm.submit(submitit, workers, settings.cluster, logs)
                else:
                    folder = Path(tether.enter_context(TemporaryDirectory(prefix="nucleus-")))
                    tether.enter_context(locked(folder, logs))
                    submitted = _start_here(submitit, workers, self.gpus, folder, logs)
            running = RunningJobs(submitted, settings.slurm, logs.parent, claims)
            ending.callback(running.end)
            if not self._is_quiet:
                print(
                    f"Submitted {', '.join(job.job_id for job in submitted)}. The logs are in {logs}.", file=sys.stderr
                )
            yield running


class RunningJobs:
    """Jobs that write their logs and their work below `folder`."""

    def __init__(self, jobs: Sequence[Any], on_slurm: bool, folder: Path, claims: Path) -> None:
        self._jobs, self._on_slurm, self._folder, self._claims = jobs, on_slurm, folder, claims
        self._start = self._next_question = time.monotonic()
        self._has_ended = False

    def any_runs(self) -> bool:
        """Slurm is asked less often as the run grows long."""
        if not self._on_slurm:
            return self._are_alive()
        if not self._has_ended and (now := time.monotonic()) >= self._next_question:
            self._next_question = now + min((now - self._start) / 10, _LONGEST_PAUSE_SECONDS)
            if not self._are_alive():
                self._await_results()
                self._has_ended = True
        return not self._has_ended

    def _are_alive(self) -> bool:
        return slurm.are_queued(self._jobs) if self._on_slurm else not all(job.done() for job in self._jobs)

    def _await_results(self) -> None:
        """On NFS, files from other nodes may show only some time after their jobs have left the queue."""
        for _ in range(_LATE_RESULT_SECONDS):
            _refresh(self._jobs[0].paths.folder)
            if all(job.paths.result_pickle.exists() for job in self._jobs):
                break
            time.sleep(1)
        for folder, _, _ in os.walk(self._folder):  # A job writes its work before its result.
            _refresh(Path(folder))

    def results(self) -> list[WorkerErrors]:
        """What the workers that have ended well returned."""
        return [job.result() for job in self._jobs if job.paths.result_pickle.exists() and not _failure(job)]

    def raise_fatal(self) -> None:
        for errors in self.results():
            if errors.fatal is not None:
                raise errors.fatal

    def claimed(self) -> list[int]:
        """The chunks that a worker has, or had when it failed."""
        return sorted(int(claim.name) for claim in self._claims.iterdir())

    def failures(self) -> list[str]:
        """A line for each job that failed. Ask only when all have ended."""
        return [
            f"job {job.job_id} failed: {cause} (see {job.paths.stderr})"
            for job in self._jobs
            if (cause := _failure(job))
        ]

    def end(self) -> None:
        """Local workers end by themselves. This waits a little, so that none writes into a folder that is gone."""
        if self._on_slurm and slurm.are_queued(self._jobs):
            slurm.cancel([job.job_id for job in self._jobs])
        deadline = time.monotonic() + _SECONDS_TO_END
        while self._are_alive() and time.monotonic() < deadline:
            time.sleep(1 if self._on_slurm else 0.05)


def _refresh(folder: Path) -> None:
    """NFS forgets which files a folder lacked once its mode is set, even to the same."""
    with suppress(OSError):
        folder.chmod(folder.stat().st_mode)


def _failure(job: Any) -> str:
    if not job.paths.result_pickle.exists():
        # A worker that cannot start, as when its node lacks a module, leaves only a traceback.
        log = job.paths.stderr.read_text("utf-8", "replace") if job.paths.stderr.exists() else ""
        last_line = log.strip().rpartition("\n")[2]
        return last_line if re.match(r"\w+Error: ", last_line) else "it was killed"
    try:
        failure = str(job.exception() or "")
    except (EOFError, pickle.UnpicklingError):
        return "it could not write its result"
    return ([line for line in failure.splitlines() if "Error: " in line] or [failure])[-1]


def _gpus_named(asked: str) -> list[str]:
    """`asked` counts among the GPUs that this process can see."""
    count, listed = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    numbers = [str(number) for number in range(count)]
    names = dict(zip(numbers, listed.split(",") if listed else numbers, strict=False))
    chosen = numbers if asked == "all" else [number.strip() for number in asked.split(",")]
    if not count:
        raise SettingsError(f"--devices {asked} needs GPUs, and torch sees none: on a CPU, use --jobs")
    if not set(chosen) <= names.keys() or len(set(chosen)) < len(chosen):
        raise SettingsError(f"--devices must be all, or different numbers from 0 to {count - 1}, got {asked!r}")
    return [names[number].strip() for number in chosen]


def _start_here(submitit: Any, workers: Sequence[Worker], gpus: list[str], tether: Path, logs: Path) -> list[Any]:
    threads, started = max(1, torch.get_num_threads() // len(workers)), []
    # submitit runs a controller beside each worker, which would print a traceback to the terminal at Ctrl-C.
    to_log = f"exec 2>>{shlex.quote(str(logs / _LAUNCH_LOG))}"
    for worker, gpu in zip(workers, gpus or [""] * len(workers), strict=False):
        executor = submitit.LocalExecutor(logs)
        setup = f"export OMP_NUM_THREADS={threads} MKL_NUM_THREADS={threads} CUDA_VISIBLE_DEVICES={shlex.quote(gpu)}"
        executor.update_parameters(timeout_min=_NO_TIME_LIMIT_MINUTES, setup=[to_log, setup])
        started.append(executor.submit(replace(worker, tether=tether, needs_gpu=bool(gpu))))
    return started
