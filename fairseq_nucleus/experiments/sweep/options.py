"""The settings of `sweep`, beyond those that it shares with `decode`."""

from __future__ import annotations

from ...pipeline import options
from ...rules import FILE, NAME, SWITCH, Table, one_of, whole_from

PAPER_CAP = 320
SHARD_LINES = 1000
WIDE_SHARD_LINES = 50
SLURM_JOBS = 16
SLURM_MINUTES = 240
FAIRSEQ_GENERATE = "fairseq-generate"

# A sweep keeps each sentence's best text and its trace, in files of its own.
_UNUSED = ("search_trace", "print_alignment", "replace_unk", "nbest", "output_format", "restart", "buffer_size")
SEARCHING, RUNNING = (
    {name: entry for name, entry in table.items() if name not in _UNUSED}
    for table in (options.SEARCHING, options.RUNNING)
)
DECODING: Table = options.MODEL | options.READING | options.SOURCES | SEARCHING | RUNNING

DATA: Table = {
    "source": (FILE, "one input a line"),
    "reference": (FILE, "one raw reference a line"),
    "reference_field": (NAME, "the key of the references, in --reference or else in --source"),
    "data_bin": (NAME, "binarized data, in place of --source; it also supplies the dictionaries"),
    "gen_subset": (NAME, "its split (default: test)"),
    "prompt_tokens": (
        whole_from(1),
        "--source holds documents: this many tokens of each are a prompt, and the rest its reference",
    ),
    "limit": (whole_from(1), "decode an even sample of this many lines"),
    "wide_limit": (whole_from(1), "and only this many of those in the widest cells"),
    "ablation_limit": (whole_from(1), "or in the tables alpha, window and eos"),
}

WORKERS: Table = {
    "engine": (
        one_of("loaded", FAIRSEQ_GENERATE),
        f"loaded (the default) reads the model once for each worker; {FAIRSEQ_GENERATE} runs that for each shard",
    ),
    "jobs": (whole_from(1), f"how many workers (default: this process alone, or {SLURM_JOBS} with --slurm)"),
    "shard_size": (
        whole_from(1),
        f"lines decoded and saved together (default: {SHARD_LINES}; {WIDE_SHARD_LINES} in the widest loaded cells)",
    ),
    "dry_run": (SWITCH, "list the cells, and decode nothing"),
    "slurm": (SWITCH, "run the workers as a Slurm job array"),
}

SLURM: Table = {
    "partition": (NAME, "default: the cluster's"),
    "account": (NAME, "default: yours"),
    "gpus": (whole_from(0), "for each job, which uses one (default: 0)"),
    "cpus": (whole_from(1), "for each job (default: the cluster's)"),
    "mem_gb": (whole_from(1), "for each job (default: the cluster's)"),
    "minutes": (whole_from(3), f"a job's time limit, after which it is requeued (default: {SLURM_MINUTES})"),
}

CELLS: Table = {
    "paper_cap": (whole_from(5), f"the widest beam of the paper's tables (default: {PAPER_CAP}; 160 for characters)"),
}

SWEEP: Table = DATA | CELLS | WORKERS | SLURM
