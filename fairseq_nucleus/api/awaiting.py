"""The forms of a call and of `stream` for asyncio.

The loop's executor tokenizes a call and starts it. The engine's one background thread then takes the steps for all.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Callable, Tuple

from ..text.decoding import Decoding, Window
from .one_text import Stream, only_text, start_in_background

Encode = Callable[[], Tuple[Decoding, Window]]  # It may take a while, and so must stay out of the loop's thread.


async def awaited_results(encode: Encode) -> list[Any]:
    future: Future[Any] = Future()

    try:
        await asyncio.get_running_loop().run_in_executor(None, lambda: start_in_background(future, *encode(), list))
        return await asyncio.wrap_future(future)
    finally:
        future.cancel()  # Unless the work is over, that ends it.


async def awaited_pieces(encode: Encode) -> AsyncIterator[str]:
    loop, news = asyncio.get_running_loop(), asyncio.Event()
    future: Future[Any] = Future()
    readers: set[asyncio.Task[Any]] = set()

    def wake(*_: Any) -> None:
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(news.set)

    def start() -> Stream:
        decoding, window = encode()
        stream = Stream(decoding, window, on_news=wake)
        start_in_background(future, decoding, window, only_text)
        return stream

    def stop_with(reader: asyncio.Task[Any]) -> None:
        """A task that is cancelled between two pieces leaves this generator open."""
        readers.discard(reader)
        if reader.cancelled():
            future.cancel()

    future.add_done_callback(wake)
    try:
        stream, is_whole = await loop.run_in_executor(None, start), False
        while not is_whole:
            if (reader := asyncio.current_task()) and reader not in readers:
                readers.add(reader)
                reader.add_done_callback(stop_with)
            await news.wait()
            news.clear()
            is_whole = future.done()
            if piece := stream.next_piece(await asyncio.wrap_future(future) if is_whole else None):
                yield piece
    finally:
        future.cancel()
        for reader in readers:
            reader.remove_done_callback(stop_with)
