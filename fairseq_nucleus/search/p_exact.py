"""p-exact search (Shaham and Levy, arXiv 2107.09729)."""

from __future__ import annotations

from typing import Any, Literal

from ..backports import Annotated
from ..settings.builtin import DEFAULT_P, NucleusMass
from ..settings.option import Option
from ..settings.registering import register_search
from .beam import BeamSearch, PrefixRule
from .frontier import Frontier
from .nucleus import row_nuclei


@register_search("p-exact")
class PExactSearch(BeamSearch):
    """Extends each prefix only by the tokens of its own nucleus.

    Cost: the tree widens at every uncertain token, so it reaches the cap unless `p` is low or a bound cuts it.

    Args:
        p: the nucleus mass.
        scores: "renormalized" rescales a nucleus to hold its row's allowed mass, so that a forced token
            keeps the model's log-probability. "original" adds up the model's own.
        common: as for `BeamSearch`.
    """

    stops_on_score = True
    prefixes_are_independent = True
    cheap_up_to_p = 0.3
    mixes_steps, reads_tokens = True, False
    reads_only_best = True
    cuts_by = "the nucleus"

    def __init__(
        self,
        tgt_dict: Any,
        p: NucleusMass = DEFAULT_P,
        scores: Annotated[
            Literal["renormalized", "original"], Option("which log-probabilities to add up")
        ] = "renormalized",
        **common: Any,
    ) -> None:
        super().__init__(tgt_dict, **common)
        self.p = p
        self.scores = scores

    @property
    def proof_scope(self) -> str:
        among = "all outputs" if self.p == 1 else f"the outputs inside the nucleus of {self.p:g}"
        scores = "the model's own" if self.p == 1 or self.scores == "original" else "renormalized"
        return f"among {among}, by {'penalized' if self.penalty else scores} scores"

    def keep_per_prefix(self, frontier: Frontier) -> PrefixRule | None:
        if self.p == 1:
            return None
        size, log_held = row_nuclei(frontier, self.p)
        return PrefixRule(size, frontier.log_mass - log_held if self.scores == "renormalized" else None)
