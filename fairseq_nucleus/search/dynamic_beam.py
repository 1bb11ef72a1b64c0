"""Dynamic beam search (Shaham and Levy, arXiv 2107.09729)."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor

from ..settings.builtin import DEFAULT_P, NucleusMass
from ..settings.registering import register_search
from .beam import BeamSearch
from .frontier import Frontier
from .nucleus import nucleus_size


@register_search("dynamic-beam")
class DynamicBeamSearch(BeamSearch):
    """Keeps the nucleus of one distribution over all of a sentence's candidates.

    Cost: one decoder row while the model is sure, more while it hesitates.

    Args:
        p: the nucleus mass.
        common: as for `BeamSearch`.
    """

    stops_on_score = True
    fills_nbest = True
    cheap_up_to_p = 0.6
    mixes_steps, reads_tokens, ranks_on_host = True, False, True
    takes_diversity = True
    reads_only_best = True
    cuts_by = "the nucleus"

    def __init__(self, tgt_dict: Any, p: NucleusMass = DEFAULT_P, **common: Any) -> None:
        super().__init__(tgt_dict, **common)
        self.p = p

    def keep_per_sentence(self, frontier: Frontier, ranked: Tensor) -> Tensor | None:
        if self.p == 1:
            return None
        log_total = frontier.rows.to_grid(frontier.scores + frontier.log_mass, -math.inf).logsumexp(1)
        return nucleus_size(ranked, log_total, self.p)
