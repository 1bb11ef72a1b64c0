"""What becomes of a request's candidates: the cap, the finished hypotheses, and when to stop.

A candidate is a `Prefix` that is not in the beam yet.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest

from ..prefix import Prefix
from .request import Hypothesis, Request

# A pass goes this far below the last one's bound, so that it finds that result again, with its true ranks,
# however the products round.
_SLACK = 1e-3


def begin(request: Request) -> None:
    """Put the empty prefix in the beam, once for each state that the search starts with."""
    params, tokens = request.params, (request.start, *request.prompt)
    states = range(groups) if (groups := params.settings.diverse_beam_groups) else params.search.initial_states()
    _set_beam(request, [Prefix.empty(tokens, state) for state in states])


def take_turns(groups: list[list[Prefix]]) -> list[Prefix]:
    """One ranking from those of several groups: each one's best, then each one's second best, and so on."""
    turns = ([candidate for candidate in turn if candidate is not None] for turn in zip_longest(*groups))
    return [candidate for turn in turns for candidate in sorted(turn, key=lambda candidate: -candidate.score)]


def apply_cap(
    ranked: Sequence[Prefix], cap: int, ends: tuple[int, ...]
) -> tuple[list[Prefix], list[Prefix], list[Prefix]]:
    """Those that stay live, those that finish, and those that are cut. An end must rank within the cap."""
    live: list[Prefix] = []
    finishing: list[Prefix] = []
    cut: list[Prefix] = []
    for rank, candidate in enumerate(ranked):
        if candidate.token in ends:
            (finishing if rank < cap else cut).append(candidate)
        else:
            (live if len(live) < cap else cut).append(candidate)
    return live, finishing, cut


def advance(request: Request, ranked: list[Prefix], beyond_cap: Sequence[Prefix] = ()) -> None:
    """Replace the beam with the candidates that survive. It is empty once the pass is over."""
    params, search, cap = request.params, request.params.search, request.caps[0]
    request.steps += 1
    if params.narrows:
        places = cap - request.finished
        ranked = [*ranked[:places], *(other for other in ranked[places:cap] if other.token not in params.ends)]
    # A search that looks ahead has the model read an end like any other token, unless there is no choice.
    live, finishing, cut = apply_cap(ranked, cap, () if search.looks_ahead and len(ranked) > 1 else params.ends)
    if search.looks_ahead:
        request.widths.append(len(live) + len(finishing))
    for candidate in cut:
        request.best_cut = max(request.best_cut, candidate.score)
    if params.stops_on_count:
        finishing = finishing[: cap - request.finished]
    if finishing:
        finish(request, finishing)
    live += beyond_cap
    if params.stops_on_count and request.finished >= cap:
        live = []
    if params.scores_fall and (request.found or params.can_prove):
        live = _hopeful(request, live)
    go_on(request, live)


def go_on(request: Request, live: list[Prefix]) -> None:
    """Make these candidates the beam."""
    search = request.params.search
    if search.next_state is None:
        for prefix in live:
            prefix.state = prefix.parent.state
    else:
        for prefix in live:
            prefix.state = search.next_state(prefix.parent.state, prefix.token)
    for parent in request.beam:  # The tree keeps these, and a state may be large.
        parent.state = None
    _set_beam(request, live)


def _set_beam(request: Request, ranked: list[Prefix]) -> None:
    for row, prefix in enumerate(ranked):
        prefix.row, prefix.rank = row, row + 1
    if (group_of := request.group_of) is not None:
        ranked.sort(key=group_of)
        for row, prefix in enumerate(ranked):
            prefix.row = row
    request.beam = ranked


def keep_only(request: Request, prefix: Prefix) -> None:
    """The search has looked ahead, and chosen this one of the beam."""
    has_ended = prefix.length > 0 and prefix.token in request.params.ends
    request.beam = [] if has_ended else [prefix]
    if has_ended:
        finish(request, [prefix])


def finish(request: Request, prefixes: list[Prefix]) -> None:
    params, bound = request.params, _score_to_beat(request.found, request.params.nbest)
    for prefix in prefixes:
        if params.distinct and any(found.tokens == prefix.output[params.tags :] for found in request.found):
            request.finished -= 1
        elif (score := prefix.score / prefix.length**params.length_power) > bound:
            request.found = _best([*request.found, _hypothesis(request, prefix, score)], params.nbest)
            bound = _score_to_beat(request.found, params.nbest)
    request.finished += len(prefixes)


def _hypothesis(request: Request, prefix: Prefix, score: float) -> Hypothesis:
    path, tags = prefix.path(), request.params.tags
    token_scores = [step.token_score for step in path]
    return Hypothesis(
        tokens=tuple(step.token for step in path[tags:]),
        token_scores=(sum(token_scores[: tags + 1]), *token_scores[tags + 1 :]),
        score=score,
        model_score=sum(step.model_lprob for step in path),
        max_rank=max(step.rank for step in path),
        widths=request.widths,
    )


def _hopeful(request: Request, live: list[Prefix]) -> list[Prefix]:
    """Without those that cannot enter the n best. Unless prefixes are independent, all stay while any one can."""
    params, bound = request.params, _score_to_beat(request.found, request.params.nbest)
    # Scores are negative and only fall, so the kindest length gives a prefix's best possible end.
    kindest = (request.limit + 1 if params.length_power > 0 else request.steps + 1) ** params.length_power
    hopeful = [candidate for candidate in live if candidate.score / kindest > bound]
    if params.can_prove:
        return [candidate for candidate in hopeful if candidate.score >= request.floor]
    return live if hopeful else []


def end_pass(request: Request) -> bool:
    """Add the pass to the result. Returns whether a wider one might do better, and has been set up."""
    nbest, found_again = request.params.nbest, {hypothesis.tokens for hypothesis in request.found}
    earlier = [hypothesis for hypothesis in request.hypotheses if hypothesis.tokens not in found_again]
    request.hypotheses = _best(request.found + earlier, nbest)
    request.rows += sum(request.widths)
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
