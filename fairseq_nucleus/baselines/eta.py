"""Epsilon and eta sampling (Hewitt, Manning and Liang, arXiv 2210.15191)."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor

from ..backports import Annotated
from ..search import Frontier, SamplingSearch
from ..settings.option import Option
from ..settings.registering import register_search


@register_search("epsilon", sampling="only")
class EpsilonSampling(SamplingSearch):
    """Draws from the tokens with a probability of at least `epsilon`. If none has that much, it takes the best.

    Cost: a few passes over each row's vocabulary.
    """

    mixes_steps, reads_tokens = True, False

    def __init__(
        self,
        tgt_dict: Any,
        epsilon: Annotated[
            float,
            Option("the least probability of a token", above=0, below=1, flag="--sampling-epsilon", label="epsilon"),
        ],
        **common: Any,
    ) -> None:
        super().__init__(tgt_dict, **common)
        self.epsilon = epsilon

    def truncate(self, frontier: Frontier) -> Tensor:
        floor = (math.log(self.epsilon) + frontier.log_mass).minimum(frontier.lprobs.amax(1))
        return frontier.lprobs.masked_fill(frontier.lprobs < floor[:, None], -math.inf)


@register_search("eta", sampling="only")
class EtaSampling(SamplingSearch):
    """Draws from the tokens with a probability of at least min(epsilon, sqrt(epsilon) * exp(-entropy)).

    Cost: a few passes over each row's vocabulary.
    """

    mixes_steps, reads_tokens = True, False

    def __init__(
        self,
        tgt_dict: Any,
        epsilon: Annotated[float, Option("its epsilon", above=0, below=1, flag="--sampling-eta", label="eta")],
        **common: Any,
    ) -> None:
        super().__init__(tgt_dict, **common)
        self.epsilon = epsilon

    def truncate(self, frontier: Frontier) -> Tensor:
        # The best token has at least exp(-entropy), so it always stays.
        floor = (math.log(self.epsilon) / 2 - frontier.entropy).clamp_(max=math.log(self.epsilon)) + frontier.log_mass
        return frontier.lprobs.masked_fill(frontier.lprobs < floor[:, None], -math.inf)
