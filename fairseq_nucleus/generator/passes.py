"""A sentence is decoded in one pass or, where a bound pays for itself, in passes of growing width."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..search import BeamSearch
from ..settings.generator import GeneratorSettings
from .batch import Batch
from .pool import Prefixes

SCOUTING_CAPS = (2, 16)
# A pass goes this far below the last one's bound, so that it finds that result again, with its true ranks,
# however the products round.
_SLACK = 1e-3


class Hypothesis(NamedTuple):
    tokens: np.ndarray  # with EOS, without the start symbol
    token_scores: np.ndarray
    score: float  # reranked, if reranking is on
    model_score: float
    max_rank: int
    widths: list[int]  # of the pass that found it

    @classmethod
    def of(cls, ended: Prefixes, row: int, length: int, score: float, widths: list[int]) -> Hypothesis:
        tokens, token_scores = ended.tokens[row, -length:].copy(), ended.token_scores[row, -length:].copy()
        return cls(
            tokens, token_scores, float(score), float(ended.model_scores[row]), int(ended.max_ranks[row]), widths
        )


@dataclass
class Outcome:
    """What is known of one sentence."""

    hypotheses: list[Hypothesis] = field(default_factory=list)  # best first
    rows: int = 0
    exact: bool | None = None


@dataclass(frozen=True)
class Policy:
    """Which of the stopping and bounding rules hold for a search and its settings."""

    cap: int
    nbest: int
    length_power: float  # finished hypotheses compare by score / length ** this
    stops_on_count: bool  # fairseq's rule: the first `beam` to finish
    bounds_sentences: bool  # stop once no live prefix can enter the n best
    bounds_prefixes: bool  # drop each prefix that cannot; this also allows a proof

    @classmethod
    def of(cls, search: BeamSearch, settings: GeneratorSettings, cap: int) -> Policy:
        scores_fall = settings.unk_penalty >= 0 and settings.lm_weight >= 0
        on_score = search.stops_on_score and settings.unnormalized
        return cls(
            cap=cap,
            nbest=cap if search.cap_setting else settings.nbest,
            length_power=0.0 if settings.unnormalized else settings.len_penalty,
            stops_on_count=not on_score,
            bounds_sentences=scores_fall,
            bounds_prefixes=scores_fall and on_score and search.prefixes_are_independent,
        )

    @property
    def caps(self) -> list[int]:
        """Of the passes."""
        scouting = {max(cap, self.nbest) for cap in SCOUTING_CAPS} if self.bounds_prefixes else set()
        return [*sorted(cap for cap in scouting if 4 * cap <= self.cap), self.cap]


class Request:
    """One of the caller's batches, on its way."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.unfinished = batch, len(batch)
        self.outcomes = [Outcome() for _ in range(len(batch))]


@dataclass
class Pass:
    request: Request
    place: int
    caps: list[int]  # its own, then those of the passes that may follow
    floor: float = -np.inf  # prefixes below it are dropped
    upper: float = np.inf  # no sequence that the earlier passes missed scores more
    found: list[Hypothesis] = field(default_factory=list)  # in the order of finishing
    widths: list[int] = field(default_factory=list)  # at each step

    @property
    def source_length(self) -> int:
        return int(self.request.batch.source_lengths[self.place])

    def anew(self) -> Pass:
        return Pass(self.request, self.place, self.caps, self.floor, self.upper)

    def end(self, best_cut: float, policy: Policy) -> Pass | None:
        """Add to the sentence's outcome, and return the next pass if a wider one might do better."""
        outcome, upper = self.request.outcomes[self.place], min(self.upper, best_cut)
        outcome.rows += sum(self.widths)
        outcome.hypotheses = best = _merge(self.found, outcome.hypotheses)[: policy.nbest]
        if policy.bounds_prefixes and best:
            outcome.exact = bool(upper <= best[0].score)
        bound = best[-1].score if len(best) == policy.nbest else -np.inf
        if self.caps[1:] and best_cut > bound:
            return Pass(self.request, self.place, self.caps[1:], bound - _SLACK, upper)
        return None


def _merge(new: list[Hypothesis], old: list[Hypothesis]) -> list[Hypothesis]:
    seen = {hypothesis.tokens.tobytes() for hypothesis in new} if old else set()
    return sorted(new + [h for h in old if h.tokens.tobytes() not in seen], key=lambda h: -h.score)
