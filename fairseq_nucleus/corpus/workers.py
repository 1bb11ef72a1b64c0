"""Decodes a file by workers, which each finish the chunks that they claim. The command writes those in order."""

from __future__ import annotations

import copy
import hashlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import islice
from logging.handlers import BufferingHandler
from pathlib import Path
from sys import maxsize

from ..engine.summary import Notes
from ..errors import SettingsError, UnfinishedError
from ..files.digests import Snapshot, digest
from ..files.lines import Line
from ..files.output_file import OutputFile
from ..files.progress_bar import DecodingBar
from ..files.text import RawLine, TextFile
from ..settings.jobs import CPU_CHUNK_LINES, GPU_CHUNK_LINES, CorpusSettings
from ..settings.option import refuse_without
from ..text.decoding import Decoding
from ..text.pipeline import Pipeline
from ..text.records import Record
from .launcher import Launcher, RunningJobs
from .one_process import decode_window
from .resuming import SavedResults, changed, identity, open_store, saying_how_to_resume
from .store import LOGS, ChunkHeader, ChunkStore
from .taking_over import take_over
from .work import Work
from .writer import Writer, with_places

logger = logging.getLogger("fairseq_nucleus")

_TRIES = 2
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2
_CAUSES_NAMED = 5


def decode_by_workers(
    pipeline: Pipeline,
    source: TextFile | Iterable[Line],
    file: OutputFile | None,
    sharing: CorpusSettings,
    writer: Writer,
) -> None:
    launcher, logged = Launcher(sharing.workers, pipeline.settings), set()
    if not (isinstance(source, TextFile) and source.can_reread and source.file != 0 and file and file.scratch):
        raise SettingsError("workers need files, and no pipes: name the input with -i, and the output with -o")
    refuse_without("one process: workers take --chunk-size", pipeline.asked.explicit("buffer_size"))
    with ExitStack() as stack:
        store = stack.enter_context(open_store(file, pipeline, sharing))
        if store.by_id:
            raise changed(file.name, "no workers")
        if sharing.resume_from:
            take_over(sharing.resume_from, store, pipeline, source)
        lines_saved = _check_batches(pipeline, source, store)
        if not store.has_finished_chunks():
            size = sharing.chunk_size or (GPU_CHUNK_LINES if launcher.has_gpus else CPU_CHUNK_LINES)
            store.begin(identity(pipeline, sharing.shard), size)
        elif sharing.chunk_size not in (None, store.size):
            raise changed(file.name, f"--chunk-size {store.size}, not {sharing.chunk_size}")
        stack.enter_context(saying_how_to_resume(store))
        supervisor = _Supervisor(pipeline, source, store, launcher, lines_saved, writer.summary.places)
        stack.callback(supervisor.close)
        for number, entries in enumerate(_chunks_of(source, store.size)):
            header, records = supervisor.wait_for(number)
            has_other_cells = header.cells and header.cells != _digest_of_cells(source, source.parsed(entries))
            if header.input != _digest_of_lines(entries) or has_other_cells:
                lines = f"lines {entries[0].id + 1:,} to {entries[-1].id + 1:,}" if entries else "its last lines"
                raise changed(file.name, f"another input ({lines} differ)")
            writer.summary.notes.add(Notes.from_json(header.notes))
            for level, line in header.log:
                if line not in logged:
                    logged.add(line)
                    logger.log(level, line)
            writer.add(records)


def _check_batches(pipeline: Pipeline, source: TextFile, store: ChunkStore) -> int:
    """Refuses another input before workers add its results to the store. Returns the lines in unfinished chunks."""
    begun = {number for number in store.numbers() if not store.is_finished(number)}
    saved, encoder = SavedResults(store, sorted(begun), pipeline.settings), pipeline.encoder()
    for number, entries in enumerate(islice(_chunks_of(source, store.size), max(begun, default=-1) + 1)):
        if number in begun:
            saved.recall([one for line in source.parsed(entries) for one in encoder.sources_of(line)])
    saved.check_all_recalled()
    return saved.count


