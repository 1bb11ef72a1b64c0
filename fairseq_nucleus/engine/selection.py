"""Runs a search on a frontier, and brings its ranking to the host with as few waits as the search allows."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import devices
from ..backports import zip
from ..search import BeamSearch, Frontier, PrefixRule
from ..search.beam import FIRST_WIDTH, enough_tokens
from ..search.diversity import DiverseGroups, DiverseSiblings
from ..search.topk import Shortlist, in_order

_GROWTH = 4


class Ranking(NamedTuple):
    """The first five are [S, K], as in `Candidates`."""

    scores: np.ndarray
    parents: np.ndarray
    tokens: np.ndarray
    token_scores: np.ndarray
    model_lprobs: np.ndarray
    has_nan: np.ndarray  # [R]


class Selection:
    """On an accelerator it first tries shortlists of a fixed size, and repeats the step if one was too short."""

    def __init__(self, search: BeamSearch, diversity: DiverseGroups | DiverseSiblings | None = None) -> None:
        self._search, self.diversity = search, diversity
        self._expected_nucleus = Frontier.expected_nucleus  # It grows until no step needs repeating.
        needs_device = search.overrides("keep_per_sentence") and not search.ranks_on_host
        self._ranks_on_host = not (
            diversity or needs_device or search.overrides("choose") or search.overrides("select")
        )

    def __call__(self, frontier: Frontier, cap: int) -> Ranking:
        frontier.expected_nucleus = self._expected_nucleus
        if not frontier.may_wait:
            found = (self._rank_on_host if self._ranks_on_host else self._select)(frontier, cap)
            if found is not None:
                return found
            frontier = replace(frontier, may_wait=True, deferred_checks=[])
        found = self._select(frontier, cap)
        assert found is not None
        return found

    def _select(self, frontier: Frontier, cap: int) -> Ranking | None:
        """None if a shortlist was too short."""
        lprobs = frontier.lprobs
        if self.diversity is None:
            found = self._search.select(frontier, cap)
        else:
            penalized = frontier if self._search.penalty is None else self._search.penalty.apply(frontier)
            found = self.diversity.choose(self._search, penalized, cap)
        # A row with any NaN has nothing else, apart from its bans. If its first and last token are both banned,
        # a NaN is chosen.
        edges = lprobs[:, :: lprobs.shape[1] - 1]
        arrays = devices.to_host(*found, lprobs[found.parents, found.tokens], edges, *frontier.deferred_checks)
        (*columns, edge_values), deferred_checks = arrays[: len(Ranking._fields)], arrays[len(Ranking._fields) :]
        ranking = Ranking._make([*columns, np.isnan(edge_values).any(1)])
        ranking.has_nan[ranking.parents[np.isnan(ranking.scores)]] = True
        return None if self._was_too_short(deferred_checks) else ranking

    def _rank_on_host(self, frontier: Frontier, cap: int) -> Ranking | None:
        """The device only lists each row's best tokens: ranking so few takes many launches, and little arithmetic."""
        search, vocab = self._search, frontier.lprobs.shape[1]
        penalized = frontier if search.penalty is None else search.penalty.apply(frontier)
        rule = search.keep_per_prefix(penalized)
        values, tokens = penalized.lprobs.topk(min(enough_tokens(cap, frontier.ends), vocab))
        wanted = {"values": values, "tokens": tokens, "scores": frontier.scores}
        if penalized is not frontier:
            wanted["model"] = frontier.lprobs.gather(1, tokens)
        if search.overrides("keep_per_sentence"):
            wanted["log_mass"] = penalized.log_mass
        if rule is not None:
            wanted.update({name: part for name, part in rule._asdict().items() if part is not None})
        arrays = devices.to_host(*wanted.values(), *frontier.deferred_checks)
        if self._was_too_short(arrays[len(wanted) :]):
            return None

        copies = dict(zip(wanted, map(torch.from_numpy, arrays), strict=False))
        on_host = replace(
            frontier,
            rows=frontier.rows.on_host(),
            scores=copies["scores"],
            known_log_mass=copies.get("log_mass"),
            may_wait=True,
        )
        values, tokens, listed = copies["values"], copies["tokens"], values.shape[1]

        def best_tokens(rows: Any, width: int) -> Shortlist:
            """Most rows need only their first few, and sorting all would grow with the square of the cap."""
            return in_order(values[rows, :width], tokens[rows, :width])

        rule = None if rule is None else PrefixRule(copies["size"], copies.get("shift"))
        first = best_tokens(slice(None), FIRST_WIDTH)
        found, unsure = search.choose_widening(on_host, first, best_tokens, listed, rule, cap)
        if listed < vocab and unsure.any():
            return None
        model, present = copies.get("model", values), found.scores > -math.inf
        model_lprobs, rows = found.token_scores.clone(), found.parents[present]
        if rule is not None or model is not values:
            model_lprobs[present] = model[rows, (tokens[rows] == found.tokens[present][:, None]).byte().argmax(1)]
        has_nan = model[:, 0].isnan() | values[:, 0].isnan()  # topk puts a NaN first.
        return Ranking(*(column.numpy() for column in (*found, model_lprobs, has_nan)))

    def _was_too_short(self, deferred_checks: list[np.ndarray]) -> bool:
        if any(deferred_checks):
            self._expected_nucleus *= _GROWTH
        return any(deferred_checks)
