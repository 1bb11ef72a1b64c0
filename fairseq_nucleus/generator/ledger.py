"""The account of the sentences being decoded: the cap, the finished hypotheses, the bounds and when to stop."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ..backports import zip
from ..rows import Rows
from .batch import Batch
from .passes import Hypothesis, Pass, Policy
from .pool import Extensions, Prefixes


@dataclass
class Ledger:
    """Arrays have one entry for each of the batch's B sentences."""

    policy: Policy
    ends: tuple[int, ...]
    batch: Batch  # without its source
    passes: list[Pass]
    steps: np.ndarray  # taken so far
    caps: np.ndarray
    floors: np.ndarray
    best: np.ndarray  # [B, nbest] the best finished scores, best first
    best_cut: np.ndarray  # the best score that the cap has cut
    finished: np.ndarray

    @classmethod
    def open(cls, policy: Policy, ends: tuple[int, ...], batch: Batch, passes: list[Pass]) -> Ledger:
        count = len(passes)
        return cls(
            policy=policy,
            ends=ends,
            batch=batch.without_source(),
            passes=passes,
            steps=np.zeros(count, int),
            caps=np.array([own.caps[0] for own in passes]),
            floors=np.array([own.floor for own in passes]),
            best=np.full((count, policy.nbest), -np.inf),
            best_cut=np.full(count, -np.inf),
            finished=np.zeros(count, int),
        )

    def join(self, places: np.ndarray, other: Ledger) -> Ledger:
        """Our sentences at `places`, then its own."""
        names = [field.name for field in fields(self) if isinstance(getattr(self, field.name), np.ndarray)]
        columns: dict[str, Any] = {n: np.concatenate([getattr(self, n)[places], getattr(other, n)]) for n in names}
        passes = [self.passes[place] for place in places] + other.passes
        return replace(self, batch=Batch.joined([self.batch.pick(places), other.batch]), passes=passes, **columns)

    def count(self, decoded: Rows) -> None:
        for sentence, width in zip(decoded.sentences.tolist(), decoded.widths.tolist(), strict=True):
            self.passes[sentence].widths.append(width)

    def settle(self, rows: Rows, prefixes: Prefixes, found: Extensions) -> np.ndarray:
        """Take one step: finish what ends, and say which candidates [S, K] stay live."""
        sentences, policy = rows.sentences, self.policy
        self.steps[sentences] += 1
        length, cap = self.steps[sentences, None].astype(float), self.caps[sentences, None]
        present = found.scores > -np.inf
        ends = present & (found.tokens[..., None] == self.ends).any(2)
        live = present & ~ends
        live &= live.cumsum(1) <= cap
        ends &= np.arange(ends.shape[1]) < cap
        cut = np.where(live | ends, -np.inf, found.scores).max(1)
        self.best_cut[sentences] = np.maximum(self.best_cut[sentences], cut)

        if policy.stops_on_count:
            ends &= self.finished[sentences, None] + ends.cumsum(1) <= cap
            self.finished[sentences] += ends.sum(1)
            live &= self.finished[sentences, None] < cap
        if ends.any():
            self._finish(
                sentences, prefixes, found, np.where(ends, found.scores / length**policy.length_power, -np.inf)
            )

        if policy.bounds_sentences:
            # Scores are negative and only fall, so the kindest length gives a prefix's best possible end.
            kindest = self.batch.limits[sentences, None] + 1.0 if policy.length_power > 0 else length + 1
            hopeful = live & (found.scores / kindest**policy.length_power > self.best[sentences, -1:])
            if policy.bounds_prefixes:
                return hopeful & (found.scores >= self.floors[sentences, None])
            live &= hopeful.any(1, keepdims=True)
        return live

    def _finish(self, sentences: np.ndarray, prefixes: Prefixes, found: Extensions, final: np.ndarray) -> None:
        merged = -np.sort(-np.column_stack([self.best[sentences], final]))
        self.best[sentences] = merged[:, : self.best.shape[1]]
        kept = (final > -np.inf) & (final >= self.best[sentences, -1:])
        ended = prefixes.extend(found.pick(kept), 1)
        for row, (sentence, score) in enumerate(zip(sentences[kept.nonzero()[0]], final[kept], strict=True)):
            own = self.passes[sentence]
            own.found.append(Hypothesis.of(ended, row, int(self.steps[sentence]), score, own.widths))
