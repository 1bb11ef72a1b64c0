"""Runs a search on one step's predictions, and brings its candidates to the host with as few waits as it allows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch

from .. import devices
from ..backports import zip
from ..errors import DecodingError
from ..search import BeamSearch, Frontier, PrefixRule
from ..search.beam import enough_tokens, is_ours
from ..search.topk import in_order
from .batch import Batch
from .pool import Extensions

_GROWTH = 4


@dataclass
class Selection:
    search: BeamSearch
    expected_nucleus: int = Frontier.expected_nucleus  # it grows until the steps need not be repeated

    def __post_init__(self) -> None:
        kind = type(self.search)
        self._ranks_on_host = (
            kind.choose is BeamSearch.choose and is_ours(kind.keep_per_sentence) and is_ours(kind.select)
        )

    def __call__(self, batch: Batch, frontier: Frontier, cap: int) -> Extensions:
        frontier.expected_nucleus = self.expected_nucleus
        if not frontier.patient:
            found = (self._rank_on_host if self._ranks_on_host else self._select)(batch, frontier, cap)
            if found is not None:
                return found
        found = self._select(batch, replace(frontier, patient=True, doubts=[]), cap)
        assert found is not None
        return found

    def _select(self, batch: Batch, frontier: Frontier, cap: int) -> Extensions | None:
        """None if an impatient search has doubts."""
        lprobs = frontier.lprobs
        found = self.search.select(frontier, cap)
        # A row with any NaN has nothing else, apart from its bans. Where those leave one token, that is chosen.
        is_broken = lprobs[:, 0].isnan() | lprobs[:, -1].isnan()
        broken, *arrays = devices.to_host(is_broken, *found, lprobs[found.parents, found.tokens], *frontier.doubts)
        extensions = Extensions(*arrays[: len(Extensions._fields)])
        broken[extensions.parents[np.isnan(extensions.scores)]] = True
        refuse_nan(batch, frontier, broken)
        return None if self._has_doubts(arrays[len(Extensions._fields) :]) else extensions

    def _rank_on_host(self, batch: Batch, frontier: Frontier, cap: int) -> Extensions | None:
        """The device only lists each row's best tokens: ranking so few takes many launches, and little arithmetic."""
        search, vocab = self.search, frontier.lprobs.shape[1]
        penalized = frontier if search.penalty is None else search.penalty.apply(frontier)
        rule = search.keep_per_prefix(penalized)
        values, tokens = penalized.lprobs.topk(min(enough_tokens(frontier, cap), vocab), sorted=False)
        wanted = {"values": values, "tokens": tokens, "scores": frontier.scores}
        if penalized is not frontier:
            wanted["model"] = frontier.lprobs.gather(1, tokens)
        if type(search).keep_per_sentence is not BeamSearch.keep_per_sentence:
            wanted["log_mass"] = penalized.log_mass
        if rule is not None:
            wanted.update({name: part for name, part in rule._asdict().items() if part is not None})
        arrays = devices.to_host(*wanted.values(), *frontier.doubts)
        here = dict(zip(wanted, map(torch.from_numpy, arrays), strict=False))
        model = here.get("model", here["values"])
        refuse_nan(batch, frontier, (model.isnan() | here["values"].isnan()).any(1).numpy())
        if self._has_doubts(arrays[len(wanted) :]):
            return None

        shortlist = in_order(here["values"], here["tokens"])
        on_host = replace(
            frontier, rows=frontier.rows.on_host(), scores=here["scores"], known_log_mass=here.get("log_mass")
        )
        listed = torch.full_like(here["scores"], values.shape[1], dtype=torch.long)
        rule = None if rule is None else PrefixRule(here["size"], here.get("shift"))
        found, unsure = search.choose_among(on_host, shortlist, listed, rule, cap)
        if values.shape[1] < vocab and unsure.any():
            return None
        columns = (here["tokens"][found.parents] == found.tokens[..., None]).int().argmax(2)
        return Extensions(*(column.numpy() for column in (*found, model[found.parents, columns])))

    def _has_doubts(self, doubts: list[np.ndarray]) -> bool:
        if any(doubts):
            self.expected_nucleus *= _GROWTH
        return any(doubts)


def refuse_nan(batch: Batch, frontier: Frontier, is_broken: np.ndarray) -> None:
    if is_broken.any():
        row = is_broken.argmax()
        raise DecodingError(
            f"the model gave NaN for {batch.name(frontier.rows.owners[row])} at step {frontier.row_steps[row]}. "
            "If you use --fp16, try --bf16 or neither; otherwise check the checkpoint's weights"
        )
