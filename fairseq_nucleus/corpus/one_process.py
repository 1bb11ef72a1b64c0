"""Decodes an input in this process, a window of lines at a time, so that memory does not follow the input's size."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing

from ..backports import zip
from ..files.arrivals import in_groups
from ..files.lines import Line
from ..files.output_file import OutputFile
from ..files.progress_bar import DecodingBar
from ..files.text import TextFile
from ..settings.decode import DecodeSettings
from ..settings.jobs import CorpusSettings
from ..text.decoding import Decoding, Window
from ..text.pipeline import Pipeline
from ..text.records import Record
from ..text.sources import SourceLine
from .resuming import SavedResults, open_store, saying_how_to_resume
from .store import ChunkStore, SavedSource
from .writer import Writer

logger = logging.getLogger("fairseq_nucleus")

_LINES_READ_AHEAD = 10_000


def decode_window(
    decoding: Decoding, window: Window, recalled: dict[int, Record], store: ChunkStore | None
) -> Iterator[tuple[list[SourceLine], list[Record], float]]:
    """Decodes the sources that are not `recalled`. Yields each batch with its records and seconds, once it is saved."""
    start = time.perf_counter()
    for batch, records in decoding.batches(decoding.start(window, recalled)):
        seconds = time.perf_counter() - start
        if store is not None:
            pairs, each = zip(batch, records, strict=True), round(seconds / len(batch), 6)
            store.add([SavedSource(*store.fingerprint(source), record, each) for source, record in pairs])
        yield batch, records, seconds
        start = time.perf_counter()


def decode_here(
    pipeline: Pipeline,
    input: TextFile | Iterable[Line],
    file: OutputFile | None,
    sharing: CorpusSettings,
    writer: Writer,
) -> None:
    """A window may span several chunks of the store, so their size does not affect how full the pool is."""
    with ExitStack() as stack, Decoding(pipeline) as decoding:
        store = stack.enter_context(open_store(file, pipeline, sharing)) if file and file.scratch else None
        windows = _Windows(decoding, input, on_single_answer=writer.keep_line_breaks)
        pipeline.load()
        progress = stack.enter_context(closing(_Progress(windows, pipeline.settings)))
        saved = SavedResults(store, store.numbers(), pipeline.settings) if store else None
        if store and saved:
            stack.enter_context(saying_how_to_resume(store, lambda: "" if saved.has_more else progress.in_words()))
        for window in windows:
            recalled = {}
            if saved and saved.has_more:
                recalled = saved.recall(window.sources)
                if not saved.has_more:
                    logger.info(f"resuming after {saved.count:,} {progress.unit}")
            progress.skip([one for one in window.sources if one.id in recalled])
            for batch, records, _ in decode_window(decoding, window, recalled, store):
                progress.add(batch, records)
            writer.add(decoding.finish(window))
            writer.summary.add_notes(window.notes)
        if saved:
            saved.check_all_recalled()


class _Windows:
    """The input, tokenized a window at a time. Its first lines are read at once, so that a bad one shows early."""

    def __init__(
        self, decoding: Decoding, input: TextFile | Iterable[Line], on_single_answer: Callable[[], None]
    ) -> None:
        settings, model, self._encoder = decoding.pipeline.settings, decoding.pipeline.conventions, decoding.encoder
        self.file = input if isinstance(input, TextFile) else None
        lines = input.parsed() if isinstance(input, TextFile) else input
        is_pipe, is_list = self.file is not None and not self.file.can_reread, isinstance(lines, list)
        if model.continues and not model.is_open_ended and settings.by_default.escapes_breaks:
            lines = _watching_for_one(lines, on_single_answer)
        self._rest = map(decoding.encode, in_groups(lines, settings.output.buffer_size, may_pause=is_pipe))
        self.ahead: deque[Window] = deque()
        self.is_all_ahead = is_list or (self.file is not None and not is_pipe)
        while self.is_all_ahead and (window := next(self._rest, None)):
            self.ahead.append(window)
            self.is_all_ahead = is_list or self._encoder.summary.lines < _LINES_READ_AHEAD

    def __iter__(self) -> Iterator[Window]:
        while self.ahead:
            yield self.ahead.popleft()
        yield from self._rest

    def expected_tokens(self) -> float:
        """Of the whole input, going by the share that has been read. It is 0 where that is unknown."""
        share = 1 if self.is_all_ahead else self.file.share_read if self.file else 0
        return share and self._encoder.tokens / share


class _Progress:
    """The bar moves by source tokens, since a window's long lines come first."""

    def __init__(self, windows: _Windows, settings: DecodeSettings) -> None:
        self._windows, self.unit = windows, "sentences" if settings.output.split_sentences else "lines"
        ahead = (one for window in windows.ahead for one in window.sources if not one.is_blank)
        is_quiet = settings.running.quiet or (windows.file is not None and windows.file.is_terminal)
        self._bar = DecodingBar(self.unit, is_quiet, self._count(ahead) if windows.is_all_ahead else None)

    def in_words(self) -> str:
        return f"{self._bar.done:,} {self.unit}" if self._bar.done else ""

    def _count(self, sources: Iterable[SourceLine]) -> int:
        """Where the unit is the line, one that was split counts with its first sentence."""
        return sum(self.unit == "sentences" or not one.place for one in sources)

    def skip(self, recalled: list[SourceLine]) -> None:
        """Called as each window begins."""
        self._bar.expect(self._windows.expected_tokens())
        self._bar.skip(self._count(recalled), sum(len(one.tokens) for one in recalled))

    def add(self, batch: list[SourceLine], records: list[Record]) -> None:
        read, written = sum(len(one.tokens) for one in batch), sum(one.tokens_written for one in records)
        self._bar.add(self._count(batch), read, written)

    def close(self) -> None:
        self._bar.close()


def _watching_for_one(lines: Iterable[Line], on_single: Callable[[], None]) -> Iterator[Line]:
    """A pipe is read by another thread, so the end of `echo`'s one line is known before that line is decoded."""
    count = 0
    for line in lines:
        count += 1
        yield line
    if count == 1:
        on_single()
