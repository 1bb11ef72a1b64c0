"""Runs workers through submitit: as a Slurm job array, or as local processes."""

from __future__ import annotations

import getpass
import logging
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ..checkpoints.model_folder import ModelFolder
from ..errors import NucleusError, SettingsError, WriteError, writing
from ..extras import import_extra
from ..files.digests import digest
from ..files.scratch import locked
from ..settings.option import need
from ..settings.sweep import SlurmSettings, SweepSettings
from .worker import Job

logger = logging.getLogger("fairseq_nucleus")

_MOST_TIMEOUTS = 20
_NO_TIME_LIMIT_MINUTES = 10**6
_LONGEST_PAUSE_SECONDS = 30
_PAUSE_WHILE_ENDING_SECONDS = 2
_OF_THE_USER = ("SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_")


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
    if settings.slurm:
        with writing(logs):
            jobs = _submit_to_slurm(submitit, workers, settings.cluster, logs)
        _wait(jobs, settings, logs)
        return
    with TemporaryDirectory(prefix="nucleus-") as name, locked(Path(name), logs):
        with writing(logs):
            jobs = _local(submitit, len(workers), logs).submit_array([_Tethered(job, Path(name)) for job in workers])
        _wait(jobs, settings, logs)


def end_earlier_jobs(logs: Path) -> None:
    """Slurm's jobs outlive a sweep that is killed, and would race the next one."""
    ours = ["--user", getpass.getuser(), "--name", _job_name(logs)] if any(logs.glob("*.sh")) else None
    if ours and shutil.which("squeue") and _queue(ours):
        logger.warning("ending the jobs of an earlier run of this sweep; their finished shards are kept")
        subprocess.run(["scancel", *ours], check=False)
        while _queue(ours):
            time.sleep(_PAUSE_WHILE_ENDING_SECONDS)


@dataclass
class _Tethered(Job):
    """Ends as soon as the sweep lets go of the lock in `folder`, which even kill -9 makes it do."""

    job: Job
    folder: Path

    def __call__(self, model: ModelFolder | None = None) -> None:
        threading.Thread(target=self._end_with_the_sweep, daemon=True).start()
        self.job(model)

    def _end_with_the_sweep(self) -> None:
        # The first to get the lock removes the folder, under the others.
        with suppress(WriteError), locked(self.folder, self.folder, wait=True):
            shutil.rmtree(self.folder, ignore_errors=True)
        os._exit(1)


def _wait(jobs: Sequence[Any], settings: SweepSettings, logs: Path) -> None:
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


def _job_name(logs: Path) -> str:
    return f"nucleus-sweep-{digest(logs.resolve())}"


def _submit_to_slurm(submitit: Any, workers: Sequence[Job], cluster: SlurmSettings, logs: Path) -> Sequence[Any]:
    executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_TIMEOUTS)
    parameters = {
        "partition": cluster.partition,
        "account": cluster.account,
        "gpus_per_node": cluster.gpus,
        "cpus_per_task": cluster.cpus,
        # In some releases from Slurm 22.05 on, srun does not take this from its job.
        "srun_args": ["--cpus-per-task", str(cluster.cpus)] if cluster.cpus else None,
        "mem": cluster.mem_gb and f"{cluster.mem_gb}G",
    }
    executor.update_parameters(
        job_name=_job_name(logs),
        time=cluster.minutes,
        **{name: value for name, value in parameters.items() if value},
    )
    # Within an allocation, its own variables would shape our jobs. The user's choice of a cluster and defaults stay.
    kept = {name: value for name, value in os.environ.items() if name.startswith(_OF_THE_USER)}
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        try:
            return executor.submit_array(workers)
        except submitit.core.utils.FailedJobError as error:
            raise NucleusError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from None


def _local(submitit: Any, count: int, logs: Path) -> Any:
    executor = submitit.LocalExecutor(logs)
    threads = max(1, torch.get_num_threads() // count)
    setup = [f"export OMP_NUM_THREADS={threads} MKL_NUM_THREADS={threads}"]
    executor.update_parameters(timeout_min=_NO_TIME_LIMIT_MINUTES, setup=setup)
    return executor


def _are_queued(jobs: Sequence[Any]) -> bool:
    """submitit asks sacct, and would wait for ever for a killed job on a cluster without accounting."""
    queued = _queue(["--user", getpass.getuser()])
    if queued is None:
        return not all(job.paths.result_pickle.exists() for job in jobs)
    return any(job.job_id in queued for job in jobs)


def _queue(filters: list[str]) -> list[str] | None:
    """The jobs' ids, or None if Slurm does not answer."""
    command = ["squeue", "--noheader", "--all", "--array", *filters, "--format", "%i"]
    queue = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if queue.returncode else queue.stdout.split()
