"""Consensus (minimum Bayes risk) decoding: of several samples, the one that agrees most with the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..backports import Annotated
from ..metrics.utilities import utility_named
from ..settings.builtin import NucleusMass
from ..settings.generator import GeneratorSettings
from ..settings.limits import MAX_SAMPLES
from ..settings.option import Option
from ..settings.registering import register_search
from .frontier import Candidates, Frontier
from .sampling import SamplingSearch


@register_search("consensus")
class ConsensusSearch(SamplingSearch):
    """Draws `samples` outputs from the nucleus of mass `p`, and ranks each by its mean utility against the others.

    Cost: one decoder row for each distinct unfinished prefix. It runs in `NucleusGenerator` only.

    Args:
        sampler: another way to draw them, such as `EpsilonSampling`, with its own seed. `p` then has no effect.
        seed, common: as for `SamplingSearch`.
    """

    cap_setting = "search_samples"
    shares_rows = True
    mixes_steps, reads_tokens = True, False

    def __init__(
        self,
        tgt_dict: Any,
        samples: Annotated[
            int, Option("how many outputs to draw, in place of --beam", at_least=2, limit=MAX_SAMPLES)
        ] = 16,
        p: NucleusMass = 0.7,
        utility: Annotated[
            str, Option("how agreement is measured: words, chrf, or your own MODULE:FUNCTION")
        ] = "words",
        seed: int | None = None,
        sampler: SamplingSearch | None = None,
        **common: Any,
    ) -> None:
        super().__init__(tgt_dict, seed=seed, **common)
        self.samples, self.top_p = samples, p
        self._utility = utility_named(utility)
        self.reads_source = self._utility.reads_source
        self._sampler = sampler
        if sampler is not None:  # Its `choose` relies on these.
            for name in ("mixes_steps", "reads_tokens", "initial_states", "next_state"):
                setattr(self, name, getattr(sampler, name))

    def choose(self, frontier: Frontier, cap: int) -> Candidates:
        return super().choose(frontier, cap) if self._sampler is None else self._sampler.choose(frontier, cap)

    def signature(self) -> dict[str, Any]:
        return super().signature() if self._sampler is None else {"p": None, **self._sampler.signature()}

    @classmethod
    def check_settings(cls, settings: GeneratorSettings) -> None:
        """Unlike plain sampling, it may return fewer outputs than it draws."""

    def agreement(self, texts: Sequence[str], source: str = "") -> list[float]:
        return self._utility.agreement(texts, source)