class _Supervisor:
    """Starts workers when a chunk is missing and none runs, and shows their progress."""

    def __init__(
        self,
        pipeline: Pipeline,
        source: TextFile,
        store: ChunkStore,
        launcher: Launcher,
        lines_saved: int,
        places: list[str],
    ) -> None:
        self._pipeline, self._store, self._launcher, self._lines_saved = pipeline, store, launcher, lines_saved
        self._source, self._places = copy.copy(source), places
        self._source.file = str(Path(source.name).absolute())
        self._jobs: RunningJobs | None = None
        self._ending_jobs = ExitStack()
        self._bar: DecodingBar | None = None
        # The bar has counted every chunk below `_horizon`, except those `_awaited`.
        self._awaited: set[int] = set()
        self._horizon = 0

    def close(self) -> None:
        with self._ending_jobs:
            if self._bar is not None:
                self._bar.close()

    def wait_for(self, number: int) -> tuple[ChunkHeader, list[Record]]:
        tries, pause = int(self._jobs is not None), _SHORTEST_PAUSE_SECONDS
        while True:
            any_runs = self._jobs is not None and self._jobs.any_runs()
            self._show_progress()
            if (found := self._store.read(number)) is not None:
                return found
            if self._jobs is not None:
                self._jobs.raise_fatal()
            if any_runs:
                time.sleep(pause)
                pause = min(pause * 1.01, _LONGEST_PAUSE_SECONDS)
            elif tries == _TRIES:
                raise UnfinishedError(
                    f"{self._lines_of(number)} were tried {_TRIES} times. The finished chunks are kept, and the same "
                    "command tries the others again:\n  " + "\n  ".join(self._causes()[: 2 * _CAUSES_NAMED])
                )
            else:
                self._start(number)
                tries += 1

    def _start(self, first_chunk: int) -> None:
        pipeline, logs, lines_joined = self._pipeline, self._store.path / LOGS, first_chunk * self._store.size
        if self._jobs is not None:
            causes = with_places("; ".join(self._causes()[:_CAUSES_NAMED]), self._places)
            logger.warning(f"trying the unfinished chunks again: {causes}")
        elif lines_joined or self._lines_saved:
            logger.info(f"resuming after {lines_joined + self._lines_saved:,} lines")
        self._ending_jobs.close()
        values = {**pipeline.portable_values(), "search_trace": None, "quiet": False}
        open_pipeline = partial(Pipeline.open, pipeline.model.path, values, pipeline.settings.by_default.apply)
        work = CorpusWork(open_pipeline, pipeline.files, self._source, self._store)
        self._jobs = self._ending_jobs.enter_context(self._launcher.started(work, logs, self._launcher.count))
        if self._bar is None:
            self._horizon = first_chunk
            self._bar = DecodingBar("lines", pipeline.settings.running.quiet)
            self._bar.skip(lines_joined, lines_joined)

    def _show_progress(self) -> None:
        """Workers take the chunks in order, so only those near the latest can have been finished."""
        while self._bar is not None:
            while len(self._awaited) < 2 * self._launcher.count:
                self._awaited.add(self._horizon)
                self._horizon += 1
            finished = {number: found for number in sorted(self._awaited) if (found := self._store.header(number))}
            if not finished:
                return
            for number, header in finished.items():
                self._awaited.remove(number)
                self._bar.expect((number * self._store.size + header.lines) / (header.share_read or 1))
                self._bar.add(header.lines, header.lines, header.tokens)

    def _lines_of(self, number: int) -> str:
        (shard, shards), size = self._source.shard, self._store.size
        first, last = (shard + place * shards + 1 for place in (number * size, (number + 1) * size - 1))
        return f"lines {first:,} to {last:,}"

    def _causes(self) -> list[str]:
        """Why the last set of workers left chunks unfinished."""
        assert self._jobs is not None
        failures = {number: cause for errors in self._jobs.results() for number, cause in errors.by_chunk.items()}
        held = [number for number in self._jobs.claimed() if not self._store.is_finished(number)]
        named = [f"{self._lines_of(number)}: {failures.get(number, 'their worker ended')}" for number in held]
        return [*named, *self._jobs.failures()] or ["a finished chunk was damaged"]


def _chunks_of(source: TextFile, size: int) -> Iterator[list[RawLine]]:
    """The last is the first that is not full, and may be empty."""
    entries = source.entries()
    while len(chunk := list(islice(entries, size))) == size:
        yield chunk
    yield chunk


def _digest_of_lines(entries: list[RawLine]) -> str:
    return hashlib.sha256("".join(entry.text for entry in entries).encode(errors="replace")).hexdigest()[:16]


def _digest_of_cells(source: TextFile, lines: Iterable[Line]) -> str:
    return "" if source.column is None else digest([(line.text, line.kept) for line in lines])


@dataclass
class CorpusWork(Work):
    """Its chunks are the `source`'s lines, which it decodes into the `store`."""

    open_pipeline: Callable[[], Pipeline]
    files: Snapshot  # those that decide the results, as they were when the command read them
    source: TextFile
    store: ChunkStore

    most_failures_in_a_row = 3  # After those, the fault is not in the lines.

    def begin(self) -> Iterator[list[RawLine]]:
        # The command repeats these lines, since nobody watches a worker's own log. Its bar shows the progress.
        self._log = BufferingHandler(maxsize)
        self._log.addFilter(lambda line: not line.getMessage().endswith("rows live"))
        logger.addHandler(self._log)
        logger.setLevel(logging.INFO)
        self._decoding = Decoding(self.open_pipeline().load())
        self.files.check_unchanged()
        return _chunks_of(self.source, self.store.size)

    def is_finished(self, number: int) -> bool:
        return self.store.is_finished(number)

    def finish(self, number: int, entries: list[RawLine]) -> None:
        with self._decoding as decoding:
            window = decoding.encode(lines := list(self.source.parsed(entries)))
            recalled = SavedResults(self.store, [number], decoding.pipeline.settings).recall(window.sources)
            list(decode_window(decoding, window, recalled, self.store))
            records = decoding.finish(window)
        header = ChunkHeader(
            input=_digest_of_lines(entries),
            lines=len(entries),
            tokens=sum(record.tokens_written for record in records),
            share_read=self.source.share_read,
            notes=vars(window.notes),
            log=[(line.levelno, line.getMessage()) for line in self._log.buffer],
            cells=_digest_of_cells(self.source, lines),
            sources=[self.store.fingerprint(source) for source in window.sources if not source.is_blank],
        )
        self.store.finish(number, header, records)
        self._log.flush()

    def give_up(self, entries: list[RawLine], cause: str) -> None:
        self._decoding = Decoding(self._decoding.pipeline)  # The old one has notes on lines that will be read again.
