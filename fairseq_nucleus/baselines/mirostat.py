"""Mirostat (Basu et al., arXiv 2007.14966), in its first form and with its authors' learning rate of 1."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..backports import Annotated
from ..search import Frontier, SamplingSearch
from ..settings.option import Option
from ..settings.registering import register_search

_FITTED_TOKENS = 100


@register_search("mirostat", sampling="only")
class MirostatSampling(SamplingSearch):
    """Top-k sampling, with k steered so that a token's surprise averages `tau` bits.

    Cost: top-k sampling at the batch's largest k, often a whole sort, with a wait for the device to learn k.
    """

    mixes_steps, reads_tokens = True, False

    def __init__(
        self,
        tgt_dict: Any,
        tau: Annotated[
            float,
            Option("the bits of surprise to aim at for a token", above=0, flag="--sampling-mirostat", label="mirostat"),
        ],
        **common: Any,
    ) -> None:
        super().__init__(tgt_dict, **common)
        self.tau = tau

    def truncate(self, frontier: Frontier) -> Tensor:
        vocab = frontier.lprobs.shape[1]
        # It starts at 2 tau and falls by each token's excess surprise. A prefix's score is the sum of those.
        most_surprise = frontier.rows.tensor(
            (2.0 + frontier.row_steps) * self.tau
        ) + frontier.scores.double() / math.log(2)
        exponent = _zipf_exponent(frontier.shortlist(_FITTED_TOKENS).lprobs[:, :_FITTED_TOKENS].double())
        excess = (exponent - 1).masked_fill(exponent == 1, 1e-9)
        k = (excess * 2**most_surprise / (1 - vocab**-excess)) ** (1 / exponent)
        sizes = k.nan_to_num(nan=1).round().clamp(1, vocab).long()
        return self.keep_best(frontier, sizes, int(sizes.max()))


def _zipf_exponent(ranked: Tensor) -> Tensor:
    """[R] by least squares on the ratios of neighbours among the best log-probabilities [R, K]."""
    drops = ranked[:, :-1] - ranked[:, 1:]
    ranks = torch.arange(1, ranked.shape[1], device=ranked.device, dtype=ranked.dtype)
    steps = ((ranks + 1) / ranks).log() * drops.isfinite()
    return (drops.nan_to_num(0, 0) * steps).sum(1) / steps.square().sum(1)
