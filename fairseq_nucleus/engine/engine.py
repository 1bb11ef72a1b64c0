"""The engine: add requests, step, and cancel. One thread uses it at a time."""

from __future__ import annotations

import logging
import time
import traceback
from contextlib import AbstractContextManager
from typing import Any

import torch

from .. import devices
from ..errors import DecodingError, NucleusError, is_interrupt, is_out_of_memory
from ..runner.interface import Runner
from . import beam
from .guide import needs_guidance
from .request import Request
from .results import conclude, needs_filling
from .scheduler import Scheduler
from .step import step
from .table import BeamTable, Prefixes

logger = logging.getLogger("fairseq_nucleus")

PROGRESS_SECONDS = 30.0
_IDLE_CACHE_BYTES = 64 << 20  # An idle engine frees its caches if they are larger.
_IDLE_SHARE = 1 / 32  # On an accelerator that would cost it its graphs, so it may keep this share of the free memory.


class Engine:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.scheduler = runner, Scheduler(runner)
        self._added = self._ended = 0  # since it was last idle
        self._last_logged = 0.0

    @property
    def is_idle(self) -> bool:
        return not (self.scheduler.running or self.scheduler.waiting)

    def add(self, request: Request) -> None:
        if self.is_idle:
            self.scheduler.measure_memory()
            self._added, self._ended, self._last_logged = 0, 0, time.monotonic()
        self.scheduler.add(request)
        self._added += 1

    def cancel(self, request: Request) -> None:
        """Nothing happens to a request that has ended."""
        if not request.has_ended:
            self.scheduler.remove(request)
            self._rest_if_idle()

    @torch.no_grad()
    def step(self) -> list[Request]:
        """Take one forward pass. Returns the requests that have ended, each with its result or its error."""
        if self.is_idle:
            return []
        scheduler = self.scheduler
        try:
            with devices.without_cudnn_attention(self.runner.device), self._cheapest_mode():
                if entering := scheduler.admit():
                    sources = [request.source for request in entering]
                    scheduler.tables.append(BeamTable.begin(entering, self.runner.start(sources)))
                table = step(self.runner, scheduler.next_batch())
        except BaseException as error:  # A user's model, search or rule can raise anything.
            if is_interrupt(error):
                raise
            ended = self._recover(error)
        else:
            scheduler.tables[0] = table
            ended = list(filter(self._end_pass, scheduler.take_out(table, table.widths == 0)))
            _report_settled(table)
        self._ended += len(ended)
        self._log_progress()
        self._rest_if_idle()
        return ended

    def _cheapest_mode(self) -> AbstractContextManager[Any]:
        """Inference mode makes each call cheaper, but could spoil the tensors that a model's own code keeps."""
        is_safe = self.runner.mixes_batches and devices.is_host(self.runner.device)
        return torch.inference_mode() if is_safe else torch.no_grad()

    def _recover(self, error: BaseException) -> list[Request]:
        """The pool starts again, half as many at a time. A request that is to blame ends up alone, and is returned."""
        scheduler, pool = self.scheduler, self.scheduler.empty_pool()
        if not pool:
            raise error
        traceback.clear_frames(error.__traceback__)  # They hold the tensors of the failed step.
        self.runner.reset()
        lacks_memory, half = is_out_of_memory(error), len(pool) // 2
        if len(pool) == 1:
            pool[0].error = _does_not_fit(pool[0]) if lacks_memory else error
            return pool
        if lacks_memory:
            logger.warning(f"out of memory with {len(pool)} sentences at once; retrying with {half}")
        elif not isinstance(error, NucleusError) and any(request.most_together > 2 * len(pool) for request in pool):
            logger.warning(f"a step failed for {len(pool)} sentences at once ({error!r}); retrying with fewer")
        for request in pool:
            request.error, request.most_together = None, half
            scheduler.requeue(request)
        if lacks_memory:  # Those in the queue would fill the pool as far. Later ones may try again.
            for _, _, request in scheduler.waiting:
                request.most_together = min(request.most_together, half)
        return []

    def _end_pass(self, request: Request) -> bool:
        """Returns whether the request has ended. If not, it is in the queue for another pass."""
        try:
            if request.error is None and (beam.end_pass(request) or needs_guidance(request) or needs_filling(request)):
                self.scheduler.requeue(request)
                return False
            if request.error is None:
                conclude(request)
        except BaseException as error:  # A user's utility can raise anything.
            if is_interrupt(error):
                raise
            request.error = error
        return True

    def _rest_if_idle(self) -> None:
        if self.is_idle:
            device = self.runner.device
            spare = 0 if devices.is_host(device) else int(devices.free_bytes(device) * _IDLE_SHARE)
            self.runner.reset(unless_below=max(_IDLE_CACHE_BYTES, spare))

    def _log_progress(self) -> None:
        if time.monotonic() - self._last_logged >= PROGRESS_SECONDS:
            self._last_logged, rows = time.monotonic(), self.scheduler.rows
            logger.info(f"{self._ended:,} of {self._added:,} sentences done, of those read; {rows} rows live")


def _report_settled(table: BeamTable) -> None:
    if (is_streamed := table.entries["is_streamed"]).any():
        for request, prefixes in Prefixes(table).beams(is_streamed):
            assert request.on_settled is not None
            request.on_settled(request.settled_tokens(prefixes))


def _does_not_fit(request: Request) -> DecodingError:
    return DecodingError(
        f"{request.name} alone does not fit in memory at --beam {request.params.cap}: lower --beam or the length limit"
    )
