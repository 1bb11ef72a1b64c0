"""Streams sources through an engine, a window at a time, so that memory does not follow the input's size."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tqdm import tqdm

from .engine import Engine, blank_record
from .journal import Journal, Record
from .sources import SourceCounts, SourceLine

_SECONDS_BETWEEN_LOGGED_BARS = 10


def progress_bar(quiet: bool | None, **options: Any) -> tqdm:
    interval = 0.1 if sys.stderr.isatty() else _SECONDS_BETWEEN_LOGGED_BARS
    return tqdm(smoothing=0, mininterval=interval, disable=bool(quiet), **options)


def decode_windows(
    sources: Iterator[SourceLine], engine: Engine, journal: Journal, size: int, total: SourceCounts | None, quiet: bool
) -> Iterator[list[Record]]:
    """Each window's results, in the input's order."""
    done = journal.lines
    of_all = "" if total is None else f"/{total.lines - total.blank:,}"
    # It advances by tokens, since a window's long lines come first.
    with progress_bar(
        quiet,
        desc=f"{done:,}{of_all} lines",
        total=total and total.tokens,
        initial=journal.tokens,
        bar_format="{percentage:3.0f}%|{bar}| {desc}, {elapsed} spent, {remaining} left"
        if total and total.tokens
        else "{desc}, {elapsed} spent",
    ) as bar:
        while window := list(islice(sources, size)):
            records = journal.recall(window)
            missing = [source for source in window if not (source.is_blank or source.id in records)]
            for batch, found in engine.decode(missing):
                journal.add(batch, found)
                records.update(zip((source.id for source in batch), found, strict=True))
                done += len(batch)
                bar.set_description_str(f"{done:,}{of_all} lines", refresh=False)
                bar.update(sum(len(source.tokens) for source in batch))
            yield [blank_record() if source.is_blank else records[source.id] for source in window]
    journal.check_all_recalled()
