"""One pass over a batch: advance the live prefixes until none is left, within the row budget."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from .. import devices
from ..decoders import DecoderState, Prediction
from ..errors import DecodingError
from ..rows import Rows
from ..search import BeamSearch, Frontier
from .allowed import AllowedTokens
from .batch import Batch
from .ledger import Ledger
from .pool import Extensions, Pool, Prefixes

logger = logging.getLogger("fairseq_nucleus")

PROGRESS_SECONDS = 30.0


@dataclass
class Loop:
    search: BeamSearch
    allowed: AllowedTokens
    vocab_size: int
    fused_lm: bool
    max_rows: int
    widest_alone: int = 0  # the most rows that one sentence has needed above the budget
    _last_logged: float = field(default_factory=time.monotonic)

    @property
    def wants_logits(self) -> bool:
        return self.search.penalty is not None and self.search.penalty.space == "logits"

    def run(self, batch: Batch, root: DecoderState, rows: Rows, ledger: Ledger) -> None:
        """Decode the sentences of `rows`. `root` has one row for each sentence of the batch, and is kept."""
        total = len(rows.sentences)
        waiting = [
            Pool(rows, Prefixes.starting_with(batch.context[rows.sentences]), root, rows.sentences, shares_state=True)
        ]
        while waiting:
            pool = waiting.pop()
            if pool.rows.count > self.max_rows:
                if len(pool.rows.sentences) > 1:
                    waiting += reversed(pool.halves())  # one half is held back until the other has finished
                    continue
                self.widest_alone = max(self.widest_alone, pool.rows.count)
            pool = self._step(batch, pool, ledger)
            if pool.rows.count:
                waiting.append(pool)
            if time.monotonic() - self._last_logged >= PROGRESS_SECONDS:
                self._last_logged = time.monotonic()
                done = total - sum(len(pool.rows.sentences) for pool in waiting)
                logger.info(f"batch at cap {ledger.cap}: {done} of {total} sentences done, {pool.rows.count} rows live")

    def _step(self, batch: Batch, pool: Pool, ledger: Ledger) -> Pool:
        rows, prefixes = pool.rows, pool.prefixes
        state = pool.state.select(rows.tensor(pool.parents), rows, keep_original=pool.shares_state)
        tokens, scores = rows.tensor(prefixes.tokens), rows.tensor(prefixes.scores)
        predict = state.advance(tokens, rows)
        widths, survivors = [], []
        for block, span in rows.blocks(devices.rows_at_once(rows.device, self.vocab_size)):
            prediction = predict(span, self.allowed.settings.temperature, self.wants_logits)
            found = self._candidates(batch, block, prediction, tokens[span], scores[span], ledger.cap)
            found = found._replace(parents=found.parents + span.start)
            live = ledger.settle(block, prefixes, found)
            widths.append(live.sum(1))
            survivors.append(found.pick(live))
        width, kept = np.concatenate(widths), Extensions(*map(np.concatenate, zip(*survivors, strict=True)))
        rows = Rows(rows.sentences[width > 0], width[width > 0], rows.device)
        return Pool(rows, prefixes.extend(kept, rows.ranks + 1), state, kept.parents)

    def frontier(self, batch: Batch, rows: Rows, prediction: Prediction, tokens: Tensor, scores: Tensor) -> Frontier:
        """What the search sees: `prediction`, with only the allowed tokens left."""
        log_mass = self.allowed.apply(prediction.lprobs, tokens, rows, batch)
        return Frontier(
            rows,
            prediction.lprobs,
            scores,
            tokens,
            self.allowed.eos,
            prompt_lengths=rows.tensor(batch.forced_lengths[rows.owners]),
            given=batch.given,
            other_ends=self.allowed.ends[1:],
            tags=batch.tags,
            seeds=None if batch.seeds is None else batch.seeds[rows.sentences],
            logit_offset=prediction.logit_offset,
            known_log_mass=None if self.fused_lm else log_mass,
            patient=devices.is_host(rows.device),
        )

    def _candidates(
        self, batch: Batch, rows: Rows, prediction: Prediction, tokens: Tensor, scores: Tensor, cap: int
    ) -> Extensions:
        lprobs = prediction.lprobs
        broken = lprobs[:, 0].isnan()
        frontier = self.frontier(batch, rows, prediction, tokens, scores)
        while True:
            found = self.search.select(frontier, cap)
            doubts = torch.stack([broken.any(), *frontier.doubts])
            *columns, is_broken, doubted = devices.to_host(*found, lprobs[found.parents, found.tokens], broken, doubts)
            if not doubted.any():
                return Extensions(*columns)
            refuse_nan(batch, frontier, is_broken)
            frontier = replace(frontier, patient=True, doubts=[])


def refuse_nan(batch: Batch, frontier: Frontier, is_broken: np.ndarray) -> None:
    if is_broken.any():
        raise DecodingError(
            f"the model gave NaN for {batch.name(frontier.rows.owners[is_broken.argmax()])} at step {frontier.step}. "
            "If you use --fp16, try without it; otherwise check the checkpoint's weights"
        )
