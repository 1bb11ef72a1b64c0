"""Runs workers through submitit: as a Slurm job array, or as local processes."""

from __future__ import annotations

import getpass
import logging
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ..errors import NucleusError, SettingsError
from ..extras import import_extra
from ..settings.option import need
from ..settings.sweep import SlurmSettings, SweepSettings
from .worker import Job

logger = logging.getLogger("fairseq_nucleus")

_MOST_TIMEOUTS = 20
_NO_TIME_LIMIT_MINUTES = 10**6
_LONGEST_PAUSE_SECONDS = 30


def check_job_flags(settings: SweepSettings) -> None:
    on_cpu, gpus = settings.decoding.running.cpu, settings.cluster.gpus
    if not settings.slurm:
        need("--slurm", settings.cluster.explicit())
        if (settings.jobs or 1) > 1 and torch.cuda.is_available() and not on_cpu:
            raise SettingsError(f"--jobs {settings.jobs} shares a machine's processors: add --cpu, or --slurm for GPUs")
    elif gpus and (on_cpu or settings.decoding.searching.generator.int8):
        raise SettingsError(f"--gpus {gpus} would lie idle under --cpu or --int8")
    elif not (settings.dry_run or shutil.which("sbatch")):
        raise SettingsError("--slurm needs Slurm's sbatch, which is not on the PATH")


def run_jobs(workers: Sequence[Job], settings: SweepSettings, logs: Path) -> None:
    """Wait for all of them. A job that fails is logged, and the others go on."""
    submitit = import_extra("submitit", "--slurm or --jobs")
    executor = _slurm(submitit, settings.cluster, logs) if settings.slurm else _local(submitit, len(workers), logs)
    try:
        jobs = executor.submit_array(workers)
    except submitit.core.utils.FailedJobError as error:
        raise NucleusError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from None
    if not settings.decoding.running.quiet:
        print(f"Submitted {', '.join(job.job_id for job in jobs)}. The logs are in {logs}.", flush=True)
    try:
        pause = 0.2
        while _are_queued(jobs) if settings.slurm else not all(job.done() for job in jobs):
            time.sleep(pause)
            pause = min(pause * 1.1, _LONGEST_PAUSE_SECONDS if settings.slurm else 1)
    except KeyboardInterrupt:
        for job in jobs:
            with suppress(OSError):
                job.cancel(check=False)
        raise
    for job in jobs:
        failure = job.exception() if job.paths.result_pickle.exists() else "it was killed"
        if failure:
            causes = [line for line in str(failure).splitlines() if "Error: " in line] or [failure]
            logger.warning(f"job {job.job_id} failed: {causes[-1]} (see {job.paths.stderr})")


def _slurm(submitit: Any, cluster: SlurmSettings, logs: Path) -> Any:
    executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_TIMEOUTS)
    parameters = {
        "partition": cluster.partition,
        "account": cluster.account,
        "gpus_per_node": cluster.gpus,
        "cpus_per_task": cluster.cpus,
        "mem": cluster.mem_gb and f"{cluster.mem_gb}G",
    }
    executor.update_parameters(
        job_name="nucleus-sweep",
        time=cluster.minutes,
        **{name: value for name, value in parameters.items() if value},
    )
    return executor


def _local(submitit: Any, count: int, logs: Path) -> Any:
    executor = submitit.LocalExecutor(logs)
    threads = max(1, torch.get_num_threads() // count)
    setup = [f"export OMP_NUM_THREADS={threads} MKL_NUM_THREADS={threads}"]
    executor.update_parameters(timeout_min=_NO_TIME_LIMIT_MINUTES, setup=setup)
    return executor


def _are_queued(jobs: Sequence[Any]) -> bool:
    """submitit asks sacct, and would wait for ever for a killed job on a cluster without accounting."""
    command = ["squeue", "--noheader", "--all", "--array", "--user", getpass.getuser(), "--format", "%i"]
    queue = subprocess.run(command, capture_output=True, text=True, check=False)
    if queue.returncode:
        return not all(job.paths.result_pickle.exists() for job in jobs)
    return any(job.job_id in queue.stdout.split() for job in jobs)
