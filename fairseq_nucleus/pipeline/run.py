"""One call, from its input to its output: the checks, the resume file, the trace and the closing log."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Union

from ..errors import InputError, SettingsError
from ..files.arrivals import in_groups
from ..files.output_file import json_line, output_file, text_line
from ..files.text import STANDARD_STREAM, TextFile, clean_source
from ..settings.option import need
from .journal import Journal
from .paragraphs import sentences_in
from .setups import Setup
from .sources import SourceCounts, SourceEncoder, SourceLine
from .tally import Tally
from .windows import decode_windows

logger = logging.getLogger("fairseq_nucleus")

FileName = Union[str, "os.PathLike[str]"]


def run(setup: Setup, input: FileName | Iterable[str], output: FileName | None) -> Any:
    settings, trace_file = setup.settings, setup.settings.searching.generator.trace
    lines = _lines(setup, input)
    names = [os.fspath(name) for name in (output, trace_file) if name is not None]
    _check_distinct(names, lines, setup.files.paths)
    as_json, is_typed = settings.output.output_format == "jsonl", isinstance(lines, TextFile) and lines.is_terminal
    results: list[Any] = []
    with ExitStack() as stack:
        file = None if output is None else stack.enter_context(output_file(os.fspath(output)))
        journal = Journal(settings) if file is None else Journal(settings, file.journal, file.name)
        stack.enter_context(journal.open(setup.files, setup.code))
        trace = trace_file and stack.enter_context(output_file(trace_file))
        total = _check_ahead(setup, lines)
        pipeline = setup.pipeline()
        if journal.sources:
            logger.info(f"resuming after {journal.sources:,} {journal.unit}")
        encoder, tally, quiet = setup.encoder(), Tally(settings), settings.running.quiet or is_typed
        windows = decode_windows(_windows(setup, lines, encoder), pipeline, journal, total, quiet)
        for records in stack.enter_context(closing(windows)):
            for record in records:
                tally.add(record)
            if trace:
                each = (sentence for record in records for sentence in sentences_in(record))
                trace.write(json_line(sentence["trace"]) for sentence in each if sentence["trace"])
            if file is None:
                results += records if as_json else [record["text"] for record in records]
            else:
                file.write(json_line(record) if as_json else text_line(record["text"]) for record in records)
        if total is not None and total != encoder.counts:
            raise InputError("the input changed while it was being decoded")
    tally.log(pipeline.params, encoder)
    return results if output is None else None


def _lines(setup: Setup, input: FileName | Iterable[str]) -> Iterable[str]:
    reading, are_prompts = setup.settings.reading, setup.folder.conventions.is_open_ended
    if isinstance(input, (str, os.PathLike)):
        if isinstance(input, str) and input != STANDARD_STREAM and not os.path.lexists(input):
            raise InputError(f"there is no file {input[:80]!r}: to decode a text itself, pass it in a list")
        return TextFile.of_sources(input, reading, are_prompts).with_records(bool(setup.settings.controls())).streamed()
    need("a file as the input", reading.explicit())
    lines: Iterator[str] = (clean_source(text, f"line {number:,}", are_prompts) for number, text in enumerate(input, 1))
    return list(lines) if isinstance(input, Collection) else lines


def _windows(setup: Setup, lines: Iterable[str], encoder: SourceEncoder) -> Iterator[list[SourceLine]]:
    may_pause = isinstance(lines, TextFile) and not lines.can_reread
    for texts in in_groups(lines, setup.settings.output.buffer_size, may_pause):
        yield [source for text in texts for source in setup.sources(encoder, text)]


def _check_ahead(setup: Setup, lines: Iterable[str]) -> SourceCounts | None:
    """Find bad lines before anything is decoded, and the size of the work."""
    encoder = setup.encoder()
    if not (lines.can_reread if isinstance(lines, TextFile) else isinstance(lines, list)):
        return None
    deque(_windows(setup, lines, encoder), maxlen=0)
    return encoder.counts


def _check_distinct(outputs: list[str], lines: Iterable[str], model_files: list[Path]) -> None:
    if len({name if name == STANDARD_STREAM else os.path.realpath(name) for name in outputs}) < len(outputs):
        raise SettingsError(f"--search-trace must be another file than the output, got {outputs[0]!r}")
    for name in filter(os.path.isfile, outputs):
        read = [path.stat() for path in model_files if path.exists()]
        read += [lines.status] if isinstance(lines, TextFile) else []
        if any(os.path.samestat(os.stat(name), status) for status in read):
            raise InputError(f"{name} is the input or a part of the model: name another file to write")
