"""The general path: any fairseq model, through its own incremental interface, for live rows only."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq.models import FairseqIncrementalDecoder
from fairseq.modules import BeamableMM, MultiheadAttention
from torch import Tensor

from ..backports import cache
from ..conventions import PAD
from ..devices import Uploads, weight_of
from .interface import (
    BatchRows,
    Feed,
    Footprint,
    Normalization,
    Output,
    Prediction,
    Source,
    SpareRows,
    Tokens,
    collate,
    from_model,
)

_locks: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class _DecoderState(NamedTuple):
    """fairseq's state of the R rows of one forward pass."""

    owners: np.ndarray  # [R] each row's source
    tokens: Tensor  # [R, T]
    encoded: Any
    incremental_state: dict[str, Any]


class GeneralRunner:
    mixes_positions = mixes_batches = False  # The model counts one position for all rows, and may see padding.
    spare_rows: SpareRows | None = None

    def __init__(self, model: Any, reason: str) -> None:
        self.model, self.device = model, weight_of(model).device
        self.description = f"general path (the fast path does not serve {reason})"
        self._is_incremental = isinstance(getattr(model, "decoder", None), FairseqIncrementalDecoder)
        self._beamable = [m for m in model.modules() if isinstance(m, (MultiheadAttention, BeamableMM))]
        # A Transformer caches 2 d numbers for each 16 d^2 weights. Reordering holds the state twice.
        matrices = [weight for weight in getattr(model, "decoder", model).parameters() if weight.dim() > 1]
        self._token_bytes = sum(min(weight.shape[:2]) * weight.element_size() for weight in matrices) // 2

    def footprint(self, source_tokens: int, target_tokens: int) -> Footprint:
        return Footprint(0, self._token_bytes * (source_tokens + target_tokens))

    def reset(self, unless_below: int = 0) -> None:
        """The states hold all of the memory."""

    def start(self, sources: list[Source]) -> BatchRows:
        encoded = None
        if hasattr(self.model, "encoder"):
            encoded = self.model.encoder.forward_torchscript(collate(sources, self.device))
        no_tokens = torch.zeros(len(sources), 0, dtype=torch.long, device=self.device)
        batch = _DecoderState(np.arange(len(sources)), no_tokens, encoded, {})
        return BatchRows(batch, batch.owners)

    def forward(self, feed: Feed, uploads: Uploads, every_token: bool) -> Output:
        """With `every_token`, the rows may differ in length, and cannot be continued."""
        (batch, parents), is_real = feed.state, np.arange(feed.counts.max()) < feed.counts[:, None]
        new: Any = np.full(is_real.shape, PAD)
        new[is_real] = feed.tokens
        with self.any_number_of_rows():
            batch = self._reordered(batch, parents, *uploads.send((parents, new)))
            output = self._decode(batch, new.shape[1], self._is_incremental and not every_token)
        extra = output[1] if len(output) > 1 else None

        @cache  # A model may normalize with any part of its output, so all rows go together.
        def predict_all(scoring: Normalization) -> Prediction:
            found = from_model(self.model, output[0][:, -(new.shape[1] if every_token else 1) :], extra, scoring)
            return found.pick(uploads.tensor(np.flatnonzero(is_real))) if every_token else found

        def predict(tokens: Tokens, scoring: Normalization) -> Prediction:
            return predict_all(scoring).pick(tokens)

        return Output(BatchRows(batch, np.arange(len(parents))), predict)

    def _reordered(self, batch: _DecoderState, parents: np.ndarray, order: Tensor, new_tokens: Tensor) -> _DecoderState:
        """`order` is `parents` on the device. `batch` stays as it is, for any requests that sit out this pass."""
        owners, state = batch.owners[parents], _copy_containers(batch.incremental_state)
        same_sources, orders = np.array_equal(owners, batch.owners), [order]
        if len(owners) == len(batch.owners) and not same_sources:
            # fairseq's attention skips its encoder cache when the row count is unchanged, even if a row
            # has passed to another sentence. A detour through one more row makes it reorder.
            orders = [torch.cat([order, order[:1]]), torch.arange(len(owners), device=order.device)]
        if state:
            for one in orders:
                self.model.decoder.reorder_incremental_state_scripting(state, one)
        encoded = batch.encoded if same_sources else reorder_encoded(self.model, batch.encoded, order)
        return _DecoderState(owners, torch.cat([batch.tokens.index_select(0, order), new_tokens], 1), encoded, state)

    def _decode(self, batch: _DecoderState, count: int, incrementally: bool) -> Any:
        """The decoder's output, once it has read the last `count` tokens."""
        if not hasattr(self.model, "decoder"):
            return self.model.forward(batch.tokens)
        if not incrementally:
            return self.model.decoder.forward(batch.tokens, encoder_out=batch.encoded)
        # fairseq's incremental interface takes one token at a time.
        for length in range(batch.tokens.shape[1] - count + 1, batch.tokens.shape[1] + 1):
            output = self.model.decoder.forward(
                batch.tokens[:, :length], encoder_out=batch.encoded, incremental_state=batch.incremental_state
            )
        return output

    @contextmanager
    def any_number_of_rows(self) -> Iterator[None]:
        """Undo `set_beam_size` and `make_generation_fast_`, which assume a fixed number of rows a sentence.

        That changes the model for a while, so threads take turns.
        """
        with _locks.setdefault(self.model, threading.RLock()):
            saved = [(module, getattr(module, "beam_size", 1)) for module in self._beamable]
            for module, _ in saved:
                module.beam_size = None if isinstance(module, BeamableMM) else 1
            try:
                yield
            finally:
                for module, beam_size in saved:
                    module.beam_size = beam_size


def reorder_encoded(model: Any, encoded: Any, order: Tensor) -> Any:
    """Leaves `encoded` as it is, although some encoders reorder in place."""
    if encoded is None:
        return None
    # This calls the class's method, because BART's `set_beam_size` replaces the object's with one that does nothing.
    return type(model.encoder).reorder_encoder_out(model.encoder, _copy_containers(encoded), order)


def _copy_containers(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    return [_copy_containers(item) for item in value] if type(value) is list else value
