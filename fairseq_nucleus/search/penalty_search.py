"""Penalty decoding (Zhu, Hao and Wang, EMNLP 2023)."""

from __future__ import annotations

from typing import Any

from ..settings import DEFAULT_ALPHA, DEFAULT_SPACE, DEFAULT_WINDOW
from .beam import BeamSearch
from .penalty import Penalty


class PenaltySearch(BeamSearch):
    """Beam search on penalized distributions. A beam of 1 is the paper's greedy choice.

    Cost: that of beam search. See `Penalty` and `BeamSearch` for the arguments.
    """

    name = "penalty"

    def __init__(
        self,
        tgt_dict: Any,
        alpha: float = DEFAULT_ALPHA,
        window: int = DEFAULT_WINDOW,
        target_len: int | None = None,
        space: str = DEFAULT_SPACE,
        *,
        prompt_len: int = 0,
        eos: int | None = None,
    ) -> None:
        penalty = Penalty(alpha, window, target_len, space)
        super().__init__(tgt_dict, penalty=penalty, prompt_len=prompt_len, eos=eos)
