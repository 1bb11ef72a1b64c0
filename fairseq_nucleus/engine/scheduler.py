"""Decides how many requests and rows are decoded at once, and which. That changes memory and time, never results."""

from __future__ import annotations

import logging
import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator, MutableSequence, Sequence
from itertools import count, islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from .. import devices
from ..runner.interface import Runner
from .request import Request
from .table import BeamTable

logger = logging.getLogger("fairseq_nucleus")

_SHARE_OF_FREE_MEMORY = 0.5
_LOGIT_COPIES = 4
_HOST_MAX_ROWS, _DEVICE_MAX_ROWS = 1024, 8192  # Neither gains from more.
_HOST_SOURCE_BYTES = 800 << 20
# A CPU's products run at full speed from some 256 rows on, and the fewer the rows, the shorter the last sentences'
# tail. A narrow model needs more, to outweigh a step's fixed cost: this many bytes of keys and values a step.
_HOST_LEAST_AIM, _HOST_STEP_BYTES = 256, 4 << 20
_FIRST_GUESS, _GUESS_WEIGHT, _MARGIN = 2.5, 20, 1.15  # for the rows that a pruning search gives a request
_EXPECTED_TOKENS = 256  # A higher length limit gets memory only once an output grows towards it.

_POOLS_READ_AHEAD = 4
_LEAST_SHARE_ADMITTED = 0.2  # of the pool, since the encoder needs groups of some size


class Widths:
    """How many rows a search has given its requests so far."""

    def __init__(self, cap: int, prunes: bool) -> None:
        self._cap, self._prunes = cap, prunes
        self._rows, self._steps = _FIRST_GUESS * _GUESS_WEIGHT, _GUESS_WEIGHT
        self.widest_alone = 0  # the most rows that one request has needed above the budget

    @property
    def expected(self) -> float:
        return min(self._cap, _MARGIN * self._rows / self._steps) if self._prunes else self._cap

    def note(self, rows: int, requests: int) -> None:
        self._rows += rows
        self._steps += requests

    def log_widest(self, max_rows: int | None) -> None:
        if self.widest_alone and max_rows is not None:
            logger.warning(
                f"one sentence needed {self.widest_alone} rows at once, above --search-max-rows {max_rows}: "
                "a sentence is never split, so only a lower --beam bounds it"
            )
        self.widest_alone = 0


class Room(NamedTuple):
    requests: int  # to aim at
    rows: int  # at most, in one step
    rows_held: float  # at most, with those of the requests that sit out a step


