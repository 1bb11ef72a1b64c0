"""Any fairseq model, through its own incremental interface, for live rows only."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from fairseq.models import FairseqIncrementalDecoder
from fairseq.modules import BeamableMM, MultiheadAttention
from torch import Tensor

from ..rows import Rows
from .interface import Footprint, Prediction, Predictor, Source, from_model, on_device


class GeneralDecoder:
    mixes_prompt_lengths = mixes_steps = mixes_batches = False  # the model counts one position for all rows

    def __init__(self, model: Any, reason: str) -> None:
        self.model = model
        self.description = f"general path (the fast path does not serve {reason})"
        self.incremental = isinstance(getattr(model, "decoder", None), FairseqIncrementalDecoder)
        self._beamable = [m for m in model.modules() if isinstance(m, (MultiheadAttention, BeamableMM))]

    def footprint(self, source_tokens: int, target_tokens: int) -> Footprint:
        # A Transformer caches 2 d numbers for each 16 d^2 weights. Reordering holds the state twice.
        weights = list(getattr(self.model, "decoder", self.model).parameters())
        matrices = [w for w in weights if w.dim() > 1]
        token_bytes = sum(min(w.shape[:2]) * w.element_size() for w in matrices) // 2
        return Footprint(0, token_bytes * (source_tokens + target_tokens))

    def start(self, source: Source, rows: Rows) -> GeneralState:
        source = on_device(source, rows.device)
        state = GeneralState(self, rows.owners, encode(self.model, source), {})
        if source.get("is_prompt"):
            padded = source["src_tokens"]
            prompts = padded[:, padded[0] != self.model.decoder.dictionary.pad()]
            # fairseq's incremental interface takes one token at a time.
            for length in range(1, prompts.shape[1] if self.incremental else 0):
                state.advance(prompts[:, :length], rows)
            state.prompts = prompts, padded.shape[1]
        return state

    @contextmanager
    def any_number_of_rows(self) -> Iterator[None]:
        """Undo `set_beam_size` and `make_generation_fast_`, which assume a fixed number of rows a sentence."""
        saved = [(module, getattr(module, "beam_size", 1)) for module in self._beamable]
        for module, _ in saved:
            module.beam_size = None if isinstance(module, BeamableMM) else 1
        try:
            yield
        finally:
            for module, beam_size in saved:
                module.beam_size = beam_size


def encode(model: Any, source: Source) -> Any:
    return model.encoder.forward_torchscript(source) if hasattr(model, "encoder") else None


def reorder_encoded(model: Any, encoded: Any, order: Tensor) -> Any:
    """Leaves `encoded` as it is, although some encoders reorder in place."""
    if encoded is None:
        return None
    # The class's method, because BART's `set_beam_size` replaces the encoder's own with one that does nothing.
    return type(model.encoder).reorder_encoder_out(model.encoder, _copy_containers(encoded), order)


@dataclass
class GeneralState:
    decoder: GeneralDecoder
    owners: np.ndarray  # [R] each row's sentence
    encoded: Any
    cache: dict[str, Any]
    prompts: tuple[Tensor, int] | None = None  # [B, P] without padding, and their width with it

    def advance(self, tokens: Tensor, rows: Rows) -> Predictor:
        model, tokens = self.decoder.model, tokens.to(rows.device, non_blocking=True)
        if self.prompts is not None:
            prompts, width = self.prompts
            tokens = torch.cat([prompts[rows.tensor(rows.owners)], tokens[:, width:]], dim=1)
        with self.decoder.any_number_of_rows():
            if self.decoder.incremental:
                output = model.decoder.forward(tokens, encoder_out=self.encoded, incremental_state=self.cache)
            elif hasattr(model, "decoder"):
                output = model.decoder.forward(tokens, encoder_out=self.encoded)
            else:
                output = model.forward(tokens)
        # A model may normalize with any part of its output, so all rows go together.
        last, extra = output[0][:, -1:], output[1] if len(output) > 1 else None
        whole: list[Prediction] = []

        def predict(block: slice, temperature: float, with_offset: bool) -> Prediction:
            if not whole:
                whole.append(from_model(model, last, extra, temperature, with_offset))
            lprobs, offset = whole[0]
            return Prediction(lprobs[block], None if offset is None else offset[block])

        return predict

    def select(self, parents: Tensor, rows: Rows, keep_original: bool) -> GeneralState:
        model, parents = self.decoder.model, parents.to(rows.device, non_blocking=True)
        same_sentences = np.array_equal(self.owners, rows.owners)
        cache = _copy_containers(self.cache) if keep_original else self.cache
        orders = [parents]
        if rows.count == len(self.owners) and not same_sentences:
            # fairseq's attention skips its encoder cache when the row count is unchanged, even if a row
            # has passed to another sentence. A detour through one more row makes it reorder.
            orders = [torch.cat([parents, parents[:1]]), torch.arange(rows.count, device=parents.device)]
        with self.decoder.any_number_of_rows():
            for order in orders if cache else []:
                model.decoder.reorder_incremental_state_scripting(cache, order)
        encoded = self.encoded if same_sentences else reorder_encoded(model, self.encoded, parents)
        return GeneralState(self.decoder, rows.owners, encoded, cache, self.prompts)


def _copy_containers(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    return [_copy_containers(item) for item in value] if type(value) is list else value
