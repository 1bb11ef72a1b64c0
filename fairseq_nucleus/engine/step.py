"""One step: the model reads each prefix's newest token, the rules mask, the search ranks, and the beams advance."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import devices
from ..backports import zip
from ..prefix import Prefix
from ..runner.interface import Feed, Output, Prediction, Runner
from . import beam
from .guided_batch import GuidedBatch
from .request import Request
from .search_batch import SearchBatch


def step(runner: Runner, requests: list[Request]) -> None:
    """A request whose pass is over is left with an empty beam, and one that failed with an error."""
    requests = [request for group in _grouped(requests, lambda request: request.params) for request in group]
    uploads, feeds = devices.Uploads(runner.device), list(map(_feed, requests))
    looks_ahead = any(request.params.search.looks_ahead for request in requests)
    # The rules are asked before the model runs, so that one upload carries their answers with the runner's plan.
    blocks = [] if looks_ahead else _plan(requests, uploads)
    output = runner.forward([request.cache for request in requests], feeds, uploads, looks_ahead)
    spans, start = {}, 0  # Where each request's tokens are in the output, and how many each of its rows has there.
    for request, feed, state in zip(requests, feeds, output.states, strict=True):
        per_row = feed.tokens_per_row if looks_ahead else 1
        request.cache, spans[request] = state, (start, per_row)
        start += per_row * len(feed.parents)
    if looks_ahead:
        _look_ahead(requests, output.hidden, spans)
        blocks = _plan([request for request in requests if request.beam], uploads)
    for block in blocks:
        prediction, start = _predict(output, [r for batch in block for r in batch.requests], spans, uploads), 0
        for batch in block:
            batch.advance(prediction.pick(slice(start, start + batch.rows.count)))
            start += batch.rows.count


def _feed(request: Request) -> Feed:
    search, prefixes = request.params.search, request.beam
    # All of a request's empty prefixes are alike, so its prompt is read once.
    if search.shares_rows or (request.steps == 0 and request.prompt and not search.looks_ahead):
        firsts: dict[tuple[int, int], Prefix] = {}
        for prefix in prefixes:
            first = firsts.setdefault((prefix.parent.row if prefix.length else 0, prefix.token), prefix)
            prefix.row = len(firsts) - 1 if first is prefix else first.row
        prefixes = list(firsts.values())
    if not search.looks_ahead:
        request.widths.append(len(prefixes))
    if request.steps == 0:
        return Feed([0] * len(prefixes), request.decoder_input * len(prefixes))
    return Feed([prefix.parent.row for prefix in prefixes], [prefix.token for prefix in prefixes])


def _look_ahead(requests: list[Request], hidden: Any, spans: dict[Request, tuple[int, int]]) -> None:
    looking = [request for request in requests if request.params.search.looks_ahead]
    for group in _grouped(looking, lambda request: request.params):
        states = []
        for request in group:
            (start, per_row), width = spans[request], len(request.beam)
            states.append(hidden[start : start + width * per_row].view(width, per_row, -1))
        chosen = group[0].params.search.look_ahead([request.beam for request in group], states)
        for request, prefix in zip(group, chosen, strict=True):
            beam.keep_only(request, prefix)


def _plan(requests: list[Request], uploads: devices.Uploads) -> list[list[SearchBatch]]:
    """The output layer computes one block at a time, to bound memory. Each of its batches is one call of a search."""
    blocks = []
    for alike in _grouped(requests, lambda request: request.params.scoring):
        for block in _even_parts(alike, devices.rows_at_once(uploads.device, alike[0].params.vocab_size)):
            batches = _grouped(block, _search_key)
            blocks.append([(GuidedBatch if batch[0].guide else SearchBatch)(batch, uploads) for batch in batches])
    return blocks


def _search_key(request: Request) -> Any:
    guidance = request.guide and bool(request.guide.wanted)
    return request.params, guidance, None if request.params.search.mixes_steps else request.steps


def _grouped(requests: list[Request], key: Any) -> list[list[Request]]:
    groups: dict[Any, list[Request]] = {}
    for request in requests:
        groups.setdefault(key(request), []).append(request)
    return list(groups.values())


def _even_parts(requests: list[Request], most_rows: int) -> Iterator[list[Request]]:
    total = sum(len(request.beam) for request in requests)
    size, start, part = total / math.ceil(total / most_rows), 0, []
    for request in requests:
        part.append(request)
        if (start + len(request.beam)) // size > start // size or request is requests[-1]:
            yield part
            part = []
        start += len(request.beam)


def _predict(
    output: Output, requests: list[Request], spans: dict[Request, tuple[int, int]], uploads: devices.Uploads
) -> Prediction:
    """One row for each of their prefixes, from the last token of its row in the forward pass."""
    tokens: list[int] = []
    for request in requests:
        start, per_row = spans[request]
        tokens += [start + (prefix.row + 1) * per_row - 1 for prefix in request.beam]
    scoring, run = requests[0].params.scoring, range(tokens[0], tokens[0] + len(tokens))
    if tokens == list(run):
        return output.predict(slice(run.start, run.stop), scoring)
    distinct, copies = uploads.send(np.unique(tokens, return_inverse=True))
    return output.predict(distinct, scoring).pick(copies)
