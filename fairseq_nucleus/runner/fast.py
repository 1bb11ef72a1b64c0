"""The fast path's bookkeeping. It plans a forward pass on the host, and `Transformer.forward` does the arithmetic."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from .. import devices
from ..backports import zip
from ..prefix import common_prefix
from ..rows import object_array, ranges
from .attention import padded
from .graphs import Graphs
from .interface import (
    Feed,
    Footprint,
    Normalization,
    Output,
    Prediction,
    Source,
    SpareRows,
    Tokens,
    from_logits,
    from_model,
)
from .kv_cache import PADDING_SLOT, SCRATCH_SLOT, KVCache
from .native import kernels
from .source_cache import SourceCache
from .transformer import ForwardPlan, Head, Transformer, length_groups, run_models_encoder

_LEAST_BUCKET = 32
_LEAST_WEIGHTS_TO_DRAFT = 10_000_000  # A smaller decoder's pass does not wait for its weights.
_HOST_SPARE_ROWS = SpareRows(most=6, cheap=3, row_cost=0.1)  # With AVX2, a seventh row starts a product's second tile.
_DEVICE_SPARE_ROWS = SpareRows(most=_LEAST_BUCKET, cheap=_LEAST_BUCKET, row_cost=0.02)  # They only fill the bucket.
_MOST_TOKENS_A_ROW = 1024  # in one pass. A longer prompt is read in parts, so that no mask is quadratic in its length.


@dataclass(eq=False)
class FastState:
    """What the caches hold of R rows. They reuse the space once no state refers to it."""

    past: KVCache
    slots: np.ndarray  # [R, T] of each row's tokens, padded on the right
    lengths: np.ndarray  # [R]
    sources: np.ndarray  # [R] of objects: a `CachedSource`, or without an encoder any that tells the requests apart

    def __post_init__(self) -> None:
        self.past.holders.add(self)

    def take(self, rows: np.ndarray) -> FastState:
        return FastState(self.past, self.slots.take(rows, 0), self.lengths[rows], self.sources[rows])

    def join(self, others: Sequence[FastState]) -> FastState:
        states = [self, *others]
        width = max(state.slots.shape[1] for state in states)
        columns = zip(*((state.slots_in(width), state.lengths, state.sources) for state in states), strict=True)
        return FastState(self.past, *map(np.concatenate, columns))

    def slots_in(self, width: int) -> np.ndarray:
        """A copy with this many columns, which must be enough."""
        slots, shared = np.full((len(self.slots), width), PADDING_SLOT, np.int32), min(width, self.slots.shape[1])
        slots[:, :shared] = self.slots[:, :shared]
        return slots


@dataclass(eq=False)
class _Prompt:
    """A language model's prompt that the KV cache holds, so that later ones need not read the same beginning."""

    tokens: tuple[int, ...] = ()
    slots: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    # Attention spreads a NaN to the earlier tokens too. This stays on the device until a later prompt needs it.
    is_finite: Tensor | bool = True


class _NewTokens(NamedTuple):
    """The R rows and N new tokens of one call."""

    state: FastState  # with the new tokens
    counts: np.ndarray  # [R] of new tokens
    new: np.ndarray  # [3, N] each new token, its position and its slot


