"""The beams of the running requests, in arrays. A step works on all of them at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..backports import zip
from ..conventions import PAD
from ..prefix import Prefix
from ..rows import object_array, ranges
from ..rules.builtin import NO_TOKEN
from ..runner.interface import RunnerState
from .request import Request

# What a step needs to know of each request. `_entry_of` fills in one.
_ENTRY = np.dtype(
    [
        ("steps", int),
        ("forward_passes", int),  # With drafts, there are fewer of these.
        ("finished", int),  # hypotheses, with those too poor to keep
        ("bound", float),  # the score that a hypothesis must beat to be kept
        ("best_cut", float),  # the best score that the cap has cut
        ("floor", float),  # Prefixes that score less are dropped.
        ("cap", int),
        ("least", int),  # tokens before an end
        ("limit", int),  # likewise
        ("free_end", float),  # Under --match-source-len, the output ends at this length, at no cost.
        ("forced", int),  # the steps that `Request.forced` spans
        ("unchosen", int),  # the tokens that it forces
        ("context", int),  # tokens before the output
        ("prefill", int),  # how many of those the first forward pass reads
        ("number", int),
        ("seed", int),
        ("kind", int),  # Requests of one kind can share a call of their search.
        ("looks_ahead", bool),
        ("shares_rows_until", float),  # Before this step, equal prefixes share a row of the forward pass.
        ("has_rules", bool),  # that are asked about each prefix
        ("is_streamed", bool),
    ],
    align=True,
)


def _entry_of(request: Request) -> tuple[Any, ...]:
    search, guide = request.params.search, request.guide
    reads_prompt_once = len(request.context) > 1 and not search.looks_ahead
    return (
        *(0, 0, 0, -math.inf, -math.inf, request.floor, request.caps[0]),
        *(request.least, request.limit, request.free_end),
        *(len(request.forced), len(request.forced) - request.forced.count(PAD)),
        *(len(request.context), request.prefill, request.number, request.seed),
        id(request.params) + (0 if guide is None else 1 + bool(guide.wanted)),
        search.looks_ahead,
        math.inf if search.shares_rows else reads_prompt_once,
        bool(request.rules_in_force),
        request.on_settled is not None,
    )


class BeamRows(NamedTuple):
    """One row for each of R prefixes. Both matrices have the newest token in their last column."""

    tokens: np.ndarray  # [R, context + steps] with NO_TOKEN to the left of a shorter row
    token_scores: np.ndarray  # [R, steps]
    scores: np.ndarray
    model_scores: np.ndarray
    max_ranks: np.ndarray
    states: np.ndarray  # of objects, as `Prefix.state`
    progress: np.ndarray  # of objects, as `Prefix.progress`
    origins: np.ndarray  # each one's row in the latest forward pass, or its parent's if that pass came before it

    def take(self, rows: np.ndarray) -> BeamRows:
        return BeamRows._make([column.take(rows, 0) for column in self])


@dataclass(eq=False)
class BeamTable:
    """S requests and their R prefixes. A request's rows are adjacent, the best first."""

    requests: np.ndarray  # [S] of objects
    entries: np.ndarray  # [S] of `_ENTRY`
    widths: np.ndarray  # [S] A request whose pass is over has no rows.
    rows: BeamRows
    cache: RunnerState | None = None  # The runner's state of each row's past. It is None during a step.

    @classmethod
    def begin(cls, requests: list[Request], cache: RunnerState) -> BeamTable:
        """Each gets the empty prefix, once for each state that its search starts with. `cache` has one row each."""
        entries = np.array(list(map(_entry_of, requests)), _ENTRY)
        states = [request.params.initial_states() for request in requests]
        widths = np.array(list(map(len, states)))
        owners, count = np.arange(len(requests)).repeat(widths), widths.sum()
        contexts = np.full((len(requests), entries["context"].max()), NO_TOKEN, np.int32)
        for row, request in zip(contexts, requests, strict=True):
            row[-len(request.context) :] = request.context
        rows = BeamRows(
            tokens=contexts[owners],
            token_scores=np.zeros((count, 0), np.float32),
            scores=np.zeros(count),
            model_scores=np.zeros(count),
            max_ranks=np.ones(count, int),
            states=object_array([state for of_request in states for state in of_request]),
            progress=np.empty(count, object),
            origins=owners,
        )
        return cls(object_array(requests), entries, widths, rows, cache.take(owners))

    @classmethod
    def join(cls, tables: Sequence[BeamTable]) -> BeamTable:
        first, *others = tables
        if not others:
            return first
        return cls(
            np.concatenate([table.requests for table in tables]),
            np.concatenate([table.entries for table in tables]),
            np.concatenate([table.widths for table in tables]),
            BeamRows._make(map(_stacked, zip(*(table.rows for table in tables), strict=True))),
            first.cache and first.cache.join([table.cache for table in others]),
        )

    @property
    def owners(self) -> np.ndarray:
        """[R] the place of each row's request."""
        return np.arange(len(self.widths)).repeat(self.widths)

    def rows_of(self, places: np.ndarray) -> np.ndarray:
        """The rows of the requests at these places."""
        return ranges((self.widths.cumsum() - self.widths)[places], self.widths[places])

    def take(self, places: np.ndarray) -> BeamTable:
        rows = self.rows_of(places)
        cache = self.cache and self.cache.take(rows)
        return BeamTable(self.requests[places], self.entries[places], self.widths[places], self.rows.take(rows), cache)

    def keep_rows(self, rows: np.ndarray) -> None:
        """During a step. They must be in the order of their requests."""
        self.widths, self.rows = np.bincount(self.owners[rows], minlength=len(self.widths)), self.rows.take(rows)

    def remove(self, is_leaving: np.ndarray) -> list[Request]:
        """Returns those requests, each with what it needs to know of its pass."""
        leaving, entries = self.requests[is_leaving].tolist(), self.entries[is_leaving]
        notes = entries[["steps", "forward_passes", "best_cut"]].tolist()
        for request, (steps, forward_passes, best_cut) in zip(leaving, notes, strict=True):
            request.most_steps = max(request.most_steps, steps)
            request.forward_passes, request.best_cut = forward_passes, best_cut
        if self.widths[is_leaving].any():
            rows = np.flatnonzero(~is_leaving.repeat(self.widths))
            self.rows, self.cache = self.rows.take(rows), self.cache and self.cache.take(rows)
        stays = ~is_leaving
        self.requests, self.entries, self.widths = self.requests[stays], self.entries[stays], self.widths[stays]
        return leaving


