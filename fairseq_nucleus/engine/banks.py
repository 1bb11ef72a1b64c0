"""A step of a pass for terms: which terms are offered, which candidates finish, and which stay live."""

from __future__ import annotations

import math
from itertools import groupby, islice
from typing import NamedTuple

from ..prefix import Prefix
from ..rules.requirements import Tokens
from . import beam
from .guide import Guide, bank_of
from .request import Request

_OFFERS = 2  # for each bank and step
_MARGIN = 1.0  # nats by which a prefix may trail one that has at least as many terms, or a finished output
_MOST_COUNTS = 6  # The live prefixes have at most this many different numbers of terms.
# These hold in a pass that follows the free output.
_MOST_PER_TERM = 10.0  # nats by which a prefix may trail it, for each term
_LEAST_SHARE = 0.8  # of its length. A model that a term has derailed often ends early.


class Opening(NamedTuple):
    """A candidate that would begin a term, or follow the free output."""

    candidate: Prefix
    ways: list[tuple[int, Tokens]]  # Each term that it serves, with the tokens from this one on.


def advance_banks(request: Request, guide: Guide, chosen: list[Prefix], openings: list[Opening]) -> list[Prefix]:
    """The next beam. An output may end once it has every wanted term, and the pass once no prefix is near one."""
    params, leaders = request.params, {bank_of(one): one for one in sorted(chosen, key=lambda one: one.score)}
    # A token that the search has chosen needs no offer, unless the beam may have no room for it.
    has_room = len(leaders) < params.cap or params.nbest > 1
    taken = {
        (one.parent, one.token) for one in chosen if has_room or leaders[bank_of(one)] is one or guide.is_on_path(one)
    }
    openings = [opening for opening in openings if (opening.candidate.parent, opening.candidate.token) not in taken]
    for opening in [opening for opening in openings if guide.is_on_path(opening.candidate)]:
        openings.remove(opening)
        guide.judge(opening.candidate)
        chosen = [*chosen, opening.candidate]
    on_path = next(filter(guide.is_on_path, chosen), None)
    if on_path is not None:
        guide.path_score = on_path.score
    candidates = [*chosen, *_offers(request, guide, openings)]
    candidates = [candidate for candidate in candidates if _is_near_the_path(guide, candidate, params.ends)]
    candidates.sort(key=lambda candidate: (candidate is not on_path, -candidate.score))
    _finish(request, guide, [candidate for candidate in candidates if candidate.token in params.ends])
    live = [candidate for candidate in candidates if candidate.token not in params.ends]
    banks = _pruned(request, _in_step(guide, live, on_path))
    if not (banks or request.found) and guide.last_resort is not None and guide.path is None:
        beam.finish(request, guide.last_resort)
    # The banks take turns: each one's best, then each one's second best, and so on.
    turns = sorted((turn for bank in banks for turn in enumerate(bank)), key=lambda turn: (turn[0], -turn[1].score))
    return [candidate for _, candidate in turns[: max(params.cap, len(banks))]]


def _offers(request: Request, guide: Guide, openings: list[Opening]) -> list[Prefix]:
    """Each bank's best openings that do lead to a term."""

    def is_sound(opening: Opening) -> bool:
        candidate, parent = opening.candidate, opening.candidate.parent
        if candidate.score < _least_score(guide, bank_of(parent)[0] + 1):
            return False
        if ways := [(term, rest) for term, rest in opening.ways if guide.gains(parent, term, rest)]:
            guide.judge(candidate, tuple(rest for _, rest in ways))
            request.note(candidate, f"offered for {guide.requirements.required[ways[0][0]].name!r}")
        return bool(ways) and not candidate.progress.fault

    openings = sorted(openings, key=lambda opening: (bank_of(opening.candidate.parent), -opening.candidate.score))
    by_bank = groupby(openings, lambda opening: bank_of(opening.candidate.parent))
    return [opening.candidate for _, of_bank in by_bank for opening in islice(filter(is_sound, of_bank), _OFFERS)]


def _least_score(guide: Guide, terms: int) -> float:
    return -math.inf if guide.path is None else guide.path_score - _MOST_PER_TERM * terms


def _is_near_the_path(guide: Guide, candidate: Prefix, ends: tuple[int, ...]) -> bool:
    """Until it has a term, a prefix strays from the free output by one token at most, such as another article."""
    met, depth, _ = bank_of(candidate)
    if guide.path is None:
        return True
    if candidate.token in ends and candidate.length < _LEAST_SHARE * len(guide.path):
        return False
    if met or depth:
        return candidate.score >= _least_score(guide, met + bool(depth))
    return guide.is_on_path(candidate.parent)


def _finish(request: Request, guide: Guide, ending: list[Prefix]) -> None:
    for candidate in ending:
        if candidate.progress.met == guide.wanted:
            beam.finish(request, candidate)
        else:
            request.note(candidate, "vetoed, since a term is missing")
    resorts = ending if guide.last_resort is None else [*ending, guide.last_resort]
    guide.last_resort = max(resorts, key=lambda end: (len(end.progress.met), end.score), default=None)


def _in_step(guide: Guide, live: list[Prefix], on_path: Prefix | None) -> list[Prefix]:
    """Those that are neither far ahead with their terms nor far behind, so that more terms add no rows."""
    due = guide.terms_due(live[0].length) if live else 0
    counts = sorted({bank_of(candidate)[0] for candidate in live}, key=lambda count: abs(count - due))[:_MOST_COUNTS]
    return [candidate for candidate in live if candidate is on_path or bank_of(candidate)[0] in counts]


def _pruned(request: Request, live: list[Prefix]) -> list[list[Prefix]]:
    """The banks that have prefixes left, the furthest first. For several hypotheses, only finished ones set a bound."""
    floor, nbest, banks = -math.inf, request.params.nbest, []
    if len(request.found) == nbest:
        floor = min(sum(hypothesis.token_scores) for hypothesis in request.found) - _MARGIN
    for (_, depth, is_pending), members in groupby(sorted(live, key=bank_of, reverse=True), bank_of):
        bank = list(islice(members, 1 if depth else None))
        least = max(floor, bank[0].score - _MARGIN) if nbest == 1 else floor
        banks.append([candidate for candidate in bank if candidate.score >= least])
        # A prefix within a term, or at the end of a banned word, has yet to pay for what follows.
        floor = floor if depth or is_pending else least
    return list(filter(None, banks))
