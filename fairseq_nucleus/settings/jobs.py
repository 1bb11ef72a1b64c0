"""The settings that say where the work runs, for `decode` and `sweep`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional, Tuple

from ..backports import Annotated
from ..errors import SettingsError
from .limits import MAX_JOBS
from .option import Option, Settings

SLURM_JOBS = 16
CPU_CHUNK_LINES, GPU_CHUNK_LINES = 500, 5000


@dataclass(frozen=True)
class SlurmSettings(Settings):
    title = "with --slurm"

    partition: Annotated[Optional[str], Option("default: the cluster's")] = None
    account: Annotated[Optional[str], Option("default: yours")] = None
    gpus: Annotated[int, Option("for each job, which uses one", at_least=0)] = 0
    cpus: Annotated[Optional[int], Option("for each job; the cluster's by default", at_least=1)] = None
    mem_gb: Annotated[Optional[int], Option("for each job; the cluster's by default", at_least=1)] = None
    minutes: Annotated[int, Option("a job's time limit, after which it is requeued", at_least=3)] = 240


@dataclass(frozen=True)
class JobSettings(Settings):
    title = "workers"

    jobs: Annotated[
        Optional[int],
        Option(f"how many workers; by default this process, or {SLURM_JOBS} with --slurm", at_least=1, limit=MAX_JOBS),
    ] = None
    devices: Annotated[Optional[str], Option("a worker for each of these GPUs", metavar="all|0,2")] = None
    slurm: Annotated[bool, Option("run the workers as a Slurm job array")] = False
    cluster: SlurmSettings = field(default_factory=SlurmSettings)


@dataclass(frozen=True)
class CorpusSettings(Settings):
    title = "workers"

    chunk_size: Annotated[
        Optional[int],
        Option(
            f"the lines that a worker takes at a time; {CPU_CHUNK_LINES} by default, or {GPU_CHUNK_LINES} on GPUs",
            at_least=1,
        ),
    ] = None
    num_shards: Annotated[
        Optional[int], Option("write one of this many parts, which `merge` joins", at_least=2, limit=MAX_JOBS)
    ] = None
    shard_id: Annotated[Optional[int], Option("which part, from 0", at_least=0)] = None
    workers: JobSettings = field(default_factory=JobSettings)
    resume_from: Annotated[
        Tuple[str, ...],
        Option(
            "also use the finished work of these runs, which had other shards or none",
            metavar="OUTPUT",
            repeats=True,
            takes_several=True,
        ),
    ] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.num_shards is None) != (self.shard_id is None):
            raise SettingsError("--num-shards and --shard-id need each other")
        if self.shard[0] >= self.shard[1]:
            raise SettingsError(f"--shard-id must be below --num-shards ({self.num_shards}), got {self.shard_id}")

    @property
    def shard(self) -> tuple[int, int]:
        return self.shard_id or 0, self.num_shards or 1