def _stacked(parts: Sequence[np.ndarray]) -> np.ndarray:
    """One column of several tables. A narrower matrix is filled up on the left."""
    if parts[0].ndim == 1:
        return np.concatenate(parts)
    width, start = max(part.shape[1] for part in parts), 0
    stacked = np.full((sum(map(len, parts)), width), NO_TOKEN, parts[0].dtype)
    for part in parts:
        stacked[start : start + len(part), width - part.shape[1] :] = part
        start += len(part)
    return stacked


class Prefixes(Sequence):
    """A table's rows as they are now. Each `Prefix` is made when it is first asked for, and stays the same object."""

    def __init__(self, table: BeamTable) -> None:
        self._requests, self._rows, self._widths = table.requests, table.rows, table.widths
        self._owners, self._steps = table.owners, table.entries["steps"].copy()
        self._made: dict[int, Prefix] = {}

    def __len__(self) -> int:
        return len(self._owners)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[one] for one in range(len(self))[row]]
        row = range(len(self._owners))[row]
        if row not in self._made:
            rows, owner = self._rows, self._owners[row]
            steps = self._steps[owner]
            self._made[row] = Prefix(
                self._requests[owner].context,
                tuple(rows.tokens[row, rows.tokens.shape[1] - steps :].tolist()),
                tuple(rows.token_scores[row, rows.token_scores.shape[1] - steps :].tolist()),
                float(rows.scores[row]),
                float(rows.model_scores[row]),
                int(rows.max_ranks[row]),
                rows.states[row],
                rows.progress[row],
                row,
            )
        return self._made[row]

    def beams(self, wanted: np.ndarray | None = None) -> Iterator[tuple[Request, list[Prefix]]]:
        """Each request with its prefixes, or those for which `wanted` [S] is true."""
        stops = self._widths.cumsum()
        for place in range(len(stops)) if wanted is None else np.flatnonzero(wanted):
            yield self._requests[place], self[stops[place] - self._widths[place] : stops[place]]
