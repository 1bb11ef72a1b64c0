"""The repetition and EOS penalties of Zhu, Hao and Wang (EMNLP 2023), for use with any search."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..errors import SettingsError
from ..settings import DEFAULT_ALPHA, DEFAULT_SPACE, DEFAULT_WINDOW, check
from .frontier import Frontier


@dataclass(frozen=True)
class Penalty:
    """Weakens recent tokens by `alpha`, and EOS while the text is shorter than `target_len`.

    Cost: a few passes over each row's vocabulary.

    Args:
        window: how many recent tokens are penalized; 0 is none, -1 is all.
        space: which values are weakened: "centered", "logits" or "logprobs".
    """

    alpha: float = DEFAULT_ALPHA
    window: int = DEFAULT_WINDOW
    target_len: int | None = None
    space: str = DEFAULT_SPACE

    def __post_init__(self) -> None:
        check("repetition_penalty", self.alpha)
        check("penalty_window", self.window)
        check("penalty_space", self.space)
        if self.target_len is not None:
            check("penalty_target_len", self.target_len)

    def apply(self, frontier: Frontier) -> Frontier:
        """The same prefixes with penalized distributions, each holding its row's allowed mass."""
        window = frontier.step if self.window == -1 else min(self.window, frontier.step)
        if (self.alpha == 1 or window == 0) and self.target_len is None:
            return frontier
        offset = self._offset(frontier)
        values = frontier.lprobs.clone()
        recent = frontier.tokens[:, frontier.step + 1 - window :]
        # A repeated token is written more than once, with the same value.
        values.scatter_(1, recent, _weaken(values.gather(1, recent), offset, self.alpha))
        if self.target_len is not None:
            generated = frontier.step - frontier.prompt_lengths + torch.zeros_like(frontier.scores)
            factor = (self.alpha * (self.target_len - generated)).clamp_(min=1)[:, None]
            eos = slice(frontier.eos, frontier.eos + 1)
            values[:, eos] = _weaken(values[:, eos], offset, factor)
        log_mass = frontier.log_mass
        torch.log_softmax(values, 1, out=values).add_(log_mass[:, None])
        values.nan_to_num_(nan=-math.inf, neginf=-math.inf)  # a row with no allowed token
        return replace(frontier, lprobs=values, known_log_mass=log_mass)

    def _offset(self, frontier: Frontier) -> Tensor:
        """[R, 1] the penalty's space minus the log-probabilities. The spaces differ only in their zero point."""
        if self.space == "logprobs":
            return torch.zeros_like(frontier.scores)[:, None]
        if self.space == "centered":
            allowed = frontier.lprobs.nan_to_num(neginf=math.nan)
            return -allowed.nanmean(1, keepdim=True)
        if frontier.logit_offset is None:
            raise SettingsError(
                "--penalty-space logits needs the model's logits, which fairseq's SequenceGenerator and an "
                "adaptive softmax do not give: use centered"
            )
        return frontier.logit_offset[:, None]

    def signature(self) -> dict[str, Any]:
        return {
            "alpha": self.alpha,
            "window": self.window,
            "target-len": self.target_len,
            "space": self.space,
        }


def _weaken(lprobs: Tensor, offset: Tensor, factor: Tensor | float) -> Tensor:
    values = lprobs + offset
    return torch.where(values > 0, values / factor, values * factor) - offset
