"""One pass's account of a batch: the cap, the finished hypotheses, the bounds and when to stop."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..rows import Rows
from ..search import BeamSearch
from ..settings.generator import GeneratorSettings
from .pool import Extensions, Prefixes


@dataclass
class Hypothesis:
    tokens: np.ndarray  # with EOS, without the start symbol
    token_scores: np.ndarray
    score: float  # reranked, if reranking is on
    model_score: float
    max_rank: int
    widths: list[int]  # of the pass that found it

    @classmethod
    def of(cls, ended: Prefixes, row: int, score: float, widths: list[int]) -> Hypothesis:
        token_scores = ended.token_scores[row]
        tokens, path = ended.tokens[row, -len(token_scores) :], (int(ended.max_ranks[row]), widths)
        return cls(tokens, token_scores, float(score), float(ended.model_scores[row]), *path)


@dataclass(frozen=True)
class Policy:
    """Which of the stopping and bounding rules hold for a search and its settings."""

    length_power: float  # finished hypotheses compare by score / length ** this
    stops_on_count: bool  # fairseq's rule: the first `beam` to finish
    bounds_sentences: bool  # stop once no live prefix can enter the n best
    bounds_prefixes: bool  # drop each prefix that cannot; this also allows a proof

    @classmethod
    def of(cls, search: BeamSearch, settings: GeneratorSettings) -> Policy:
        scores_fall = settings.unk_penalty >= 0 and settings.lm_weight >= 0
        on_score = search.stops_on_score and settings.unnormalized
        return cls(
            length_power=0.0 if settings.unnormalized else settings.len_penalty,
            stops_on_count=not on_score,
            bounds_sentences=scores_fall,
            bounds_prefixes=scores_fall and on_score and search.prefixes_are_independent,
        )


class Ledger:
    """Arrays have one entry for each of the batch's B sentences. Prefixes below `floors` are dropped."""

    def __init__(
        self, policy: Policy, cap: int, nbest: int, ends: tuple[int, ...], limits: np.ndarray, floors: np.ndarray
    ) -> None:
        self.policy, self.cap, self.ends, self.limits, self.floors = policy, cap, ends, limits, floors
        self.best = np.full((len(limits), nbest), -np.inf)  # the n best finished scores, best first
        self.best_cut = np.full(len(limits), -np.inf)  # the best score that the cap has cut
        self._finished = np.zeros(len(limits), int)
        self._kept: list[tuple[np.ndarray, np.ndarray, Prefixes]] = []
        self._decoded: list[Rows] = []

    def settle(self, rows: Rows, prefixes: Prefixes, found: Extensions) -> np.ndarray:
        """Finish what ends, and say which candidates [S, K] stay live."""
        self._decoded.append(Rows(rows.sentences, rows.widths, rows.device))  # without its device tensors
        sentences, policy, length = rows.sentences, self.policy, prefixes.token_scores.shape[1] + 1
        present = found.scores > -np.inf
        ends = present & (found.tokens[..., None] == self.ends).any(2)
        live = present & ~ends
        live &= live.cumsum(1) <= self.cap
        ends[:, self.cap :] = False
        cut = np.where(live | ends, -np.inf, found.scores).max(1)
        self.best_cut[sentences] = np.maximum(self.best_cut[sentences], cut)

        if policy.stops_on_count:
            ends &= self._finished[sentences, None] + ends.cumsum(1) <= self.cap
            self._finished[sentences] += ends.sum(1)
            live &= self._finished[sentences, None] < self.cap
        if ends.any():
            final = np.where(ends, found.scores / np.float64(length) ** policy.length_power, -np.inf)
            merged = -np.sort(-np.column_stack([self.best[sentences], final]))
            self.best[sentences] = merged[:, : self.best.shape[1]]
            ends &= final >= self.best[sentences, -1:]
            self._kept.append((sentences[ends.nonzero()[0]], final[ends], prefixes.extend(found.pick(ends), 1)))

        if policy.bounds_sentences:
            # Scores are negative and only fall, so the kindest length gives a prefix's best possible end.
            kindest = self.limits[sentences, None] + 1.0 if policy.length_power > 0 else length + 1.0
            hopeful = live & (found.scores / kindest**policy.length_power > self.best[sentences, -1:])
            if policy.bounds_prefixes:
                return hopeful & (found.scores >= self.floors[sentences, None])
            live &= hopeful.any(1, keepdims=True)
        return live

    def results(self) -> tuple[list[list[Hypothesis]], list[list[int]]]:
        """Each sentence's hypotheses in the order of finishing, and its width at each step."""
        widths: list[list[int]] = [[] for _ in self.limits]
        for rows in self._decoded:
            for sentence, width in zip(rows.sentences.tolist(), rows.widths.tolist(), strict=True):
                widths[sentence].append(width)
        hypotheses: list[list[Hypothesis]] = [[] for _ in self.limits]
        for sentences, finals, ended in self._kept:
            for i in np.flatnonzero(finals >= self.best[sentences, -1]).tolist():
                hypotheses[sentences[i]].append(Hypothesis.of(ended, i, finals[i], widths[sentences[i]]))
        return hypotheses, widths
