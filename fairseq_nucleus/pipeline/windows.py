"""Streams sources through a pipeline, a window at a time, so that memory does not follow the input's size."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import Any

from tqdm import tqdm

from ..backports import zip
from ..metrics.suspects import faults
from .journal import Journal, Record
from .paragraphs import joined_record
from .pipeline import Pipeline
from .sources import SourceCounts, SourceLine

_SECONDS_BETWEEN_LOGGED_BARS = 10


def progress_bar(quiet: bool | None, **options: Any) -> tqdm:
    interval = 0.1 if sys.stderr.isatty() else _SECONDS_BETWEEN_LOGGED_BARS
    return tqdm(smoothing=0, mininterval=interval, disable=bool(quiet), **options)


def decode_windows(
    windows: Iterable[list[SourceLine]], pipeline: Pipeline, journal: Journal, total: SourceCounts | None, quiet: bool
) -> Generator[list[Record], None, None]:
    """Each window's results: one record for each of its lines, in the input's order."""
    done = journal.sources
    of_all = ("" if total is None else f"/{total.sources - total.blank:,}") + f" {journal.unit}"
    # It advances by tokens, since a window's long lines come first.
    with progress_bar(
        quiet,
        desc=f"{done:,}{of_all}",
        total=total and total.tokens,
        initial=journal.tokens,
        bar_format="{percentage:3.0f}%|{bar}| {desc}, {elapsed} spent, {remaining} left"
        if total and total.tokens
        else "{desc}, {elapsed} spent",
    ) as bar:
        for window in windows:
            records = journal.recall(window)
            missing = [source for source in window if not (source.is_blank or source.id in records)]
            with closing(pipeline.decode(missing)) as batches:
                for batch, found in batches:
                    journal.add(batch, found)
                    records.update(zip((source.id for source in batch), found, strict=True))
                    done += len(batch)
                    bar.set_description_str(f"{done:,}{of_all}", refresh=False)
                    bar.update(sum(len(source.tokens) for source in batch))
            yield list(by_line(window, records))
    journal.check_all_recalled()


def by_line(window: list[SourceLine], records: dict[int, Record]) -> Iterator[Record]:
    for _, group in groupby(window, key=lambda source: source.line_id):
        sources = list(group)
        each = [_judged(source, _blank_record() if source.is_blank else records[source.id]) for source in sources]
        yield each[0] if sources[0].line is None else joined_record([source.given.text for source in sources], each)


def _blank_record() -> Record:
    return {"text": "", "score": None, "nbest": [], "trace": None}


def _judged(source: SourceLine, record: Record) -> Record:
    trace = record["trace"]
    if trace and source.line is not None:
        trace = {**trace, "line": source.line}
    return {**record, "trace": trace, "warnings": faults(source.given, record["text"], trace)}
