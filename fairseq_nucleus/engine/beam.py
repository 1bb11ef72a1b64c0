"""What becomes of the candidates of a step: the cap, the finished hypotheses, and when a request stops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..backports import zip
from ..prefix import Prefix
from ..rows import is_any, object_array
from .request import Hypothesis, Request
from .table import BeamRows, BeamTable, Prefixes

# A pass goes this far below the last one's bound, so that it finds that result again, with its true ranks,
# however the products round.
_SLACK = 1e-3


class Extensions(NamedTuple):
    """N candidates, each a row of the table with one more token. A request's are adjacent, the best first."""

    owners: np.ndarray  # the places of their requests
    parents: np.ndarray  # rows
    tokens: np.ndarray
    token_scores: np.ndarray
    scores: np.ndarray
    model_scores: np.ndarray
    progress: np.ndarray  # of objects, as `Prefix.progress`

    @classmethod
    def of(cls, candidates: Sequence[Prefix], table: BeamTable) -> Extensions:
        parents, tokens = np.array([(one.row, one.token) for one in candidates], int).reshape(-1, 2).T
        scores = np.array([(one.token_score, one.score, one.model_score) for one in candidates]).reshape(-1, 3).T
        progress = object_array([one.progress for one in candidates])
        return cls._make([table.owners[parents], parents, tokens, *scores, progress])

    def take(self, which: np.ndarray) -> Extensions:
        return Extensions._make([column[which] for column in self])

    def as_prefixes(self, prefixes: Prefixes) -> list[Prefix]:
        columns = self.parents, self.tokens, self.token_scores, self.scores, self.model_scores
        each = zip(*[column.tolist() for column in columns], strict=True)
        return [prefixes[parent].candidate(*candidate) for parent, *candidate in each]


