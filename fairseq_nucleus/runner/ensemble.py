"""Several models, and a fused language model, as one runner."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..backports import zip
from ..devices import Uploads
from .interface import Feed, Footprint, Normalization, Output, Prediction, Runner, RunnerState, Source, Tokens


class _States(NamedTuple):
    parts: list[RunnerState]  # one for each runner

    def take(self, rows: np.ndarray) -> _States:
        return _States([part.take(rows) for part in self.parts])

    def join(self, others: Sequence[_States]) -> _States:
        return _States([part.join([other.parts[i] for other in others]) for i, part in enumerate(self.parts)])


class Ensemble:
    """If it `fuses_lm`, the last of `runners` is the language model."""

    def __init__(self, runners: list[Runner], fuses_lm: bool) -> None:
        self.runners, self._fuses_lm, self.device = runners, fuses_lm, runners[0].device
        self.description = "; ".join(dict.fromkeys(runner.description for runner in runners))
        self.mixes_positions = all(runner.mixes_positions for runner in runners)
        self.mixes_batches = all(runner.mixes_batches for runner in runners)
        self.spare_rows = runners[0].spare_rows if all(runner.spare_rows for runner in runners) else None

    def footprint(self, source_tokens: int, target_tokens: int) -> Footprint:
        each = [runner.footprint(source_tokens, target_tokens) for runner in self.runners]
        return Footprint(sum(part.sentence_bytes for part in each), sum(part.row_bytes for part in each))

    def reset(self, unless_below: int = 0) -> None:
        for runner in self.runners:
            runner.reset(unless_below)

    def start(self, sources: list[Source]) -> _States:
        return _States([runner.start(sources) for runner in self.runners])

    def forward(self, feed: Feed, uploads: Uploads, every_token: bool) -> Output:
        outputs = [
            runner.forward(feed._replace(state=state), uploads, every_token)
            for runner, state in zip(self.runners, feed.state.parts, strict=True)
        ]
        models = outputs[:-1] if self._fuses_lm else outputs

        def predict(tokens: Tokens, scoring: Normalization) -> Prediction:
            lprobs = average([model.predict(tokens, Normalization(scoring.temperature)).lprobs for model in models])
            if self._fuses_lm:
                fused = outputs[-1].predict(tokens, Normalization()).lprobs  # As in fairseq, it gets no temperature.
                lprobs = lprobs + torch.where(fused == -math.inf, fused, fused * scoring.lm_weight)
            return Prediction(lprobs)

        return Output(_States([output.state for output in outputs]), predict)


def average(lprobs: list[Tensor]) -> Tensor:
    """The log of the mean of several models' probabilities."""
    return lprobs[0] if len(lprobs) == 1 else torch.stack(lprobs).logsumexp(0) - math.log(len(lprobs))
