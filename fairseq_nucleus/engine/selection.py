"""Runs a search on a frontier, and brings its ranking to the host with as few waits as the search allows."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from .. import devices
from ..backports import zip
from ..search import BeamSearch, Frontier, PrefixRule
from ..search.beam import enough_tokens
from ..search.topk import in_order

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

    def __init__(self, search: BeamSearch) -> None:
        self._search = search
        self._expected_nucleus = Frontier.expected_nucleus  # It grows until no step needs repeating.
        needs_device = search.overrides("keep_per_sentence") and not search.ranks_on_host
        self._ranks_on_host = not (needs_device or search.overrides("choose") or search.overrides("select"))

    def __call__(self, frontier: Frontier, cap: int) -> Ranking:
        frontier.expected_nucleus = self._expected_nucleus
        if not frontier.patient:
            found = (self._rank_on_host if self._ranks_on_host else self._select)(frontier, cap)
            if found is not None:
                return found
            frontier = replace(frontier, patient=True, doubts=[])
        found = self._select(frontier, cap)
        assert found is not None
        return found

    def _select(self, frontier: Frontier, cap: int) -> Ranking | None:
        """None if a shortlist was too short."""
        lprobs = frontier.lprobs
        found = self._search.select(frontier, cap)
        # A row with any NaN has nothing else, apart from its bans. If both of these are banned, a NaN is chosen.
        has_nan = lprobs[:, 0].isnan() | lprobs[:, -1].isnan()
        arrays = devices.to_host(*found, lprobs[found.parents, found.tokens], has_nan, *frontier.doubts)
        ranking, doubts = Ranking(*arrays[: len(Ranking._fields)]), arrays[len(Ranking._fields) :]
        ranking.has_nan[ranking.parents[np.isnan(ranking.scores)]] = True
        return None if self._was_too_short(doubts) else ranking

    def _rank_on_host(self, frontier: Frontier, cap: int) -> Ranking | None:
        """The device only lists each row's best tokens: ranking so few takes many launches, and little arithmetic."""
        search, vocab = self._search, frontier.lprobs.shape[1]
        penalized = frontier if search.penalty is None else search.penalty.apply(frontier)
        rule = search.keep_per_prefix(penalized)
        values, tokens = penalized.lprobs.topk(min(enough_tokens(frontier, cap), vocab), sorted=False)
        wanted = {"values": values, "tokens": tokens, "scores": frontier.scores}
        if penalized is not frontier:
            wanted["model"] = frontier.lprobs.gather(1, tokens)
        if search.overrides("keep_per_sentence"):
            wanted["log_mass"] = penalized.log_mass
        if rule is not None:
            wanted.update({name: part for name, part in rule._asdict().items() if part is not None})
        arrays = devices.to_host(*wanted.values(), *frontier.doubts)
        if self._was_too_short(arrays[len(wanted) :]):
            return None

        copies = dict(zip(wanted, map(torch.from_numpy, arrays), strict=False))
        model, shortlist = copies.get("model", copies["values"]), in_order(copies["values"], copies["tokens"])
        on_host = replace(
            frontier, rows=frontier.rows.on_host(), scores=copies["scores"], known_log_mass=copies.get("log_mass")
        )
        listed = torch.full_like(copies["scores"], values.shape[1], dtype=torch.long)
        rule = None if rule is None else PrefixRule(copies["size"], copies.get("shift"))
        found, unsure = search.choose_among(on_host, shortlist, listed, rule, cap)
        if values.shape[1] < vocab and unsure.any():
            return None
        columns = (copies["tokens"][found.parents] == found.tokens[..., None]).int().argmax(2)
        has_nan = (model.isnan() | copies["values"].isnan()).any(1)
        return Ranking(*(column.numpy() for column in (*found, model[found.parents, columns], has_nan)))

    def _was_too_short(self, doubts: list[np.ndarray]) -> bool:
        if any(doubts):
            self._expected_nucleus *= _GROWTH
        return any(doubts)
