"""One text's result as a future, or in pieces. Either is what a plain call gives for a list of that one text."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

from ..engine.request import Request
from ..errors import DecodingError
from ..settings.option import refuse_without
from ..text.decoding import Decoding, Window
from ..text.records import Record, joined_text
from ..text.sources import new_summary
from .quiet import quietly
from .run import only_line


def _encode(decoding: Decoding, text: str, draft: str | None) -> Window:
    refuse_without("a plain call, and not submit or stream", decoding.pipeline.settings.explicit("search_trace"))
    return decoding.encode([only_line(decoding.pipeline, text, draft)])


def _finish(decoding: Decoding, window: Window) -> Record:
    """It logs what a plain call ends with."""
    settings = decoding.pipeline.settings
    with quietly(settings.running.quiet):
        (record,), summary = decoding.finish(window), new_summary(settings)
        record.add_to(summary)
        summary.add_notes(window.notes)
        summary.log()
    return record


def submit_text(decoding: Decoding, text: str, draft: str | None) -> Future[Any]:
    window, settings = _encode(decoding, text, draft), decoding.pipeline.settings
    future: Future[Any] = Future()

    def resolve(_: Any) -> None:
        with suppress(InvalidStateError):  # It has been cancelled meanwhile.
            try:
                record = _finish(decoding, window)
            except (Exception, SystemExit) as error:
                future.set_exception(error)
            else:
                future.set_result(record.to_json() if settings.output.output_format == "jsonl" else record.text)

    def pass_on_failure(work: Future[None]) -> None:
        """If the engine itself fails, no step will ever end the window."""
        if (error := work.exception()) is not None:
            with suppress(InvalidStateError):
                future.set_exception(error)

    def let_go(_: Any) -> None:
        decoding.on_end = None
        decoding.cancel(window)
        if future.cancelled():
            future.set_running_or_notify_cancel()  # `concurrent.futures.wait` counts it as done only after this.

    if all(source.is_blank for source in window.sources):
        resolve(window)
        return future
    # The future never counts as running, so it can be cancelled at any step.
    decoding.on_end = resolve
    future.add_done_callback(let_go)
    with quietly(settings.running.quiet):
        decoding.start(window)
        if not future.done():
            decoding.pipeline.engine.run_in_background_until(future.done).add_done_callback(pass_on_failure)
    return future


def stream_text(decoding: Decoding, text: str, draft: str | None) -> Iterator[str]:
    """Bad input is refused at once, but the work starts with the first piece that is asked for."""
    return _pieces(decoding, _encode(decoding, text, draft))


def _pieces(decoding: Decoding, window: Window) -> Iterator[str]:
    pipeline, sent, news = decoding.pipeline, "", threading.Event()
    settled: dict[int, tuple[int, ...]] = {source.id: () for source in window.sources}

    def note(id: int, tokens: tuple[int, ...]) -> None:
        if len(tokens) > len(settled[id]):
            settled[id] = tokens
            news.set()

    def watch(request: Request, is_second_try: bool) -> None:
        if not is_second_try:  # That may be dropped in the end.
            request.on_settled = partial(note, request.id)

    def settled_text() -> str:
        """That of the finished sentences, and the settled part of the next one."""
        parts = []
        for source in window.sources:
            if source.id in window.results:
                parts.append(window.results[source.id].text)
            elif source.is_blank:
                parts.append("")
            else:
                parts.append(pipeline.settled_text(source, settled[source.id]))
                break
        return joined_text(window.sources, parts)

    decoding.on_request, decoding.is_streamed = watch, True
    with decoding:
        decoding.start(window)
        is_whole = False
        while not is_whole:
            finished = len(window.results)
            with quietly(pipeline.settings.running.quiet):
                decoding.wait(window, lambda: news.is_set() or len(window.results) > finished)  # noqa: B023
            news.clear()
            is_whole = not window.unfinished
            text = _finish(decoding, window).text if is_whole else settled_text()
            if not text.startswith(sent):
                raise DecodingError(f"the output no longer begins with the pieces that were given: it is {text!r}")
            if text != sent:
                piece, sent = text[len(sent) :], text
                yield piece
