"""Sentences enter as others leave, across the caller's batches, whose results come out whole and in order."""

from __future__ import annotations

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice, takewhile
from typing import Any

import numpy as np
import torch

from .. import devices
from ..backports import zip
from ..errors import DecodingError, is_out_of_memory
from ..rows import Rows
from .batch import Batch
from .budget import Budget, Room
from .ensemble import Ensemble
from .ledger import Ledger
from .loop import Loop
from .passes import Outcome, Pass, Policy, Request
from .pool import Pool, Prefixes

logger = logging.getLogger("fairseq_nucleus")

PROGRESS_SECONDS = 30.0
_POOLS_READ_AHEAD = 4
_LEAST_SHARE_ADMITTED, _MOST_SHARE_ADMITTED = 0.2, 0.3  # of the pool; the encoder needs groups of some size


class Stream:
    """With an `own_loop`, that decodes each group of sentences that fits, from start to end."""

    def __init__(
        self,
        decoder: Ensemble,
        loop: Loop,
        policy: Policy,
        budget: Budget,
        device: torch.device,
        own_loop: Callable[[Batch], list[Outcome]] | None = None,
    ) -> None:
        self._decoder, self._loop, self._policy, self._budget, self._device = decoder, loop, policy, budget, device
        self._own_loop, self._free = own_loop, budget.free_bytes(device)
        self._joins = decoder.mixes_steps and own_loop is None
        self._requests: deque[Request] = deque()
        self._queue: deque[Pass] = deque()
        self._running: dict[int, Pass] = {}  # by their ids
        # The last of the pools runs. The others were split off at the row budget, and wait for it.
        self._pools: list[Pool] = []
        self._ledger: Ledger
        self._read = self._done = 0
        self._last_logged = time.monotonic()

    def run(self, batches: Iterable[Batch]) -> Iterator[Request]:
        batches = iter(batches)
        while self._read_ahead(batches):
            while self._requests[0].unfinished:
                try:
                    with devices.without_cudnn_attention(self._device), self._cheapest_mode():
                        self._admit()
                        self._step()
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
                    self._retreat()
                self._read_ahead(batches)
            yield self._requests.popleft()

    def _cheapest_mode(self) -> Any:
        """Inference mode makes each call cheaper, but could spoil the tensors that a model's own code keeps."""
        return (
            torch.inference_mode() if self._decoder.mixes_batches and devices.is_host(self._device) else torch.no_grad()
        )

    def _read_ahead(self, batches: Iterator[Batch]) -> bool:
        """Whether any work is left. The longest start first, so that the short ones fill the pool beside them."""
        if self._requests and not (self._joins and len(self._queue) < self._room().sentences):
            return True
        passes: list[Pass] = []
        for batch in batches:
            self._requests.append(request := Request(batch))
            passes += [Pass(request, place, self._policy.caps) for place in range(len(batch))]
            if not self._mixes(batch) or len(passes) >= _POOLS_READ_AHEAD * self._room(passes[-1:]).sentences:
                break
        if all(self._mixes(request.batch) for request in {own.request for own in passes}):
            passes.sort(key=lambda own: -own.source_length)
        self._queue += passes
        self._read += len(passes)
        return bool(self._requests)

    def _mixes(self, batch: Batch) -> bool:
        return self._joins and self._decoder.mixes_batches and batch.is_plain

    def _room(self, entering: Iterable[Pass] = ()) -> Room:
        lengths, limits = [1], [1]
        for own in entering:
            lengths.append(own.source_length)
            limits.append(own.request.batch.limits[own.place])
        for pool in self._pools:
            lengths.append(self._ledger.batch.source_lengths[pool.rows.sentences].max())
            limits.append(self._ledger.batch.limits[pool.rows.sentences].max())
        return self._budget.room(self._decoder, self._device, self._free, int(max(lengths)), int(max(limits)))

    def _admit(self) -> None:
        if not self._queue or len(self._pools) > self._joins:
            return
        room = self._room([self._queue[0]])
        count = room.sentences - len(self._running)
        if self._pools and count < min(len(self._queue), max(1, _LEAST_SHARE_ADMITTED * room.sentences)):
            return
        room = self._room(islice(self._queue, count))
        rows_left = room.rows - sum(pool.rows.count for pool in self._pools)
        count = min(room.sentences - len(self._running), rows_left)
        if self._pools:  # until they have joined, their sources are held twice
            count = min(count, math.ceil(_MOST_SHARE_ADMITTED * room.sentences))
        passes = list(takewhile(self._goes_with_the_first, islice(self._queue, max(count, 0))))
        for own in passes:
            self._running[id(own)] = self._queue.popleft()
        if passes:
            self._loop.max_rows = room.rows
            self._start(sorted(passes, key=lambda own: (self._requests.index(own.request), own.place)))

    def _goes_with_the_first(self, own: Pass) -> bool:
        first = self._queue[0]
        if own.request is not first.request and not (
            self._mixes(own.request.batch) and self._mixes(first.request.batch)
        ):
            return False
        return (
            not first.request.batch.given
            or self._decoder.mixes_prompt_lengths
            or own.source_length == first.source_length
        )

    def _start(self, passes: list[Pass]) -> None:
        groups = groupby(passes, key=lambda own: own.request)
        batch = Batch.joined([request.batch.pick(np.array([own.place for own in group])) for request, group in groups])
        if self._own_loop is not None:
            for own, outcome in zip(passes, self._own_loop(batch), strict=True):
                own.request.outcomes[own.place] = outcome
                self._leave(own, None)
            return
        rows, ledger = (
            Rows.one_each(np.arange(len(batch)), self._device),
            Ledger.open(self._policy, self._loop.allowed.ends, batch, passes),
        )
        state, prefixes = self._decoder.start(batch.source, rows), Prefixes.starting_with(batch.context)
        parents = np.arange(rows.count)
        if self._pools:
            pool, places = self._pools[0], self._pools[0].rows.sentences
            width = int((self._ledger.steps + self._ledger.batch.prompt_lengths)[places].max())
            state, prefixes = pool.selected_state().join(places, state), pool.prefixes.join(width, prefixes)
            parents = np.concatenate([pool.distinct.of_prefix, pool.distinct.rows.count + parents])
            ledger = self._ledger.join(places, ledger)
            rows = Rows(np.arange(len(ledger.passes)), np.concatenate([pool.rows.widths, rows.widths]), self._device)
        self._ledger, self._pools = ledger, [Pool(rows, prefixes, state, parents, bool(self._loop.search.cap_setting))]

    def _step(self) -> None:
        if not self._pools:
            return
        pool = self._pools.pop()
        while pool.rows.count > self._loop.max_rows and len(pool.rows.sentences) > 1:
            pool, waiting = pool.halves()
            self._pools.append(waiting)
        if pool.rows.count > self._loop.max_rows:
            self._budget.widest_alone = max(self._budget.widest_alone, pool.rows.count)
        before = pool.rows.sentences
        self._budget.note_step(len(before), pool.rows.count)
        pool = self._loop.step(pool, self._ledger)
        if pool.rows.count:
            self._pools.append(pool)
        if len(pool.rows.sentences) < len(before):
            for place in np.setdiff1d(before, pool.rows.sentences, assume_unique=True):
                own = self._ledger.passes[place]
                self._leave(own, own.end(self._ledger.best_cut[place], self._policy))
        if time.monotonic() - self._last_logged >= PROGRESS_SECONDS:
            self._last_logged = time.monotonic()
            logger.info(f"{self._done:,} of {self._read:,} sentences done, of those read; {pool.rows.count} rows live")

    def _leave(self, own: Pass, wider: Pass | None) -> None:
        del self._running[id(own)]
        if wider is None:
            own.request.unfinished -= 1
            self._done += 1
        else:
            self._queue.appendleft(wider)

    def _retreat(self) -> None:
        """After a failed allocation, the running sentences start again, fewer at a time."""
        passes, self._running, self._pools = list(self._running.values()), {}, []
        if len(passes) == 1:
            raise DecodingError(
                f"{passes[0].request.batch.name(passes[0].place)} alone does not fit in memory at "
                f"--beam {self._policy.cap}: lower --beam or the length limit"
            ) from None
        self._queue.extendleft(own.anew() for own in reversed(passes))
        self._budget.halve(len(passes), self._loop.max_rows)
        logger.warning(f"out of memory with {len(passes)} sentences at once; retrying with {len(passes) // 2}")
