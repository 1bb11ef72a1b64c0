"""Runs contenders in processes of their own, and keeps each result so that a benchmark can resume."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Tuple

from fairseq_nucleus.api.data_bin import read_data_bin
from fairseq_nucleus.backports import zip
from fairseq_nucleus.experiments.generate_command import read_output, run_python
from fairseq_nucleus.models.folders.model_folder import ModelFolder
from fairseq_nucleus.settings.decode import DecodeSettings
from fairseq_nucleus.settings.flags import add_flags
from fairseq_nucleus.settings.generator import GeneratorSettings

from . import peers
from .commits import copy_of
from .contenders import NEXT_RUN, NO_DRAFTS, OURS, PEERS, Contender, contender_of

DATA, WARM_UP = "data", "warm-up"  # the folders of all the binarized lines, and of one


@dataclass
class Trial:
    texts: list[str]
    seconds: float
    peak_bytes: int  # of its process, so far
    rows: int | None = None
    passes: int | None = None
    penalty_seconds: float | None = None


Results = Dict[str, Tuple[int, List[Trial]]]  # each row's best batch size, and its trials at that


class Process(NamedTuple):
    """Rows that agree in all of this differ only in their search, and run one after another in one process."""

    engine: str
    commit: str
    batch_size: int  # 0 is the decoder's default
    int8: bool
    takes_text: bool  # It is a `TextDecoder`, and not `fairseq-generate`.


@dataclass
class Bench:
    folder: Path  # holds the binarized data and the trials
    model: ModelFolder
    origin: str | None  # the Hugging Face model, for the peers
    sources: list[str]  # with their prefix
    threads: int
    device: str
    new_tokens: int  # for a language model
    fp16: bool = False
    has_earlier_commit: bool = False  # among the rows
    code: Path | None = None  # a copy of an earlier commit, to run in place of this one
    template: dict[str, Any] = field(default_factory=dict)  # the settings `chat` and `prompt_template`
    languages: dict[str, str] = field(default_factory=dict)  # `source_lang` and `target_lang`

    def race(self, names: list[str], sizes: dict[str, list[int]], repeats: int) -> Results:
        """Each row tries its engine's batch sizes once, and repeats the fastest."""
        own_sizes = {name: contender_of(name).batch_size for name in names}
        rows = [(name, size) for name, own in own_sizes.items() for size in own or sizes[contender_of(name).engine]]
        results: Results = {}
        for (name, size), trial in self._round(rows, 0).items():
            if name not in results or trial.seconds < results[name][1][0].seconds:
                results[name] = size, [trial]
        rows = [(name, size) for name, (size, _) in results.items() if contender_of(name).timed]
        for repeat in range(1, repeats):
            rows.reverse()  # No row is always the first, and a slow spell of the machine falls on all.
            for (name, _), trial in self._round(rows, repeat).items():
                results[name][1].append(trial)
        return results

    def _round(self, rows: list[tuple[str, int]], repeat: int) -> dict[tuple[str, int], Trial]:
        paths = {(name, size): self.folder / f"{name}.batch{size}.run{repeat}.json" for name, size in rows}
        waiting: dict[Process, list[str]] = {}
        for name, size in rows:
            if not paths[name, size].exists():
                waiting.setdefault(self._process_of(name, size), []).append(name)
        for process, names in waiting.items():
            for name, trial in zip(names, self._run(process, list(map(contender_of, names))), strict=True):
                self._scratch.write_text(json.dumps(asdict(trial)))
                self._scratch.replace(paths[name, process.batch_size])
                print(f"{name}, batch {process.batch_size}, run {repeat + 1}: {trial.seconds:.2f} s", file=sys.stderr)
        return {row: Trial(**json.loads(path.read_text())) for row, path in paths.items()}

    def _process_of(self, name: str, batch_size: int) -> Process:
        contender, variant = contender_of(name), name.partition("@")[2]
        takes_text = self.model.conventions.continues or contender.one_call_each
        commit = "" if variant == NO_DRAFTS else variant
        return Process(contender.engine, commit, batch_size, "--int8" in contender.flags, takes_text)

    def _run(self, process: Process, contenders: list[Contender]) -> Iterable[Trial]:
        bench = replace(self, device="cpu") if process.int8 else self
        if process.commit:
            bench = replace(bench, code=copy_of(process.commit, self.folder.parent))
        if process.engine in PEERS:
            return bench._peer(process, contenders)
        if process.takes_text:
            return bench._text(process, contenders)
        runs = [[DATA, *contender.flags.split()] for contender in contenders]
        if process.engine == OURS and self.has_earlier_commit:  # Its worker takes one run, so ours starts cold too.
            return (trial for run in runs for trial in bench._fairseq(process, [run]))
        # A process's first search imports more code, which takes fairseq's own over a second.
        warm_up = [WARM_UP, *runs[0][1:], "--min-len", "1", "--max-len-b", "2"]
        return bench._fairseq(process, [warm_up, *runs])[1:]

    @property
    def _scratch(self) -> Path:
        return self.folder / "job.json"

    def _python(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        """Python puts its folder first on the path, so an earlier commit must run from its own."""
        environment = {**os.environ, "OMP_NUM_THREADS": str(self.threads), "MKL_NUM_THREADS": str(self.threads)}
        if self.code is not None:
            environment["PYTHONPATH"] = os.pathsep.join([str(self.code), str(self.code / "scripts")])
        return run_python(*arguments, env=environment, cwd=self.code)

    def _script(self, name: str, job: dict[str, Any]) -> list[Trial]:
        self._scratch.write_text(json.dumps({"sources": self.sources, **job}))
        self._python(str(Path(__file__).absolute().with_name(name)), str(self._scratch))
        return [Trial(**result) for result in json.loads(self._scratch.read_text())]

    def _fairseq(self, process: Process, runs: list[list[str]]) -> list[Trial]:
        """Each run is the name of its data, and its flags."""
        shared = [*self.model.generate_flags(), "--num-workers", "0"]
        if process.batch_size:
            shared += ["--batch-size", str(process.batch_size), "--required-batch-size-multiple", "1"]
        shared += [flag for flag, is_on in (("--cpu", self.device == "cpu"), ("--fp16", self.fp16)) if is_on]
        counters, words = [self.folder / f"counts{place}.json" for place in range(len(runs))], []
        for file, (data, *flags) in zip(counters, runs, strict=True):
            words += [NEXT_RUN, str(file), str(self.folder / data), *shared, *flags]
        done = self._python("-m", f"{__package__}.fairseq_worker", *words[1:])
        streams = (stream.decode(errors="replace").split(f"\n{NEXT_RUN}\n") for stream in (done.stdout, done.stderr))
        counts = (json.loads(file.read_text()) for file in counters)
        return [
            Trial(*read_output(f"{out}\n{log}"), count["peak_bytes"], count.get("rows"), count.get("passes"))
            for count, out, log in zip(counts, *streams, strict=True)
        ]

    def _text(self, process: Process, contenders: list[Contender]) -> list[Trial]:
        """Without the defaults for text, which no peer has."""
        conventions = self.model.conventions
        settings = {**conventions.defaults, **self.template, **self.languages, "no_stored_settings": True, "raw": True}
        settings.update(cpu=self.device == "cpu", fp16=self.fp16, batch_size=process.batch_size or None)
        settings.update({"max_new_tokens": self.new_tokens} if conventions.continues else {"truncate": True})
        if conventions.can_chat and "chat" not in self.template:
            settings["no_chat"] = True
        model = self.model.path if self.model.is_imported else self.model.checkpoints[0]
        job = {"model": str(model), "settings": settings, "runs": list(map(_as_run, contenders))}
        return self._script("text_worker.py", job)

    def _peer(self, process: Process, contenders: list[Contender]) -> list[Trial]:
        conventions = self.model.conventions
        job: dict[str, Any] = {
            **{name: setting.default for name, setting in GeneratorSettings.declared().items()},
            **conventions.defaults,
            **self.template,
            **process._asdict(),
            "runs": list(map(_as_run, contenders)),
            "origin": self.origin,
            "converted": str(peers.converted(process.engine, self.model, self.origin, self.folder.parent)),
            "max_source_tokens": conventions.max_source_tokens,
            "max_new_tokens": self.new_tokens,
            "continues": conventions.continues,
            "threads": self.threads,
            "device": self.device,
        }
        if self.origin:
            return self._script("llama_cpp_worker.py" if process.engine == "llama.cpp" else "peer_worker.py", job)
        sources = read_data_bin(conventions, self.folder / DATA, "test", conventions.source)
        trials = self._script("peer_worker.py", {**job, **peers.framing(self.model, sources or [])})
        return [replace(trial, texts=list(map(conventions.text_of, trial.texts))) for trial in trials]


def _as_run(contender: Contender) -> dict[str, Any]:
    parser = argparse.ArgumentParser()
    add_flags(parser, DecodeSettings.sections())
    settings = DecodeSettings.read(vars(parser.parse_args(contender.flags.split()))).explicit()
    return {"settings": settings, "one_call_each": contender.one_call_each, "own_draft": contender.own_draft}
