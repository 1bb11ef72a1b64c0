"""Text in, text out: one output for each input line. `fairseq-nucleus decode` is this, with flags for keywords."""

from __future__ import annotations

import logging
import os
import threading
from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Union

from ..checkpoints.model_folder import ModelFolder
from ..errors import InputError, SettingsError
from ..files.arrivals import in_groups
from ..files.output_file import json_line, output_file, text_line
from ..files.text import STANDARD_STREAM, TextFile, clean
from ..importers import locate_model
from ..settings.decode import DecodeSettings
from ..settings.option import need
from .defaults import deciding_files, for_retrying, with_defaults
from .engine import Engine
from .journal import Journal, Record
from .paragraphs import sentence_splitter, sentences_in
from .retrying import without_loops
from .sources import SourceCounts, SourceEncoder, SourceLine
from .tally import Tally
from .user_dir import import_user_dir
from .windows import Decode, decode_windows

logger = logging.getLogger("fairseq_nucleus")

FileName = Union[str, "os.PathLike[str]"]


def decode(model: FileName, input: FileName | Iterable[str], output: FileName | None = None, **settings: Any) -> Any:
    """Decode a file, or a list of strings. See `TextDecoder`, which loads the model once for many calls."""
    return TextDecoder(model, **settings)(input, output)


class TextDecoder:
    """`model` is a Hugging Face name or a model folder. The settings are the flags of `fairseq-nucleus decode`."""

    def __init__(self, model: FileName, **settings: Any) -> None:
        import_user_dir(settings.get("user_dir"))
        asked = DecodeSettings.read(settings)
        self._model = ModelFolder(locate_model(model), asked.model)
        self._settings = with_defaults(asked, self._model)
        self._files = deciding_files(self._model, self._settings)
        self._split = None
        if self._settings.output.split_sentences:
            self._split = sentence_splitter(asked.output.split_language or self._model.conventions.written_in)
        self._lock = threading.RLock()  # threads take turns, a window at a time

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self._model, self._settings)

    @cached_property
    def _penalized(self) -> Engine:
        return self._engine.variant(for_retrying(self._settings))

    def __call__(self, input: FileName | Iterable[str], output: FileName | None = None) -> Any:
        """Without an `output`, return a string for each input, or a dictionary if the format is jsonl."""
        settings, trace_file = self._settings, self._settings.searching.generator.trace
        lines = self._lines(input)
        names = [os.fspath(name) for name in (output, trace_file) if name is not None]
        _check_distinct(names, lines, self._files)
        as_json, is_typed = settings.output.output_format == "jsonl", isinstance(lines, TextFile) and lines.is_terminal
        results: list[Any] = []
        with ExitStack() as stack:
            file = None if output is None else stack.enter_context(output_file(os.fspath(output)))
            journal = Journal(settings) if file is None else Journal(settings, file.journal, file.name)
            stack.enter_context(journal.open(self._files))
            trace = trace_file and stack.enter_context(output_file(trace_file))
            total = self._check_ahead(lines)
            with self._lock:
                generator = self._engine.generator
            if journal.sources:
                logger.info(f"resuming after {journal.sources:,} {journal.unit}")
            encoder, tally, quiet = self._encoder(), Tally(settings), settings.running.quiet or is_typed
            decode_window = stack.enter_context(self._turns())
            for records in decode_windows(self._windows(lines, encoder), decode_window, journal, total, quiet):
                for record in records:
                    tally.add(record)
                if trace:
                    each = (own for record in records for own in sentences_in(record))
                    trace.write(json_line(own["trace"]) for own in each if own["trace"])
                if file is None:
                    results += records if as_json else [record["text"] for record in records]
                else:
                    file.write(json_line(record) if as_json else text_line(record["text"]) for record in records)
            if total is not None and total != encoder.counts:
                raise InputError("the input changed while it was being decoded")
        tally.log(generator.search.proof_scope, encoder)
        generator.log_widest()
        return results if output is None else None

    @contextmanager
    def _turns(self) -> Iterator[Decode]:
        """However a call ends, its last window lets go of the lock."""
        with ExitStack() as last:

            def decode_window(sources: list[SourceLine]) -> Any:
                last.close()
                return last.enter_context(closing(self._decode(sources)))

            yield decode_window

    def _decode(self, sources: list[SourceLine]) -> Generator[tuple[list[SourceLine], list[Record]], None, None]:
        with self._lock:
            for batch, records in self._engine.decode(sources):
                if self._settings.output.retry_loops:
                    records = without_loops(lambda: self._penalized, batch, records)
                yield batch, records

    def _windows(self, lines: Iterable[str], encoder: SourceEncoder) -> Iterator[list[SourceLine]]:
        may_pause = isinstance(lines, TextFile) and not lines.can_reread
        for texts in in_groups(lines, self._settings.output.buffer_size, may_pause):
            with self._lock:  # tokenizers have caches
                if self._split is None:
                    window = list(map(encoder, texts))
                else:
                    window = [source for text in texts for source in encoder.sentences_of(text, self._split)]
            yield window

    def _lines(self, input: FileName | Iterable[str]) -> Iterable[str]:
        reading, are_prompts = self._settings.reading, self._model.conventions.continues
        if isinstance(input, (str, os.PathLike)):
            if isinstance(input, str) and input != STANDARD_STREAM and not os.path.lexists(input):
                raise InputError(f"there is no file {input[:80]!r}: to decode a text itself, pass it in a list")
            return TextFile.of_sources(input, reading, are_prompts).streamed()
        need("a file as the input", reading.explicit())
        lines: Iterator[str] = (clean(text, f"line {number:,}", are_prompts) for number, text in enumerate(input, 1))
        return list(lines) if isinstance(input, Collection) else lines

    def _encoder(self) -> SourceEncoder:
        return SourceEncoder(self._model.conventions, self._settings.sources, self._settings.suspects.translates)

    def _check_ahead(self, lines: Iterable[str]) -> SourceCounts | None:
        """Find bad lines before anything is decoded, and the size of the work."""
        encoder = self._encoder()
        if not (lines.can_reread if isinstance(lines, TextFile) else isinstance(lines, list)):
            return None
        deque(self._windows(lines, encoder), maxlen=0)
        return encoder.counts


def _check_distinct(outputs: list[str], lines: Iterable[str], model_files: list[Path]) -> None:
    if len({name if name == STANDARD_STREAM else os.path.realpath(name) for name in outputs}) < len(outputs):
        raise SettingsError(f"--search-trace must be another file than the output, got {outputs[0]!r}")
    read = [*(path.stat() for path in model_files), *([lines.status] if isinstance(lines, TextFile) else [])]
    for name in outputs:
        if os.path.isfile(name) and any(os.path.samestat(os.stat(name), status) for status in read):
            raise InputError(f"{name} is the input or a part of the model: name another file to write")
