"""Decodes a batch in one pass or, where a bound pays for itself, in passes of growing width."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch

from ..decoders import Decoder
from ..rows import Rows
from .batch import Batch
from .ledger import Hypothesis, Ledger, Policy
from .loop import Loop

SCOUTING_CAPS = (2, 16)
# A pass goes this far below the last one's bound, so that it finds that result again, with its true ranks,
# however the products round.
_SLACK = 1e-3


@dataclass
class Outcome:
    """What is known of one sentence."""

    hypotheses: list[Hypothesis] = field(default_factory=list)  # best first
    rows: int = 0
    exact: bool | None = None


def decode(
    batch: Batch, decoder: Decoder, loop: Loop, policy: Policy, cap: int, nbest: int, device: torch.device
) -> list[Outcome]:
    pending = np.arange(len(batch))
    root = decoder.start(batch.source, Rows.one_each(pending, device))
    outcomes = [Outcome() for _ in pending]
    floors = np.full(len(batch), -np.inf)
    upper = np.full(len(batch), np.inf)  # no sequence that the passes missed scores more
    for pass_cap in [*_scouting_caps(policy, cap, nbest), cap]:
        ledger = Ledger(policy, pass_cap, nbest, loop.allowed.ends, batch.limits, floors)
        loop.run(batch, root, Rows.one_each(pending, device), ledger)
        found, widths = ledger.results()
        for sentence in pending:
            outcome = outcomes[sentence]
            outcome.rows += sum(widths[sentence])
            outcome.hypotheses = _merge(found[sentence], outcome.hypotheses)[:nbest]
            if policy.bounds_prefixes and outcome.hypotheses:
                upper[sentence] = min(upper[sentence], ledger.best_cut[sentence])
                outcome.exact = bool(upper[sentence] <= outcome.hypotheses[0].score)
        bounds = np.array([o.hypotheses[-1].score if len(o.hypotheses) == nbest else -np.inf for o in outcomes])
        pending = pending[ledger.best_cut[pending] > bounds[pending]]  # a wider pass might do better on these
        floors = bounds - _SLACK
        if not len(pending):
            break
    return outcomes


def _scouting_caps(policy: Policy, cap: int, nbest: int) -> list[int]:
    if not policy.bounds_prefixes:
        return []
    return sorted(narrow for narrow in {max(c, nbest) for c in SCOUTING_CAPS} if 4 * narrow <= cap)


def _merge(new: list[Hypothesis], old: list[Hypothesis]) -> list[Hypothesis]:
    seen = {hypothesis.tokens.tobytes() for hypothesis in new} if old else set()
    return sorted(new + [h for h in old if h.tokens.tobytes() not in seen], key=lambda h: -h.score)
