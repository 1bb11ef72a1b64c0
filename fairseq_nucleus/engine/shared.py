"""The loop that drives an engine. Of the threads that wait for a result, one takes the steps for all."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from operator import attrgetter
from typing import Callable, TypeVar

import torch

from ..errors import DecodingError
from .engine import Engine
from .request import Request

# It is called once its request has ended. It must not raise.
Listener = Callable[[Request], None]
Result = TypeVar("Result")


class SharedEngine:
    """Steps run in the callers' own threads, where Ctrl-C reaches them and torch's settings are the caller's."""

    def __init__(self, new_engine: Callable[[], Engine]) -> None:
        self._new_engine = new_engine
        self._reset()
        _every_engine.add(self)

    def _reset(self) -> None:
        self._engine: Engine | None = None
        self._listeners: dict[Request, Listener] = {}  # Only the driver touches this and the engine.
        self._inbox: deque[tuple[Request, Listener | None]] = deque()  # Without a listener, it is cancelled.
        self._changed = threading.Condition()  # Guards `_driver` and `_waits`.
        self._driver: int | None = None  # the thread that takes the steps
        self._waits: list[Callable[[], bool]] = []  # what the other threads wait for
        # A fork holds both, so that no child starts in the middle of a step. The gate keeps it from being overtaken.
        self._gate, self._stepping = threading.RLock(), threading.RLock()
        self._background = ThreadPoolExecutor(1, "fairseq_nucleus")  # Its thread starts on first use.

    def add(self, requests: list[Request], listener: Listener) -> None:
        self._inbox.extend([(request, listener) for request in requests])

    def cancel(self, requests: list[Request]) -> None:
        """They leave before the next step."""
        self._inbox.extend([(request, None) for request in requests])
        with self._changed:
            if self._driver is None:
                self._read_inbox()
            self._changed.notify_all()

    def run_until(self, is_ready: Callable[[], bool]) -> None:
        """A listener or a cancellation must make `is_ready` true before the engine runs out of requests."""
        if not _is_forked or self._driver == threading.get_ident():
            self._drive_or_wait(is_ready)
            return
        work = self.run_in_background_until(is_ready)
        work.add_done_callback(lambda _: self._wake_all())
        with self._changed:
            self._wait(is_ready, work.done)
        if not is_ready():
            work.result()

    def run_in_background_until(self, is_ready: Callable[[], bool]) -> Future[None]:
        return self._background.submit(copy_context().run, self._drive_or_wait, is_ready)

    def run_in_order(self, batches: Iterator[list[Request]]) -> Iterator[list[Request]]:
        """For an engine's only caller: each batch once it is whole. A request's error is raised in its batch's turn."""
        unfinished: deque[list[Request]] = deque()

        def is_first_over() -> bool:
            """Until it is, this tops up the queue between steps."""
            if not (unfinished and _is_over(unfinished[0])):
                self.add(self._read_inbox().scheduler.read_ahead(batches, unfinished), lambda _: None)
            return not unfinished or _is_over(unfinished[0])

        while True:
            self._drive_or_wait(is_first_over)
            if not unfinished:
                return
            for error in filter(None, map(attrgetter("error"), unfinished[0])):
                raise error
            yield unfinished.popleft()

    def compute(self, work: Callable[[], Result]) -> Result:
        """For torch's work outside a step, which a forked child must keep out of its first thread too."""
        if not _is_forked:
            return work()
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(copy_context().run, work).result()

    def _drive_or_wait(self, is_ready: Callable[[], bool]) -> None:
        me, outer = threading.get_ident(), self._driver  # A listener of the driver may come here again.
        try:
            with self._changed:
                self._wait(is_ready, lambda: self._driver in (None, me))
                if is_ready():
                    return
                self._driver = me
            while not is_ready():
                if _is_forked and not (self._listeners or self._inbox or is_ready()):
                    raise DecodingError("this call began before the process forked, and only the parent can finish it")
                self._step()
        except BaseException:
            if self._driver == me:  # Ctrl-C may have stopped the step anywhere, so the requests start again.
                self._engine = None
            raise
        finally:
            with self._changed:
                if self._driver == me and outer != me:
                    self._driver = None
                    self._changed.notify_all()

    def _wait(self, is_ready: Callable[[], bool], or_else: Callable[[], bool]) -> None:
        """The caller holds `_changed`."""
        self._waits.append(is_ready)
        try:
            self._changed.wait_for(lambda: is_ready() or or_else())
        finally:
            self._waits.remove(is_ready)

    def _wake_all(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _step(self) -> None:
        with self._gate:  # A fork that is waiting goes first.
            pass
        with self._stepping:
            engine = self._read_inbox()
            ended = engine.step()
        for request in ended:
            if request in self._listeners:
                self._listeners[request](request)
                self._listeners.pop(request, None)
        with self._changed:
            if any(is_ready() for is_ready in self._waits):
                self._changed.notify_all()

    def _read_inbox(self) -> Engine:
        if self._engine is None:
            self._engine = self._new_engine()
            for request in self._listeners:
                request.clear()
                self._engine.add(request)
        while self._inbox:
            request, listener = self._inbox[0]
            if listener is None and self._listeners.pop(request, None) is not None:
                self._engine.cancel(request)
            elif listener is not None and request not in self._listeners:
                self._listeners[request] = listener
                self._engine.add(request)
            self._inbox.popleft()
        return self._engine


def _is_over(batch: list[Request]) -> bool:
    return all(request.has_ended for request in batch) or any(map(attrgetter("error"), batch))


_every_engine: weakref.WeakSet[SharedEngine] = weakref.WeakSet()
_held = threading.local()
_is_forked = False


def _before_fork() -> None:
    _held.locks = [lock for shared in list(_every_engine) for lock in (shared._gate, shared._stepping)]
    for lock in _held.locks:
        lock.acquire()


def _in_parent() -> None:
    while _held.locks:
        _held.locks.pop().release()


def _in_child() -> None:
    """OpenMP would wait for ever for the helpers of the thread that forked.

    So that thread computes alone from now on, and steps are taken in a new one, which gets helpers of its own.
    """
    global _is_forked
    _is_forked, threads = True, torch.get_num_threads()
    for shared in _every_engine:
        shared._reset()
    if threads > 1:
        torch.set_num_threads(1)
        # scikit-learn sets this on import. With conda's OpenMP, even a new thread would then wait for the old helpers.
        if "KMP_INIT_AT_FORK" in os.environ:
            return
        # The number holds for the thread that sets it, and for those that start later.
        restoring = threading.Thread(target=torch.set_num_threads, args=(threads,))
        restoring.start()
        restoring.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