def take_turns(owners: np.ndarray, groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """An order that merges the rankings of a request's groups: each one's best, then each one's second best..."""
    return np.lexsort((-scores, _ranks(groups), owners))


def apply_cap(owners: np.ndarray, is_end: np.ndarray, caps: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """Which candidates stay live, and which finish. An end must rank within its cap."""
    goes_on = ~is_end
    return goes_on & (_count_before(goes_on, owners) < caps), is_end & (_ranks(owners) < caps)


def _ranks(owners: np.ndarray) -> np.ndarray:
    """From 0, among those with the same owner. `owners` is sorted."""
    return np.arange(len(owners)) - owners.searchsorted(owners)


def _count_before(is_counted: np.ndarray, owners: np.ndarray) -> np.ndarray:
    before = is_counted.cumsum() - is_counted
    return before - before[owners.searchsorted(owners)]


def advance(table: BeamTable, prefixes: Prefixes, found: Extensions, is_extra: np.ndarray | None = None) -> None:
    """Replace the beams with the candidates that survive. The requests all have the same `params`.

    A candidate that `is_extra` follows its request's others, and stays beside them whatever the cap.
    """
    params, entries, owners = table.requests[0].params, table.entries, found.owners
    is_end, caps = is_any(found.tokens, params.ends), entries["cap"][owners]
    if params.search.looks_ahead:  # It has the model read an end like any other token, unless there is no choice.
        is_end &= np.bincount(owners)[owners] == 1
    is_live, finishes = apply_cap(owners, is_end, caps)
    if params.shrinks_beam:
        is_live &= _ranks(owners) < caps
        finishes &= _ranks(owners) < caps - entries["finished"][owners]
    if is_extra is not None:
        is_live, finishes = is_live | is_extra, finishes & ~is_extra
    if params.search.looks_ahead:
        widths = np.bincount(owners[is_live | finishes], minlength=len(entries))
        for request, width in zip(table.requests, widths.tolist(), strict=True):
            request.widths.append(width)
    if params.can_prove:
        is_cut = ~(is_live | finishes)
        np.maximum.at(entries["best_cut"], owners[is_cut], found.scores[is_cut])
    if finishes.any():
        _finish_all(table, prefixes, found.take(finishes))
        if params.stops_on_count:
            is_live &= entries["finished"][owners] < caps
    if params.scores_fall and (params.can_prove or entries["finished"].any()):
        is_live = _hopeful(table, found, is_live)
    go_on(table, found.take(is_live))


def go_on(table: BeamTable, live: Extensions) -> None:
    """Make these candidates the beams."""
    entries, next_state = table.entries, table.requests[0].params.search.next_state
    rows, parents = table.rows, live.parents
    entries["steps"] += 1
    states = rows.states[parents]
    if next_state is not None:
        states = object_array(list(map(next_state, states, live.tokens.tolist())))
    table.widths = np.bincount(live.owners, minlength=len(entries))
    table.rows = BeamRows(
        tokens=_with_column(rows.tokens, parents, live.tokens, (entries["context"] + entries["steps"]).max()),
        token_scores=_with_column(rows.token_scores, parents, live.token_scores, entries["steps"].max()),
        scores=live.scores,
        model_scores=live.model_scores,
        max_ranks=np.maximum(rows.max_ranks[parents], 1 + _ranks(live.owners)),
        states=states,
        progress=live.progress,
        origins=rows.origins[parents],
    )


def _with_column(matrix: np.ndarray, rows: np.ndarray, newest: np.ndarray, width: int) -> np.ndarray:
    """The last `width` columns of these rows, once `newest` is appended."""
    extended = np.empty((len(rows), width), matrix.dtype)
    extended[:, :-1], extended[:, -1] = matrix[rows, matrix.shape[1] + 1 - width :], newest
    return extended


def _finish_all(table: BeamTable, prefixes: Prefixes, ending: Extensions) -> None:
    params, entries = table.requests[0].params, table.entries
    if params.stops_on_count:
        ending = ending.take(_ranks(ending.owners) < (entries["cap"] - entries["finished"])[ending.owners])
    entries["finished"] += np.bincount(ending.owners, minlength=len(entries))
    if not params.distinct:  # Most are too poor to keep, and are only counted.
        lengths = entries["steps"][ending.owners] + 1
        ending = ending.take(ending.scores / lengths ** float(params.length_power) > entries["bound"][ending.owners])
    for owner, candidate in zip(ending.owners.tolist(), ending.as_prefixes(prefixes), strict=True):
        request = table.requests[owner]
        if params.distinct and any(found.tokens == candidate.output[params.tags :] for found in request.found):
            entries["finished"][owner] -= 1
        else:
            finish(request, candidate)
            entries["bound"][owner] = _score_to_beat(request.found, params.nbest)


def finish(request: Request, prefix: Prefix) -> None:
    """It has its end, and becomes a hypothesis if it is among the n best."""
    params, tags, token_scores = request.params, request.params.tags, prefix.token_scores
    if (score := prefix.score / prefix.length**params.length_power) > _score_to_beat(request.found, params.nbest):
        token_scores = (sum(token_scores[: tags + 1]), *token_scores[tags + 1 :])
        new = Hypothesis(prefix.output[tags:], token_scores, score, prefix.model_score, prefix.max_rank, request.widths)
        request.found = _best([*request.found, new], params.nbest)


def _hopeful(table: BeamTable, found: Extensions, is_live: np.ndarray) -> np.ndarray:
    """The live ones that may enter the n best. Unless prefixes are independent, all stay while any one can."""
    params, entries, owners = table.requests[0].params, table.entries, found.owners
    # Scores are negative and only fall, so the kindest length gives a prefix's best possible end.
    kindest = (entries["limit"] + 1 if params.length_power > 0 else entries["steps"] + 2) ** float(params.length_power)
    is_hopeful = is_live & (found.scores / kindest[owners] > entries["bound"][owners])
    if params.can_prove:
        return is_hopeful & (found.scores >= entries["floor"][owners])
    return is_live & (np.bincount(owners[is_hopeful], minlength=len(entries))[owners] > 0)


def end_pass(request: Request) -> bool:
    """Add the pass to the result. Returns whether a wider one might do better, and has been set up."""
    nbest, found_again = request.params.nbest, {hypothesis.tokens for hypothesis in request.found}
    earlier = [hypothesis for hypothesis in request.hypotheses if hypothesis.tokens not in found_again]
    request.hypotheses = _best(request.found + earlier, nbest)
    request.rows += sum(request.widths)
    request.all_forward_passes += request.forward_passes
    if request.hypotheses:
        request.draft = request.hypotheses[0].tokens
    request.best_missed = min(request.best_missed, request.best_cut)
    bound = _score_to_beat(request.hypotheses, nbest)
    if len(request.caps) == 1 or request.best_cut <= bound:
        return False
    request.caps, request.floor = request.caps[1:], bound - _SLACK
    return True


def _best(hypotheses: list[Hypothesis], count: int) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)[:count]


def _score_to_beat(best: list[Hypothesis], nbest: int) -> float:
    return best[-1].score if len(best) == nbest else -math.inf
