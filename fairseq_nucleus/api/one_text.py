"""Results as a future, or one text's in pieces. Either is what a plain call gives for a list of those texts."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

from ..corpus.writer import Writer
from ..engine.request import Request
from ..errors import DecodingError
from ..files.lines import Line
from ..settings.option import refuse_without
from ..text.decoding import Decoding, Window
from ..text.records import joined_text
from .quiet import quietly


def one_window(decoding: Decoding, lines: Iterable[Line]) -> Window:
    refuse_without("a plain call, which can write a file", decoding.pipeline.settings.explicit("search_trace"))
    return decoding.encode(lines)


def _finish(decoding: Decoding, window: Window) -> list[Any]:
    """It logs what a plain call ends with."""
    writer = Writer(decoding.pipeline.settings, None, None)
    with quietly(decoding.pipeline.settings.running.quiet):
        writer.add(decoding.finish(window))
        writer.summary.notes.add(window.notes)
        writer.summary.log()
    return writer.results


def only_text(results: list[Any]) -> str:
    """A decoder's own output format may be jsonl."""
    return results[0] if isinstance(results[0], str) else results[0]["text"]


def start_in_background(
    future: Future[Any], decoding: Decoding, window: Window, result_of: Callable[[list[Any]], Any]
) -> None:
    """The `future` never counts as running, so it can be cancelled at any step, and before the first."""

    def resolve(_: Any) -> None:
        with suppress(InvalidStateError):  # It has been cancelled meanwhile.
            try:
                results = _finish(decoding, window)
            except (Exception, SystemExit) as error:
                future.set_exception(error)
            else:
                future.set_result(result_of(results))

    def after_the_steps(work: Future[None]) -> None:
        if (error := work.exception()) is not None:  # The engine itself has failed, so no step will end the window.
            with suppress(InvalidStateError):
                future.set_exception(error)
        elif future.cancelled():  # Rows that were cancelled during the last step leave now, and not at the next call.
            decoding.pipeline.engine.cancel([])

    def let_go(_: Any) -> None:
        decoding.on_end = None
        decoding.cancel(window)
        if future.cancelled():
            future.set_running_or_notify_cancel()  # `concurrent.futures.wait` counts it as done only after this.

    if all(source.is_blank for source in window.sources):
        resolve(window)
    if future.done():
        return
    decoding.on_end = resolve
    with quietly(decoding.pipeline.settings.running.quiet):
        decoding.start(window)
        future.add_done_callback(let_go)
        if not future.done():
            decoding.pipeline.engine.run_in_background_until(future.done).add_done_callback(after_the_steps)


def submitted(decoding: Decoding, window: Window) -> Future[Any]:
    future: Future[Any] = Future()
    start_in_background(future, decoding, window, itemgetter(0))
    return future


class Stream:
    """Follows the work on one text. Whichever thread takes the steps calls `on_news` when there may be a new piece."""

    def __init__(self, decoding: Decoding, window: Window, on_news: Callable[[], None]) -> None:
        self._pipeline, self._window, self._on_news = decoding.pipeline, window, on_news
        self._settled: dict[int, tuple[int, ...]] = {source.id: () for source in window.sources}
        self._sent, self._finished = "", 0  # the text and the number of whole sentences at the last piece
        decoding.on_request, decoding.is_streamed = self._watch, True

    @property
    def has_new_sentence(self) -> bool:
        return len(self._window.results) > self._finished

    def next_piece(self, whole: str | None) -> str:
        """It may be empty. `whole` is the text of the result, once there is one."""
        self._finished = len(self._window.results)
        text = self._settled_text() if whole is None else whole
        if not text.startswith(self._sent):
            raise DecodingError(f"the output no longer begins with the pieces that were given: it is {text!r}")
        piece, self._sent = text[len(self._sent) :], text
        return piece

    def _watch(self, request: Request, is_aside: bool) -> None:
        if not is_aside:  # A second try may be dropped in the end, and reasoning is no part of the text.
            request.on_settled = partial(self._note, request.id)

    def _note(self, id: int, tokens: tuple[int, ...]) -> None:
        if has_grown := len(tokens) > len(self._settled[id]):
            self._settled[id] = tokens
        if has_grown or self.has_new_sentence:
            self._on_news()

    def _settled_text(self) -> str:
        """That of the finished sentences, and the settled part of the next one."""
        parts, window = [], self._window
        for source in window.sources:
            if source.id in window.results:
                parts.append(window.results[source.id].text)
            elif source.is_blank:
                parts.append("")
            else:
                parts.append(self._pipeline.settled_text(source, self._settled[source.id]))
                break
        return joined_text(window.sources, parts)


def pieces(decoding: Decoding, window: Window) -> Iterator[str]:
    """The work starts with the first piece that is asked for."""
    news, is_whole, is_quiet = threading.Event(), False, decoding.pipeline.settings.running.quiet
    stream = Stream(decoding, window, on_news=news.set)
    with decoding:
        with quietly(is_quiet):
            decoding.start(window)
        while not is_whole:
            with quietly(is_quiet):
                decoding.wait(window, lambda: news.is_set() or stream.has_new_sentence)
            news.clear()
            is_whole = not window.unfinished
            if piece := stream.next_piece(only_text(_finish(decoding, window)) if is_whole else None):
                yield piece
