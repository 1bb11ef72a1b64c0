"""Several models, and a fused language model, as one runner."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..backports import zip
from ..devices import Uploads
from .interface import Feed, Footprint, Output, Prediction, Runner, Scoring, Source, Tokens


class Ensemble:
    """If it `fuses_lm`, the last of `runners` is the language model. A request's state has one part for each runner."""

    def __init__(self, runners: list[Runner], fuses_lm: bool) -> None:
        self.runners, self._fuses_lm, self.device = runners, fuses_lm, runners[0].device
        self.description = "; ".join(dict.fromkeys(runner.description for runner in runners))
        self.mixes_positions = all(runner.mixes_positions for runner in runners)
        self.mixes_batches = all(runner.mixes_batches for runner in runners)

    def footprint(self, source_tokens: int, target_tokens: int) -> Footprint:
        each = [runner.footprint(source_tokens, target_tokens) for runner in self.runners]
        return Footprint(sum(part.sentence_bytes for part in each), sum(part.row_bytes for part in each))

    def reset(self, unless_below: int = 0) -> None:
        for runner in self.runners:
            runner.reset(unless_below)

    def start(self, sources: list[Source]) -> list[Any]:
        return list(zip(*(runner.start(sources) for runner in self.runners), strict=True))

    def forward(self, states: list[Any], feeds: list[Feed], uploads: Uploads, every_token: bool) -> Output:
        outputs = [
            runner.forward([state[i] for state in states], feeds, uploads, every_token)
            for i, runner in enumerate(self.runners)
        ]
        models = outputs[:-1] if self._fuses_lm else outputs

        def predict(tokens: Tokens, scoring: Scoring) -> Prediction:
            lprobs = average([model.predict(tokens, Scoring(scoring.temperature)).lprobs for model in models])
            if self._fuses_lm:
                fused = outputs[-1].predict(tokens, Scoring()).lprobs  # As in fairseq, it gets no temperature.
                lprobs = lprobs + torch.where(fused == -math.inf, fused, fused * scoring.lm_weight)
            return Prediction(lprobs)

        return Output(list(zip(*(output.states for output in outputs), strict=True)), predict)


def average(lprobs: list[Tensor]) -> Tensor:
    """The log of the mean of several models' probabilities."""
    return lprobs[0] if len(lprobs) == 1 else torch.stack(lprobs).logsumexp(0) - math.log(len(lprobs))
