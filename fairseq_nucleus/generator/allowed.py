"""fairseq's rules on which tokens may come next."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..rows import Rows
from ..search.frontier import is_any
from ..settings.generator import GeneratorSettings
from .batch import Batch


@dataclass
class AllowedTokens:
    settings: GeneratorSettings
    pad: int
    unk: int
    ends: tuple[int, ...]

    @property
    def eos(self) -> int:
        return self.ends[0]

    def apply(self, lprobs: Tensor, tokens: Tensor, rows: Rows, batch: Batch) -> Tensor | None:
        """Set the other tokens' `lprobs` [R, V] to -inf.

        Returns the log of the share of each row's mass that is left [R], where that is known without a sum
        over the vocabulary, given that the rows summed to one.
        """
        settings, step = self.settings, tokens.shape[1] - 1 - batch.given
        forced = np.full(rows.count, self.pad)
        if step < batch.forced.shape[1]:
            forced = batch.forced[rows.owners, step]
        forced = np.where(step >= batch.limits[rows.owners], self.eos, forced)
        forced_rows = np.flatnonzero(forced != self.pad)

        log_mass = torch.log1p(-lprobs[:, self.pad].exp())
        lprobs[:, self.pad] = -math.inf
        if settings.unk_penalty:
            lprobs[:, self.unk] -= settings.unk_penalty
        if len(forced_rows):
            # A forced token overrules the rules below: a prompt may repeat itself, and the limit must end it.
            places = rows.tensor(forced_rows), rows.tensor(forced[forced_rows])
            forced_lprobs = lprobs[places]
        too_short = np.flatnonzero(step < batch.min_lengths[rows.owners])
        for end in self.ends if len(too_short) else ():
            lprobs[slice(None) if len(too_short) == rows.count else rows.tensor(too_short), end] = -math.inf
        if 0 < settings.no_repeat_ngram_size <= tokens.shape[1]:
            self._block_ngrams(lprobs, tokens)
        if len(forced_rows):
            lprobs.index_fill_(0, places[0], -math.inf)
            lprobs[places] = forced_lprobs
            log_mass[places[0]] = forced_lprobs
        only_pad_is_gone = not (len(too_short) or settings.unk_penalty or settings.no_repeat_ngram_size)
        return log_mass if only_pad_is_gone else None

    def _block_ngrams(self, lprobs: Tensor, tokens: Tensor) -> None:
        size = self.settings.no_repeat_ngram_size
        ngrams = tokens.unfold(1, size, 1)  # [R, N, size]
        context = tokens[:, None, tokens.shape[1] - size + 1 :]
        repeats = (ngrams[..., :-1] == context).all(2) & ~is_any(ngrams[..., -1], self.ends)
        # The other n-grams ban pad again, which keeps the shapes fixed.
        lprobs.scatter_(1, ngrams[..., -1].masked_fill(~repeats, self.pad), -math.inf)
