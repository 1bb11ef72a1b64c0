"""Items from a pipe, in groups of those that have come, so that none waits for the next."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")

_PATIENCE_SECONDS = 0.1  # lines that are written together are decoded together
_MOST_WAITING = 100_000


def in_groups(items: Iterable[Item], size: int, may_pause: bool) -> Iterator[list[Item]]:
    """Of at most `size`. Unless the items `may_pause`, each group but the last is full."""
    if may_pause:
        return _as_they_come(items, size)
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def _as_they_come(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    waiting: queue.Queue[Any] = queue.Queue(min(size, _MOST_WAITING))
    threading.Thread(target=_read, args=(items, waiting), daemon=True).start()
    end = None
    while end is None:
        group, deadline = [waiting.get()], time.monotonic() + _PATIENCE_SECONDS
        with suppress(queue.Empty):
            while len(group) < size and not isinstance(group[-1], BaseException):
                group.append(waiting.get(timeout=max(0, deadline - time.monotonic())))
        end = group.pop() if isinstance(group[-1], BaseException) else None
        if group:
            yield group
    if not isinstance(end, StopIteration):
        raise end


def _read(items: Iterable[Any], waiting: queue.Queue[Any]) -> None:
    """The last thing that it puts is the exception that ended the items, which is usually StopIteration."""
    try:
        rest = iter(items)
        while True:
            waiting.put(next(rest))
    except BaseException as end:
        waiting.put(end)