class FastRunner:
    mixes_positions = True
    past: KVCache
    heads: Sequence[Head] = ()  # whose queries take the place of the hidden states

    def __init__(self, model: Any, transformer: Transformer, graphs: bool = True) -> None:
        self.model = weakref.ref(model)  # An idle runner is kept for as long as its model lives, and no longer.
        self.transformer, self.device = transformer, transformer.like.device
        self.mixes_batches = transformer.encoder is not None or not hasattr(model, "encoder")
        self.description = "fast path" + ("" if self.mixes_batches else ", after the model's own encoder")
        self.graphs, self.spare_rows = Graphs(self.device, graphs), _spare_rows(transformer)
        self.reset()

    def reset(self, unless_below: int = 0) -> None:
        if unless_below and sum(t.numel() * t.element_size() for t in self.buffers()) < unless_below:
            return
        past, known = KVCache(self.transformer), _Prompt()
        if unless_below and 0 < len(self._known.tokens) * self.transformer.token_bytes < unless_below // 2:
            known = replace(self._known, slots=past.copy_from(self.past, self._known.slots))
        self.past, self.sources = past, SourceCache(self.transformer)
        self._remember(known)
        self.graphs.forget()

    def _remember(self, prompt: _Prompt) -> None:
        self._known = prompt
        self.past.holders.add(prompt)

    def buffers(self) -> list[Tensor]:
        return [*self.past.tables, *self.sources.tables.values()]

    def footprint(self, source_tokens: int, target_tokens: int) -> Footprint:
        token_bytes = self.transformer.token_bytes
        # Without the CPU's kernels, attention copies a row's keys and values, one layer at a time.
        copied = 0 if kernels.serve(self.transformer.like) else token_bytes // len(self.transformer.layers)
        row_bytes = token_bytes * target_tokens + copied * max(target_tokens, source_tokens // 4)
        return Footprint(token_bytes * source_tokens, row_bytes)

    def start(self, sources: list[Source]) -> FastState:
        if not self.sources.tables:
            return self._empty([object() for _ in sources])
        encode = self.transformer.encoder or partial(run_models_encoder, cast(Any, self.model()).encoder)
        return self._empty(self.sources.add(encode(sources, self.device)))

    def _empty(self, sources: list[Any]) -> FastState:
        count = len(sources)
        return FastState(self.past, np.zeros((count, 0), np.int32), np.zeros(count, int), object_array(sources))

    def forward(self, feed: Feed, uploads: devices.Uploads, every_token: bool) -> Output:
        if every_token or self.sources.tables or feed.state.lengths.all():
            return self._read(feed, uploads, every_token)
        starting, stops = np.flatnonzero(feed.state.lengths == 0), feed.counts.cumsum()
        prompts = [tuple(feed.tokens[stops[row] - feed.counts[row] : stops[row]].tolist()) for row in starting]
        if not self._known.is_finite:
            self._remember(_Prompt())
        # A prompt's last token is always read, since the prediction comes from it.
        shared = common_prefix([prompt[:-1] for prompt in prompts])
        if len(prompts) > 1 and self._known.tokens[: len(shared)] != shared:
            alone = Feed(self._empty([object()]), np.array(shared), np.array([len(shared)]))
            self._read_prompts(alone, np.zeros(1, int), [shared], uploads)
        return self._read_prompts(feed, starting, prompts, uploads)

    def _read_prompts(
        self, feed: Feed, rows: np.ndarray, prompts: list[tuple[int, ...]], uploads: devices.Uploads
    ) -> Output:
        """These `rows` of the feed skip what the cache holds of their prompts. The last prompt is kept for later."""
        state, held = feed.state, np.zeros_like(feed.counts)
        held[rows] = [len(common_prefix([prompt[:-1], self._known.tokens])) for prompt in prompts]
        slots = state.slots_in(max(state.slots.shape[1], held.max()))
        for row in rows:
            slots[row, : held[row]] = self._known.slots[: held[row]]
        counts = feed.counts - held
        tokens = feed.tokens[ranges(feed.counts.cumsum() - counts, counts)]
        output = self._read(Feed(replace(state, slots=slots, lengths=state.lengths + held), tokens, counts), uploads)
        assert output.hidden is not None
        known = cast(FastState, output.state).slots[rows[-1], : len(prompts[-1])].copy()
        self._remember(_Prompt(prompts[-1], known, output.hidden[rows[-1]].isfinite().all()))
        return output

    def _read(self, feed: Feed, uploads: devices.Uploads, every_token: bool = False) -> Output:
        batch = self._allocate(feed)
        rows = np.arange(len(batch.counts))
        if batch.new.shape[1] == len(rows):
            hidden = self._run(batch, rows, batch.counts, slice(None), uploads)
            return Output(batch.state, partial(self._predict, hidden, len(rows)), hidden)
        # Attention pads each row to the longest of its pass, so rows of like length go together.
        order, ends = np.argsort(-batch.counts, kind="stable"), batch.counts.cumsum()
        prompts, steps = np.split(order, [np.count_nonzero(batch.counts > 1)])
        passes, done = [], []
        for rows in filter(len, [*length_groups(prompts, batch.counts, self.device), steps]):
            for start in range(0, batch.counts[rows[0]], _MOST_TOKENS_A_ROW):
                unfinished = rows[batch.counts[rows] > start]
                unread = batch.counts[unfinished] - start
                counts = np.minimum(unread, _MOST_TOKENS_A_ROW)
                done.append(ranges(ends[unfinished] - unread, counts))
                passes.append(self._run(batch, unfinished, counts, done[-1], uploads)[: len(done[-1])])
        places = np.argsort(np.concatenate(done))
        hidden = torch.cat(passes).index_select(0, uploads.tensor(places if every_token else places[ends - 1]))
        return Output(batch.state, partial(self._predict, hidden, len(hidden)), hidden)

    def _allocate(self, feed: Feed) -> _NewTokens:
        """Give each row a new slot for each of its tokens."""
        state, counts = feed.state, feed.counts
        seen = counts if feed.depths is None else counts + feed.depths  # of the new tokens
        lengths = state.lengths + seen
        positions = ranges(lengths - counts, counts)
        slots = state.slots_in(devices.bucket(int(lengths.max()), self.device))
        new_slots, rows = self.past.allocate(len(positions), len(counts)), np.arange(len(counts))
        if feed.depths is None:
            slots[rows.repeat(counts), positions] = new_slots
        else:  # Each layer writes all new keys before it attends, so a row can read those of the rows before it.
            slots[rows.repeat(seen), ranges(state.lengths, seen)] = new_slots[ranges(rows - feed.depths, seen)]
        extended = FastState(self.past, slots, lengths, state.sources)
        return _NewTokens(extended, counts, np.array([feed.tokens, positions, new_slots]))

    def _run(
        self, batch: _NewTokens, rows: np.ndarray, counts: np.ndarray, tokens: Tokens, uploads: devices.Uploads
    ) -> Tensor:
        """The hidden states of the next `counts` tokens of these rows, and then of any that only fill a bucket."""
        ids, positions, new_slots = batch.new[:, tokens]
        lengths, is_step = positions[counts.cumsum() - 1] + 1, len(ids) == len(rows)
        size = devices.bucket(len(ids), self.device, _LEAST_BUCKET) if is_step else len(ids)
        bound = devices.bucket(int(lengths.max()), self.device)
        slots = batch.state.slots[rows, :bound]
        if batch.new.shape[1] > _MOST_TOKENS_A_ROW:  # The slots of a prompt's later parts hold anything, even NaN.
            slots[np.arange(bound) >= lengths[:, None]] = PADDING_SLOT
        owners = batch.state.sources[rows]  # A request's rows are adjacent in any pass.
        firsts = np.concatenate([[0], 1 + np.flatnonzero(owners[1:] != owners[:-1])])
        tokens_each, to_sources = np.add.reduceat(counts, firsts), None
        if self.sources.tables:
            to_sources = self.sources.plan(owners[firsts].tolist(), tokens_each, size, is_step)
        plan = ForwardPlan(
            tokens=padded(ids, size),
            positions=padded(positions, size),
            slots=padded(new_slots, size, SCRATCH_SLOT),
            bound=bound,
            past=self.past.plan(slots, lengths, counts, tokens_each, size),
            sources=to_sources,
        )
        forward = partial(
            self.transformer.forward, past=self.past.tables, sources=self.sources.tables, heads=self.heads
        )
        return self.graphs.run(forward, plan, self.buffers(), uploads) if is_step else forward(uploads.send(plan))

    def _predict(self, hidden: Tensor, count: int, tokens: Tokens, scoring: Normalization) -> Prediction:
        """Only the first `count` of `hidden` are real."""
        if self.transformer.output is None:
            return from_model(self.model(), hidden[tokens][:, None], None, scoring)
        if scoring.best and (rough := self.transformer.output.rough):
            features = hidden[tokens]
            return Prediction(rough(features, None, False), None, features, partial(rough.settle_, best=scoring.best))
        if isinstance(tokens, slice) and tokens == slice(0, count):
            # The product keeps the bucket's shape.
            return from_logits(self.transformer.output(hidden)[:count], scoring)
        return from_logits(self.transformer.output(hidden[tokens]), scoring)


def _spare_rows(transformer: Transformer) -> SpareRows | None:
    layout = transformer.layout
    matrices = [layout.output] if layout.output is not None else []
    for layer in layout.decoder.layers:
        attention, feed_forward = layer.self_attention, layer.feed_forward
        matrices += [attention.query, attention.key, attention.value, attention.output]
        matrices += [feed_forward.up, feed_forward.down]
    if sum(matrix.in_features * matrix.out_features for matrix in matrices) < _LEAST_WEIGHTS_TO_DRAFT:
        return None
    return _HOST_SPARE_ROWS if devices.is_host(transformer.like.device) else _DEVICE_SPARE_ROWS
