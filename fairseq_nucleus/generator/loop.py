"""One step of a pool: the decoder reads each prefix's last token, the search chooses, and the ledger settles."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import devices
from ..backports import zip
from ..decoders import Prediction
from ..decoders.interface import Predictor
from ..rows import Rows
from ..search import BeamSearch, Frontier
from ..search.beam import is_ours
from .allowed import AllowedTokens, Bans
from .batch import Batch
from .ledger import Ledger
from .pool import Distinct, Extensions, Pool
from .selection import Selection


class Part(NamedTuple):
    """Sentences that the search sees together, and what the host knows of their rows."""

    rows: Rows
    span: slice  # among their block's rows
    steps: np.ndarray  # [S]
    bans: Bans
    scores: np.ndarray  # [R]
    ungenerated: np.ndarray  # [R] the columns of their tokens that they did not generate, given that all took steps


@dataclass
class Loop:
    search: BeamSearch
    allowed: AllowedTokens
    fused_lm: bool
    mixes_steps: bool  # the decoder does
    max_rows: int = 1

    def __post_init__(self) -> None:
        self._select = Selection(self.search)
        self._reads_tokens = bool(
            self.search.penalty or self.allowed.settings.no_repeat_ngram_size or not is_ours(type(self.search))
        )

    @property
    def wants_logits(self) -> bool:
        return self.search.penalty is not None and self.search.penalty.space == "logits"

    def step(self, pool: Pool, ledger: Ledger) -> Pool:
        rows, prefixes, on_host = pool.rows, pool.prefixes, devices.is_host(pool.rows.device)
        # All is planned before the decoder runs, so that one upload carries it.
        blocks = rows.blocks(devices.rows_at_once(rows.device, self.allowed.vocab_size))
        plans = [self._plan(block, span, pool, ledger) for block, span in blocks]
        if self._reads_tokens:
            pool.stage_tokens()
        state, distinct = pool.selected_state(), pool.distinct
        read = prefixes.last[:, None] if self.mixes_steps else prefixes.tokens
        predict = state.advance(torch.from_numpy(read[distinct.firsts]), distinct.rows)
        if pool.has_twins:
            predict = partial(_for_twins, predict, distinct)
        ledger.count(distinct.rows)
        tokens = pool.tokens_on_device() if self._reads_tokens else torch.from_numpy(prefixes.tokens)

        widths, survivors = [], []
        for (_, span), parts in zip(blocks, plans, strict=True):
            lprobs, offset = predict(span, self.allowed.settings.temperature, self.wants_logits)
            for part in parts:
                prediction = Prediction(lprobs[part.span], None if offset is None else offset[part.span])
                frontier = self.frontier(ledger.batch, part, prediction, tokens[span][part.span])
                found = self._select(ledger.batch, frontier, int(ledger.caps[part.rows.sentences].max()))
                found = found._replace(parents=found.parents + span.start + part.span.start)
                live = ledger.settle(part.rows, prefixes, found)
                widths.append(live.sum(1))
                survivors.append(found.pick(live))
        width, kept = np.concatenate(widths), Extensions(*map(np.concatenate, zip(*survivors, strict=True)))
        rows = Rows(rows.sentences[width > 0], width[width > 0], rows.device)
        history = tokens if self._reads_tokens and not (on_host or pool.has_twins) else None
        parents = distinct.of_prefix[kept.parents]
        return Pool(rows, prefixes.extend(kept, rows.ranks + 1), state, parents, pool.has_twins, history=history)

    def _plan(self, block: Rows, span: slice, pool: Pool, ledger: Ledger) -> list[Part]:
        steps, width = ledger.steps[block.sentences], pool.prefixes.tokens.shape[1] - 1
        is_one = self.search.mixes_steps or (steps == steps[0]).all()
        return [
            self.part(ledger.batch, rows, own, ledger.steps[rows.sentences], pool.prefixes.scores[span][own], width)
            for rows, own in ([(block, slice(0, block.count))] if is_one else block.runs(steps))
        ]

    def part(self, batch: Batch, rows: Rows, span: slice, steps: np.ndarray, scores: np.ndarray, width: int) -> Part:
        """`width` is that of the tokens after the start symbol."""
        row_steps = np.repeat(steps, rows.widths)
        ungenerated = batch.forced_lengths[rows.owners] + (width - row_steps if self.search.mixes_steps else 0)
        part = Part(rows, span, steps, self.allowed.bans(rows, batch, row_steps), scores, ungenerated)
        rows.stage(*part.bans, scores, ungenerated)
        return part

    def frontier(self, batch: Batch, part: Part, prediction: Prediction, tokens: Tensor) -> Frontier:
        """What the search sees: `prediction`, with only the allowed tokens left."""
        rows, given, lprobs = part.rows, 0, prediction.lprobs.contiguous()
        if not self.search.mixes_steps:  # as if these sentences had begun together
            given = int(batch.prompt_lengths[rows.sentences].max())
            if (padding := tokens.shape[1] - 1 - given - int(part.steps[0])) > 0:
                tokens = torch.cat([tokens[:, :1], tokens[:, 1 + padding :]], 1)
        log_mass = self.allowed.apply(lprobs, tokens, rows, part.bans)
        return Frontier(
            rows=rows,
            lprobs=lprobs,
            scores=rows.tensor(part.scores),
            tokens=tokens,
            eos=self.allowed.ends[0],
            prompt_lengths=rows.tensor(part.ungenerated),
            seeds=None if batch.seeds is None else batch.seeds[rows.sentences],
            logit_offset=prediction.logit_offset,
            known_log_mass=None if self.fused_lm else log_mass,
            patient=devices.is_host(rows.device),
            given=given,
            other_ends=self.allowed.ends[1:],
            tag=batch.tag,
            steps=part.steps,
        )


def _for_twins(predict: Predictor, distinct: Distinct, span: slice, temperature: float, offsets: bool) -> Prediction:
    """A prediction for each of the prefixes in `span`, from one for each distinct prefix."""
    shared = distinct.of_prefix[span]
    lprobs, offset = predict(slice(int(shared.min()), int(shared.max()) + 1), temperature, offsets)
    copies = distinct.rows.tensor(shared - shared.min())
    return Prediction(lprobs[copies], None if offset is None else offset[copies])
