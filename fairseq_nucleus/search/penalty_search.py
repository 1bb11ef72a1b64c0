"""Penalty decoding (Zhu, Hao and Wang, EMNLP 2023)."""

from __future__ import annotations

from typing import Any

from ..settings.generator import Alpha, SkipsPrompt, Space, TargetLength, Window
from ..settings.registering import register_search
from .beam import BeamSearch
from .penalty import Penalty


@register_search("penalty", sampling="allowed")
class PenaltySearch(BeamSearch):
    """Beam search on penalized distributions. A beam of 1 is the paper's greedy choice.

    Cost: that of beam search. See `Penalty` and `BeamSearch` for the arguments.
    """

    mixes_steps, reads_tokens = True, False
    takes_diversity = True

    def __init__(
        self,
        tgt_dict: Any,
        alpha: Alpha = Penalty.alpha,
        window: Window = Penalty.window,
        target_len: TargetLength = None,
        space: Space = Penalty.space,
        skips_prompt: SkipsPrompt = False,
        *,
        prompt_len: int = 0,
        eos: int | None = None,
    ) -> None:
        penalty = Penalty(alpha, window, target_len, space, skips_prompt)
        super().__init__(tgt_dict, penalty=penalty, prompt_len=prompt_len, eos=eos)
