"""Several models, and a fused language model, as one decoder."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backports import zip
from ..decoders import Decoder, DecoderState, Prediction, Source
from ..decoders.interface import Footprint, Predictor
from ..rows import Rows


@dataclass
class Ensemble:
    """With an `lm_weight`, the last of `decoders` is the language model."""

    decoders: list[Decoder]
    lm_weight: float

    @property
    def description(self) -> str:
        return "; ".join(dict.fromkeys(decoder.description for decoder in self.decoders))

    @property
    def mixes_prompt_lengths(self) -> bool:
        return all(decoder.mixes_prompt_lengths for decoder in self.decoders)

    @property
    def mixes_steps(self) -> bool:
        return all(decoder.mixes_steps for decoder in self.decoders)

    @property
    def mixes_batches(self) -> bool:
        return all(decoder.mixes_batches for decoder in self.decoders)

    def footprint(self, source_tokens: int, target_tokens: int) -> Footprint:
        each = [decoder.footprint(source_tokens, target_tokens) for decoder in self.decoders]
        return Footprint(sum(part.sentence_bytes for part in each), sum(part.row_bytes for part in each))

    def start(self, source: Source, rows: Rows) -> DecoderState:
        states = [decoder.start(source, rows) for decoder in self.decoders]
        return states[0] if len(states) == 1 else _EnsembleState(states, self.lm_weight)


@dataclass
class _EnsembleState:
    states: list[Any]
    lm_weight: float

    def advance(self, tokens: Tensor, rows: Rows) -> Predictor:
        models = [state.advance(tokens, rows) for state in self.states]
        lm = models.pop() if self.lm_weight else None

        def predict(block: slice, temperature: float, with_offset: bool) -> Prediction:
            each = [model(block, temperature, False).lprobs for model in models]
            lprobs = torch.stack(each).logsumexp(0) - math.log(len(each)) if len(each) > 1 else each[0]
            if lm is not None:
                fused = lm(block, 1.0, False).lprobs  # as in fairseq, the temperature leaves it alone
                lprobs += torch.where(fused == -math.inf, fused, fused * self.lm_weight)
            return Prediction(lprobs)

        return predict

    def select(self, parents: Tensor, rows: Rows, keep_original: bool) -> _EnsembleState:
        return _EnsembleState([state.select(parents, rows, keep_original) for state in self.states], self.lm_weight)

    def join(self, places: np.ndarray, other: _EnsembleState) -> _EnsembleState:
        pairs = zip(self.states, other.states, strict=True)
        return _EnsembleState([ours.join(places, theirs) for ours, theirs in pairs], self.lm_weight)
