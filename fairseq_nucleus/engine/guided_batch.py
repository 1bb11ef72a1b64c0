"""A step of a guided pass. The search chooses as usual, and chooses again wherever the guide vetoes a candidate."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Dict, List

import numpy as np

from .. import devices
from ..backports import zip
from ..prefix import Prefix
from ..rules.spelling import Tokens
from ..search import Frontier
from . import beam
from .banks import Opening, advance_banks
from .guide import Guide, Progress, progress_of
from .request import Request
from .search_batch import SearchBatch

ByRequest = Dict[Request, List[Prefix]]

_LIKELY_END = math.log(0.1)  # Where the end is more likely than this, a term would only trail the sentence.


class GuidedBatch(SearchBatch):
    def _advance(self, frontier: Frontier) -> None:
        self._row_of = {prefix: row for row, prefix in enumerate(self._prefixes)}
        openings = self._openings(frontier)
        ranked, aside = self._rank_with_vetoes(frontier)
        for request, candidates in ranked.items():
            for candidate in (*candidates, *aside[request]):
                request.note(candidate, "")
            if _guide(request).wanted:
                advance_banks(request, _guide(request), candidates + aside[request], openings[request])
            else:
                beam.advance(request, candidates, beyond_cap=aside[request][: request.params.cap])

    def _rank_with_vetoes(self, frontier: Frontier) -> tuple[ByRequest, ByRequest]:
        """The search's candidates once it chooses no vetoed one, and the candidates that were set aside.

        Those end in a banned word, or make a term part of a longer word. They may stay, but only beside their rivals.
        """
        aside: ByRequest = {request: [] for request in self.requests}
        judged: dict[tuple[int, int], Progress] = {}
        while True:
            ranked, cells, rows = self._rank(frontier), [], []
            for request, candidates in ranked.items():
                branches = request.params.branches
                best_of = {candidate.parent: candidate for candidate in reversed(candidates)}
                for candidate in candidates:
                    cell, before = (self._row_of[candidate.parent], candidate.token), progress_of(candidate.parent)
                    if cell not in judged:
                        _guide(request).judge(candidate)
                    candidate.progress = progress = judged.setdefault(cell, candidate.progress)
                    if progress.fault:
                        request.note(candidate, f"vetoed, since {progress.fault}")
                        cells.append(cell)
                        if branches and before.is_pending and best_of[candidate.parent] is candidate:
                            rows.append(cell[0])  # The model meant the banned word itself.
                    elif (progress.is_pending and branches) or not (before.rests or before.met <= progress.met):
                        cells.append(cell)
                        aside[request].append(candidate)
            if not cells:
                return ranked, aside
            frontier = self._without(frontier, np.array(cells), np.array(rows, int))

    def _without(self, frontier: Frontier, cells: np.ndarray, rows: np.ndarray) -> Frontier:
        """`cells` [N, 2] are rows and tokens."""
        flat_cells = cells[:, 0] * frontier.lprobs.shape[1] + cells[:, 1]
        frontier.lprobs.view(-1).index_fill_(0, self.rows.tensor(flat_cells), -math.inf)
        frontier.lprobs.index_fill_(0, self.rows.tensor(rows), -math.inf)
        seeds = frontier.seeds
        if seeds is not None:  # With the same noise, a second draw would favour the vetoed token's neighbours.
            seeds = seeds + (np.isin(np.arange(len(seeds)), self.rows.groups_on_host[cells[:, 0]]) << 40)
        return replace(frontier, known_log_mass=None, seeds=seeds, doubts=[])

    def _openings(self, frontier: Frontier) -> dict[Request, list[Opening]]:
        """The search may prune these, so their log-probabilities are read directly."""
        ways: dict[tuple[Request, Prefix, int], list[tuple[int, Tokens]]] = {}
        for request in self.requests:
            for prefix in request.beam:
                for term, rest in _guide(request).ways_on(prefix):
                    ways.setdefault((request, prefix, rest[0]), []).append((term, rest))
                if (token := _guide(request).next_on_path(prefix)) is not None:
                    ways.setdefault((request, prefix, token), [])
        openings: dict[Request, list[Opening]] = {request: [] for request in self.requests}
        if not ways:
            return openings
        cells = np.array([self._row_of[prefix] * frontier.lprobs.shape[1] + token for _, prefix, token in ways])
        arrays = devices.to_host(frontier.lprobs.view(-1)[self.rows.tensor(cells)], frontier.lprobs[:, frontier.eos])
        lprobs, of_the_end = (array.tolist() for array in arrays)
        for ((request, prefix, token), own), lprob in zip(ways.items(), lprobs, strict=True):
            row = self._row_of[prefix]
            would_trail = _guide(request).path is not None and of_the_end[row] > _LIKELY_END
            if lprob > -math.inf:
                candidate = Prefix(prefix, token, prefix.score + lprob, lprob, self._model_lprob(row, token, lprob))
                openings[request].append(Opening(candidate, [] if would_trail else own))
        return openings


def _guide(request: Request) -> Guide:
    assert request.guide is not None
    return request.guide
