"""The two ways to decode a shard. Both give the same results, with a symbol for each step before EOS as `pieces`."""

from __future__ import annotations

import json
import os
import re
import tempfile
from pathlib import Path

from ...api.data_bin import write_data_bin
from ...backports import zip
from ...corpus.one_process import decode_window
from ...corpus.store import ChunkStore
from ...errors import SettingsError
from ...model import Model
from ...settings.decode import DecodeSettings
from ...settings.option import as_words
from ...settings.search import SearchSettings
from ...text.decoding import Decoding, Window
from ...text.pipeline import Pipeline
from ...text.sources import SourceLine
from ..generate_command import read_output, run_python, user_dir_flags
from .cell_folder import Result


def in_this_process(
    model: Model, settings: DecodeSettings, sources: list[SourceLine], store: ChunkStore
) -> list[Result]:
    """Each batch is saved in the cell's `store`, and what an earlier run left there is not decoded again."""
    pipeline, dictionary = Pipeline(model, settings).load(), model.conventions.target.dictionary
    wanted, chunks = set(map(store.fingerprint, sources)), {store.number_of(source.id) for source in sources}
    saved = [one for one in store.saved(chunks) if one[:3] in wanted]
    with Decoding(pipeline) as decoding:
        batches = decode_window(decoding, window := Window(sources), {one.line: one.record for one in saved}, store)
        seconds = sum(one.seconds for one in saved) + sum(seconds for *_, seconds in batches)
    shared = {"seconds": seconds / len(sources), "signature": pipeline.params.signature}
    results = []
    for line, record in window.results.items():
        symbols = _tag_step(model) + [dictionary[token] for token in record.nbest[0].token_ids or ()][:-1]
        results.append({"id": line, "text": record.text, "pieces": symbols, "trace": record.trace, **shared})
    return results


def through_generate(model: Model, settings: DecodeSettings, sources: list[SourceLine]) -> list[Result]:
    if any(source.open_prompt or source.constraints.forced for source in sources):
        raise SettingsError("fairseq-generate lets no model reason, or go on with a message: use --engine loaded")
    conventions, start_symbol = model.conventions, model.conventions.target.dictionary.bos_word
    passed_on = [
        *SearchSettings.declared(),
        *(s.name for s in settings.running.direct_settings() if s.option.is_fairseqs),
    ]
    command = ["-m", "fairseq_cli.generate", *user_dir_flags(settings.running.user_dir), *model.folder.loading_flags()]
    command += ["-s", conventions.source.language, "-t", conventions.target.language, "--num-workers", "0"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "data")
        write_data_bin(model.folder, ([source.tokens] for source in sources), folder)
        model.folder.vocabularies[1].save(folder / "dict.txt")  # where --lm-path looks
        trace = folder / "trace.jsonl"
        flags = as_words({**settings.explicit(*passed_on), "search_trace": trace})
        done = run_python(*command, str(folder), *flags, env={**os.environ, "LOGLEVEL": "INFO", "PYTHONUTF8": "1"})
        traces = sorted(map(json.loads, trace.read_text().splitlines()), key=lambda record: record["id"])
    printed = (done.stdout + done.stderr).decode(errors="replace")
    lines, seconds = read_output(printed)
    steps = {int(place): len(scores.split()) - 1 for place, scores in re.findall(r"(?m)^P-(\d+)\t(.*)", printed)}
    shared = {"seconds": seconds / len(sources), "signature": re.findall(r"search:.+\|version:\S+", printed)[0]}
    results = []
    for place, (source, line, record) in enumerate(zip(sources, lines, traces, strict=True)):
        shown = line.split(" ") if line else []
        symbols = _tag_step(model) + [start_symbol] * (steps[place] - len(shown)) + shown  # fairseq prints no <s>.
        text, traced = conventions.text_of(line), {**record, "id": source.id}
        results.append({"id": source.id, "text": text, "pieces": symbols, "trace": traced, **shared})
    return results


def _tag_step(model: Model) -> list[str]:
    """A forced language tag takes a step, but shows no symbol."""
    return [] if model.conventions.tokens.tag is None else [""]
