"""Decodes an input in this process, a window of lines at a time, so that memory does not follow the input's size."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing

from ..backports import zip
from ..errors import SettingsError
from ..files.arrivals import in_groups
from ..files.lines import Line
from ..files.output_file import OutputFile
from ..files.progress_bar import DecodingBar
from ..files.text import TextFile
from ..settings.jobs import CorpusSettings
from ..text.decoding import Decoding, Window
from ..text.pipeline import Pipeline
from ..text.records import Record
from ..text.sources import SourceLine
from .resuming import SavedResults, open_store, saying_how_to_resume
from .store import ChunkStore, SavedSource
from .taking_over import take_over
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
        if sharing.resume_from:
            if store is None:
                raise SettingsError("--resume-from needs a file as the output: name it with -o")
            take_over(sharing.resume_from, store, pipeline, input)
        windows = _Windows(decoding, input, on_single_answer=writer.keep_line_breaks)
        pipeline.load()
        bar = stack.enter_context(closing(windows.progress_bar()))
        saved = SavedResults(store, store.numbers(), pipeline.settings) if store else None
        if store and saved:
            stack.enter_context(saying_how_to_resume(store, lambda: "" if saved.has_more else bar.done_in_words()))
        for window in windows:
            recalled = {}
            if saved and saved.has_more:
                recalled = saved.recall(window.sources)
                if not saved.has_more:
                    logger.info(f"resuming after {saved.count:,} {bar.unit}")
            bar.expect(windows.expected_tokens())
            bar.skip(*windows.size_of([one for one in window.sources if one.id in recalled]))
            for batch, records, _ in decode_window(decoding, window, recalled, store):
                bar.add(*windows.size_of(batch), sum(record.tokens_written for record in records))
            writer.add(decoding.finish(window))
            writer.summary.notes.add(window.notes)
        if saved:
            saved.check_all_recalled()


class _Windows:
    """The input, tokenized a window at a time. Its first lines are read at once, so that a bad one shows early."""

    def __init__(
        self, decoding: Decoding, input: TextFile | Iterable[Line], on_single_answer: Callable[[], None]
    ) -> None:
        self._settings, model = decoding.pipeline.settings, decoding.pipeline.conventions
        self._encoder, self._file = decoding.encoder, input if isinstance(input, TextFile) else None
        lines = input.parsed() if isinstance(input, TextFile) else input
        is_pipe, is_list = self._file is not None and not self._file.can_reread, isinstance(lines, list)
        if model.continues and not model.is_open_ended and self._settings.by_default.escapes_breaks:
            lines = _watching_for_one(lines, on_single_answer)
        self._rest = map(decoding.encode, in_groups(lines, self._settings.output.buffer_size, may_pause=is_pipe))
        self._ahead: deque[Window] = deque()
        self._is_all_ahead = is_list or (self._file is not None and not is_pipe)
        while self._is_all_ahead and (window := next(self._rest, None)):
            self._ahead.append(window)
            self._is_all_ahead = is_list or self._encoder.summary.lines < _LINES_READ_AHEAD

    def __iter__(self) -> Iterator[Window]:
        while self._ahead:
            yield self._ahead.popleft()
        yield from self._rest

    def progress_bar(self) -> DecodingBar:
        """It moves by source tokens, since a window's long lines come first."""
        total, _ = self.size_of([one for window in self._ahead for one in window.sources if not one.is_blank])
        is_quiet = self._settings.running.quiet or (self._file is not None and self._file.is_terminal)
        unit = "sentences" if self._settings.output.split_sentences else "lines"
        return DecodingBar(unit, is_quiet, total if self._is_all_ahead else None)

    def size_of(self, sources: list[SourceLine]) -> tuple[int, int]:
        """In the bar's unit, and in tokens. A line that was split counts with its first sentence."""
        units = sum(self._settings.output.split_sentences or not one.place for one in sources)
        return units, sum(len(one.tokens) for one in sources)

    def expected_tokens(self) -> float:
        """Of the whole input, going by the share that has been read. It is 0 where that is unknown."""
        share = 1 if self._is_all_ahead else self._file.share_read if self._file else 0
        return share and self._encoder.tokens / share


def _watching_for_one(lines: Iterable[Line], on_single: Callable[[], None]) -> Iterator[Line]:
    """A pipe is read by another thread, so the end of `echo`'s one line is known before that line is decoded."""
    count = 0
    for line in lines:
        count += 1
        yield line
    if count == 1:
        on_single()