class Budget:
    """It measures the free memory when it is made."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._free = runner, devices.free_bytes(runner.device) * _SHARE_OF_FREE_MEMORY

    def room(self, requests: Sequence[Request], steps: int = 0) -> Room:
        """For a pool of requests like these, of which the furthest has taken so many `steps` in its pass."""
        runner, is_host = self._runner, devices.is_host(self._runner.device)

        def each(name: str) -> Iterator[Any]:
            return map(attrgetter(name), requests)

        expected = max(_EXPECTED_TOKENS, 2 * max(steps, *each("most_steps")))
        target_tokens, source_tokens = min(expected, max(each("limit"))), max(each("source_length"))
        source_bytes, row_bytes = runner.footprint(max(1, source_tokens), max(1, target_tokens))
        every_params = Counter(each("params"))
        for_sources, held = self._free / 2, math.inf
        if asked := [params.settings.max_rows for params in every_params if params.settings.max_rows]:
            aim = rows = min(asked)
        else:
            for_sources = min(for_sources, _HOST_SOURCE_BYTES) if is_host else for_sources
            for_rows = self._free - (for_sources if source_bytes else 0)
            affordable = int(for_rows / (row_bytes + _LOGIT_COPIES * 4 * requests[0].params.vocab_size))
            aim = rows = min(max(1, affordable), _HOST_MAX_ROWS if is_host else _DEVICE_MAX_ROWS)
            if is_host and runner.mixes_positions:
                aim = min(rows, max(_HOST_LEAST_AIM, _HOST_STEP_BYTES // max(1, runner.footprint(1, 1).row_bytes)))
            if target_tokens > _EXPECTED_TOKENS:  # The pool was filled for shorter outputs than it now has.
                held = affordable
        width = 1.0  # If no request can enter later, all start that have a row.
        if runner.mixes_positions:
            width = sum(params.widths.expected * count for params, count in every_params.items()) / len(requests)
        most_together = min(each("most_together"))
        return Room(max(1, int(min(most_together, for_sources / (source_bytes + 1), aim / width))), rows, held)


class Scheduler:
    """The running requests are the pool. Others enter it as these leave, if the runner mixes positions."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._budget, self._numbers = runner, Budget(runner), count()
        self.waiting: list[tuple[int, int, Request]] = []  # sorted by turn, then by arrival
        self.running: list[Request] = []  # It has those that are about to get a beam too.
        # Their beams, the oldest first. If the runner mixes positions, a step begins by joining all of these.
        self.tables: list[BeamTable] = []
        self._turn = 0  # the latest that has started

    def add(self, request: Request) -> None:
        """Calls take turns: one's n-th request waits for n turns, however many calls come later."""
        request.number, request.turn = next(self._numbers), self._turn + 1 + request.priority
        self.requeue(request)

    def requeue(self, request: Request) -> None:
        """It starts its pass again, from its old place in the queue. The caller takes it out of the pool."""
        request.begin_pass()
        insort(self.waiting, (request.turn, request.number, request))

    def remove(self, request: Request) -> None:
        self._dequeue(request)
        for table in self.tables:
            self.take_out(table, table.requests == request)

    def take_out(self, table: BeamTable, is_leaving: np.ndarray) -> list[Request]:
        """Those requests of one of the `tables` leave the pool."""
        if not is_leaving.any():
            return []
        leaving = table.remove(is_leaving)
        self.tables = [table for table in self.tables if len(table.requests)]
        self.running = [request for table in self.tables for request in table.requests.tolist()]
        return leaving

    def empty_pool(self) -> list[Request]:
        pool, self.running, self.tables = self.running, [], []
        return pool

    @property
    def rows(self) -> int:
        return sum(len(table.rows.scores) for table in self.tables)

    def _room(self, *entering: Request) -> Room:
        steps = max((int(table.entries["steps"].max()) for table in self.tables), default=0)
        return self._budget.room([*self.running, *entering], steps)

    def _dequeue(self, request: Request) -> None:
        place = bisect_left(self.waiting, (request.turn, request.number))
        if place < len(self.waiting) and self.waiting[place][2] is request:
            del self.waiting[place]

    def measure_memory(self) -> None:
        self._budget = Budget(self._runner)

    def _wants_more(self) -> bool:
        """Whether the queue is too short to keep the pool full."""
        if not (self.running or self.waiting):
            return True
        if not (self._runner.mixes_positions and self.waiting):
            return self._runner.mixes_positions
        return len(self.waiting) < (self._room() if self.running else self._room(self.waiting[0][2])).requests

    def read_ahead(self, batches: Iterator[list[Request]], read: MutableSequence[list[Request]]) -> list[Request]:
        """If the queue is running short, move some batches to `read`, and return their requests."""
        if not self._wants_more():
            return []
        runner = self._runner
        requests: list[Request] = []
        pools = _POOLS_READ_AHEAD if runner.mixes_positions and runner.mixes_batches else 0
        for batch in batches:
            read.append(batch)
            requests += batch
            if batch and len(requests) >= pools * self._budget.room(batch[-1:]).requests:
                break
        # The longest start first, so that the short ones fill the pool beside them.
        return sorted(requests, key=lambda request: -request.source_length) if runner.mixes_batches else requests

    def admit(self) -> list[Request]:
        """Move requests from the queue to the pool. They can be encoded together."""
        if not self.waiting or (self.running and not self._runner.mixes_positions):
            return []
        first = self.waiting[0][2]
        room = self._room(first)
        places = room.requests - len(self.running)
        if places < min(len(self.waiting), max(1, _LEAST_SHARE_ADMITTED * room.requests)):
            return []
        key = self._encoding_key(first)
        alike = (request for _, _, request in self.waiting if self._encoding_key(request) == key)
        entering = list(islice(alike, places))
        room = self._room(*entering)
        places = min(room.requests - len(self.running), room.rows - self.rows)
        entering = sorted(entering[: max(places, 0)], key=lambda request: (request.source.row, request.number))
        for request in entering:
            self._dequeue(request)
            self._turn = max(self._turn, request.turn)
        self.running += entering
        return entering

    def _encoding_key(self, request: Request) -> Any:
        runner = self._runner
        return runner.mixes_batches or id(request.source.batch), runner.mixes_positions or request.prefill

    def next_batch(self) -> BeamTable:
        """The oldest requests, which become the first of the `tables`. Those that get no row wait with their state."""
        if len(self.running) == 1 and self.running[0].params.settings.max_rows is None:  # It is never split.
            return self.tables[0]
        room = self._room()
        if self._runner.mixes_positions:
            self.tables = [BeamTable.join(self.tables)]
        while len(self.running) > 1 and room.rows_held < self.rows:
            newest = self.tables[-1]
            self.requeue(*self.take_out(newest, newest.requests == newest.requests[-1]))
        table = self.tables[0]
        count, rows = len(table.requests), table.widths.cumsum()
        while count > 1 and rows[count - 1] > room.rows:
            count //= 2
        if count < len(table.requests):
            self.tables[:1] = map(table.take, np.split(np.arange(len(table.requests)), [count]))
        if rows[0] > room.rows:
            widths = table.requests[0].params.widths
            widths.widest_alone = max(widths.widest_alone, int(rows[0]))
        return self.tables[0]
