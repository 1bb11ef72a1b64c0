"""Sampling whose draws depend on the seed and the sentence, not on the batch."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Optional

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..backports import Annotated
from ..errors import SettingsError
from ..rows import Rows
from ..settings.generator import GeneratorSettings, fairseqs
from ..settings.registering import register_search
from .beam import BeamSearch
from .frontier import Candidates, Frontier
from .nucleus import row_nuclei


@register_search("sampling", sampling="only")
class SamplingSearch(BeamSearch):
    """Draws `beam` independent samples. As in fairseq, truncation does not rescale the scores.

    Cost: one decoder row for each unfinished sample. It runs in `NucleusGenerator` only.

    Args:
        top_k: comes first, as in transformers, so any other truncation measures its mass among these tokens.
        top_p: the mass of the nucleus.
        seed: by default, drawn from torch's generator.
        common: as for `BeamSearch`.
    """

    name = "sampling"
    draws = True
    mixes_steps, reads_tokens = True, False

    def __init__(
        self,
        tgt_dict: Any,
        top_k: Annotated[
            Optional[int], fairseqs("the k best tokens", at_least=1, flag="--sampling-topk", label="top-k")
        ] = None,
        top_p: Annotated[
            Optional[float],
            fairseqs("the nucleus of this mass", above=0, at_most=1, flag="--sampling-topp", label="top-p"),
        ] = None,
        seed: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(tgt_dict, **common)
        self.top_k, self.top_p = top_k, top_p
        self.seed = int(torch.randint(2**31, ())) if seed is None else seed

    def choose(self, frontier: Frontier, cap: int) -> Candidates:
        if frontier.seeds is None:
            raise SettingsError("SamplingSearch runs in NucleusGenerator only")
        draws, parents = frontier.rows, torch.arange(frontier.rows.count, device=frontier.rows.device)
        copies = np.where(frontier.row_steps == 0, cap, 1)  # the one empty prefix starts every sample
        if copies.max() > 1:
            draws = Rows(draws.sentences, draws.widths * copies[draws.starts], draws.device)
            parents = draws.tensor(np.repeat(np.arange(len(copies)), copies))
        keys = _mix(
            self.seed, np.repeat(frontier.seeds, draws.widths), np.repeat(frontier.row_steps, copies), draws.ranks
        )
        tokens = _draw(self.truncate(self.within_top_k(frontier)), parents, keys, draws)
        token_scores = frontier.lprobs[parents, tokens]
        return Candidates(
            draws.to_grid(frontier.scores[parents] + token_scores, -math.inf),
            *(draws.to_grid(values, 0) for values in (parents, tokens, token_scores)),
        )

    def within_top_k(self, frontier: Frontier) -> Frontier:
        if self.top_k is None:
            return frontier
        best = self.keep_best(frontier, torch.full_like(frontier.scores, self.top_k), self.top_k)
        return replace(frontier, lprobs=best, known_log_mass=None)

    def truncate(self, frontier: Frontier) -> Tensor:
        """[R, V] the log-probabilities to draw from."""
        if self.top_p is None or self.top_p == 1:
            return frontier.lprobs
        sizes, _ = row_nuclei(frontier, self.top_p)
        return self.keep_best(frontier, sizes, int(sizes.max()) if frontier.may_wait else frontier.expected_nucleus)

    @staticmethod
    def keep_best(frontier: Frontier, sizes: Tensor, at_least: int) -> Tensor:
        """Each row's best `sizes` [R] tokens, from a shortlist of `at_least` that many."""
        lprobs, tokens = frontier.shortlist(at_least)
        outside = torch.arange(tokens.shape[1], device=tokens.device) >= sizes[:, None]
        # Noise goes with the token, not its rank, so that rounding in the ranks changes no draw.
        return torch.full_like(frontier.lprobs, -math.inf).scatter_(1, tokens, lprobs.masked_fill(outside, -math.inf))

    @classmethod
    def check_settings(cls, settings: GeneratorSettings) -> None:
        if settings.nbest != settings.beam_size:
            raise SettingsError(
                f"--sampling needs --nbest equal to --beam ({settings.beam_size}), got --nbest {settings.nbest}"
            )


def _draw(lprobs: Tensor, parents: Tensor, keys: np.ndarray, draws: Rows) -> Tensor:
    """The Gumbel-max trick on a block of tokens, then within it: 2 sqrt(V) random numbers, not V."""
    vocab = lprobs.shape[1]
    side = math.isqrt(vocab - 1) + 1
    blocks = F.pad(lprobs, (0, side * side - vocab), value=-math.inf).view(-1, side, side)
    uniform = ((_mix(keys[:, None], np.arange(2 * side)) >> np.uint64(12)) + 0.5) / 2**52
    noise = draws.tensor(-np.log(-np.log(uniform)).astype(np.float32))
    block = (blocks.logsumexp(2)[parents] + noise[:, :side]).argmax(1)
    return block * side + (blocks[parents, block] + noise[:, side:]).argmax(1)


def _mix(*parts: np.ndarray | int) -> np.ndarray:
    """Hash integers, with broadcasting, by SplitMix64's finalizer."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = state + np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return state
