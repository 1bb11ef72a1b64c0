"""fairseq's rules on which tokens may come next."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import devices
from ..rows import Rows
from ..search.frontier import LEAST_SHARE_LEFT, is_any
from ..settings.generator import GeneratorSettings
from .batch import PAD, Batch


class Bans(NamedTuple):
    """What the host knows of a step beforehand. Cells are places in the flattened [R, V] log-probabilities."""

    cells: np.ndarray
    short_rows: np.ndarray  # which may not end yet
    forced_rows: np.ndarray
    forced_cells: np.ndarray


@dataclass
class AllowedTokens:
    settings: GeneratorSettings
    vocab_size: int
    unk: int
    ends: tuple[int, ...]

    def bans(self, rows: Rows, batch: Batch, steps: np.ndarray) -> Bans:
        """For rows at `steps` [R]."""
        owners, starts = rows.owners, np.arange(rows.count) * self.vocab_size
        forced, within = np.full(rows.count, PAD), steps < batch.forced.shape[1]
        forced[within] = batch.forced[owners[within], steps[within]]
        forced[steps >= batch.limits[owners]] = self.ends[0]
        forced_rows, short_rows = np.flatnonzero(forced != PAD), np.flatnonzero(steps < batch.min_lengths[owners])
        cells = np.concatenate([starts + PAD, (starts[short_rows, None] + self.ends).ravel()])
        return Bans(cells, short_rows, forced_rows, starts[forced_rows] + forced[forced_rows])

    def apply(self, lprobs: Tensor, tokens: Tensor, rows: Rows, bans: Bans) -> Tensor | None:
        """Set the other tokens' `lprobs` [R, V] to -inf.

        Returns the log of the share of each row's mass that is left [R], where that saves a sum over the
        vocabulary, given that the rows summed to one.
        """
        settings, flat = self.settings, lprobs.view(-1)
        saves_a_sum = devices.is_host(rows.device) and not (settings.unk_penalty or settings.no_repeat_ngram_size)
        short, left = torch.from_numpy(bans.short_rows), None
        if saves_a_sum:
            left = 1 - lprobs[:, PAD].exp()
            if len(short):
                left[short] -= lprobs[:, list(self.ends)][short].exp().sum(1)
        if settings.unk_penalty:
            lprobs[:, self.unk].sub_(settings.unk_penalty)
        if len(bans.forced_rows):
            # A forced token overrules the rules below: a prompt may repeat itself, and the limit must end it.
            forced_lprobs = flat.index_select(0, rows.tensor(bans.forced_cells))
        flat.index_fill_(0, rows.tensor(bans.cells), -math.inf)
        if 0 < settings.no_repeat_ngram_size <= tokens.shape[1]:
            self._block_ngrams(lprobs, tokens)
        log_mass = None if left is None else left.log()
        if left is not None and log_mass is not None and len(unsure := torch.nonzero(left < LEAST_SHARE_LEFT)[:, 0]):
            log_mass[unsure] = lprobs[unsure].logsumexp(1)
        if len(bans.forced_rows):
            lprobs.index_fill_(0, rows.tensor(bans.forced_rows), -math.inf)
            flat.index_copy_(0, rows.tensor(bans.forced_cells), forced_lprobs)
            if log_mass is not None:
                log_mass[rows.tensor(bans.forced_rows)] = forced_lprobs
        return log_mass

    def _block_ngrams(self, lprobs: Tensor, tokens: Tensor) -> None:
        size = self.settings.no_repeat_ngram_size
        ngrams = tokens.unfold(1, size, 1)  # [R, N, size]
        context = tokens[:, None, tokens.shape[1] - size + 1 :]
        others = (ngrams[..., :-1] != context).any(2) | is_any(ngrams[..., -1], self.ends)
        # Those ban pad again, which keeps the shapes fixed.
        lprobs.scatter_(1, ngrams[..., -1].masked_fill(others, PAD), -math.inf)
