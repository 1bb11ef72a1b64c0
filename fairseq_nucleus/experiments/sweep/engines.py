"""The two ways to decode a shard, which give the same results."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ...pipeline.data_bin import write_data_bin
from ...pipeline.engine import Engine
from ...pipeline.model_folder import TARGET, ModelFolder
from ...pipeline.sources import Source
from ...rules import as_words, given
from ...settings import FAIRSEQ_FLAGS, FLAGS
from ...version import USER_DIR
from ..generate_output import read_output, run_python

# With our package imported first, --user-dir is free for the user's own.
_AFTER_OUR_IMPORT = "import fairseq_nucleus, fairseq_cli.generate as command; command.cli_main()"
_PASSED_ON = [*FLAGS, *FAIRSEQ_FLAGS, "unnormalized", "sampling", "seed", "lm_path"]
_PASSED_ON += ["batch_size", "max_tokens", "cpu", "fp16"]


class Output(NamedTuple):
    text: str
    symbols: list[str]  # one for each step before EOS
    trace: dict[str, Any]


class Decoded(NamedTuple):
    outputs: dict[int, Output]
    seconds: float  # without loading
    signature: str


ShardDecoder = Callable[[Namespace, list[Source]], Decoded]


def loaded(model: ModelFolder, first: Namespace) -> ShardDecoder:
    engine, dictionary = Engine(model, first), model.dictionaries[TARGET]

    def decode(config: Namespace, sources: list[Source]) -> Decoded:
        engine.configure(config)
        outputs, seconds = {}, 0.0
        for batch in engine.batches(sources):
            start = time.perf_counter()
            found = engine.search(batch)
            seconds += time.perf_counter() - start
            for source, (best, *_) in zip(batch, found, strict=True):
                symbols = [dictionary[token] for token in best["tokens"][:-1].tolist()]
                outputs[source.id] = Output(engine.record(source, [best])["text"], symbols, best["trace"])
        return Decoded(outputs, seconds, engine.generator.signature)

    return decode


def through_generate(model: ModelFolder, first: Namespace) -> ShardDecoder:
    dictionary = model.dictionaries[TARGET]
    command = ["-m", "fairseq_cli.generate", "--user-dir", str(USER_DIR)]
    if first.user_dir not in (None, USER_DIR.name):
        command = ["-c", _AFTER_OUR_IMPORT, "--user-dir", first.user_dir]
    command += [*model.loading_flags(), "-s", model.languages[0], "-t", model.languages[1], "--num-workers", "0"]

    def decode(config: Namespace, sources: list[Source]) -> Decoded:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_data_bin(model, ([source.tokens] for source in sources), folder)
            shutil.copyfile(model.dictionary_files[TARGET], folder / "dict.txt")  # where --lm-path looks
            trace = folder / "trace.jsonl"
            flags = as_words(given(config, _PASSED_ON) | {"search_trace": trace})
            done = run_python(*command, name, *flags, env={**os.environ, "LOGLEVEL": "INFO", "PYTHONUTF8": "1"})
            traces = sorted(map(json.loads, trace.read_text().splitlines()), key=lambda record: record["id"])
        printed = (done.stdout + done.stderr).decode()
        lines, seconds = read_output(printed)
        steps = {int(place): len(scores.split()) - 1 for place, scores in re.findall(r"(?m)^P-(\d+)\t(.*)", printed)}
        outputs = {}
        for place, (source, line, record) in enumerate(zip(sources, lines, traces, strict=True)):
            symbols = [dictionary.bos_word] * (steps[place] - len(line.split())) + line.split()  # it prints no <s>
            outputs[source.id] = Output(model.text_of(line), symbols, record | {"id": source.id})
        return Decoded(outputs, seconds, re.findall(r"search:\S+\|version:\S+", printed)[0])

    return decode
