"""Locally typical sampling (Meister et al., arXiv 2202.00666)."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor

from ..backports import Annotated
from ..search import Frontier, SamplingSearch
from ..search.nucleus import nucleus_size
from ..settings.option import Option
from ..settings.registering import register_search


@register_search("typical", sampling="only")
class TypicalSampling(SamplingSearch):
    """Draws from the fewest tokens that hold `mass`, taking first those whose surprise is nearest the entropy.

    Cost: a sort of the vocabulary for each row.
    """

    mixes_steps, reads_tokens = True, False

    def __init__(
        self,
        tgt_dict: Any,
        mass: Annotated[
            float,
            Option(
                "the mass of the locally typical tokens", above=0, at_most=1, flag="--sampling-typical", label="typical"
            ),
        ],
        **common: Any,
    ) -> None:
        super().__init__(tgt_dict, **common)
        self.mass = mass

    def truncate(self, frontier: Frontier) -> Tensor:
        if self.mass == 1:
            return frontier.lprobs
        distance = (frontier.lprobs + (frontier.entropy - frontier.log_mass)[:, None]).abs_()
        ranked, order = distance.sort(1)
        size = nucleus_size(frontier.lprobs.gather(1, order), frontier.log_mass, self.mass)
        farthest = ranked.gather(1, size.clamp_(max=ranked.shape[1])[:, None] - 1)
        return frontier.lprobs.masked_fill(distance > farthest, -math.inf)
