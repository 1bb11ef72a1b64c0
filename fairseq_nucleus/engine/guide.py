"""Meets a request's requirements. Its first pass is free, and a guided one follows only if that output fails them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import DecodingError
from ..metrics.phrases import Text
from ..prefix import Prefix
from ..rules import Allow
from ..rules.requirements import Requirements, RequirementsMet, Tokens
from .request import Hypothesis, Request

_MARGIN = 8  # characters by which a text may shrink once an escape or a character's bytes are whole
_MOST_OFFERED = 6  # of the terms that a prefix lacks, in their order
_CAUTIOUS_PASSES = 2  # These trust the model with the terms that it has not missed.


class Settled(NamedTuple):
    """The beginning of a prefix that is not read again, since no further token can change what it has."""

    tokens: int = 0
    characters: int = 0
    met: frozenset[int] = frozenset()


class TermProgress(NamedTuple):
    """What a guided pass knows of a prefix."""

    settled: Settled = Settled()
    met: frozenset[int] = frozenset()  # of the wanted terms
    rests: tuple[Tokens, ...] = ()  # It has begun a term, and must go on in one of these ways.
    depth: int = 0  # how many tokens of that term it has
    fault: str = ""
    is_pending: bool = False


class Judged(NamedTuple):
    hypothesis: Hypothesis
    verdict: RequirementsMet


def progress_of(prefix: Prefix) -> TermProgress:
    return prefix.progress or TermProgress()


def bank_of(prefix: Prefix) -> tuple[int, int, bool]:
    """A term costs probability, so prefixes are ranked only against those that have come equally far."""
    progress = progress_of(prefix)
    return len(progress.met), progress.depth, progress.is_pending


class Guide:
    """For one pass. It steers towards the `wanted` terms, and as a rule it makes a prefix finish the term it began.

    With a `path`, the pass follows those tokens of the free output until a term fits in.
    """

    reason = "the term that it has begun"
    bank_of = staticmethod(bank_of)

    def __init__(self, request: Request, wanted: frozenset[int], path: Tokens | None, earlier: list[Judged]) -> None:
        assert request.requirements is not None
        self._request, self.requirements, self.wanted = request, request.requirements, wanted
        self.path, self.path_score = path, 0.0  # The score is that of the path's part so far.
        self.earlier = earlier  # what the passes before this one found, the free output first
        self.passes: int = 1 if request.guide is None else request.guide.passes + 1
        self.last_resort: Prefix | None = None  # The end with the most terms, in case none has all of them.
        texts = (request.text_of(hypothesis.tokens) for hypothesis, _ in earlier)
        self._meant = set().union(*map(self.requirements.banned_in, texts))
        self._spellings = {
            term: [tokens for tokens in self.requirements.required[term].spellings if not self._is_banned(tokens)]
            for term in wanted
        }
        self._offered = frozenset(term for term in wanted if self._spellings[term])
        self._reach = 2 + max((len(tokens) for forms in self._spellings.values() for tokens in forms), default=0)
        self._unsettled = _MARGIN + max(self.requirements.most_characters, request.stops.longest)  # characters

    def __call__(self, prefix: Prefix) -> Allow | None:
        rests = progress_of(prefix).rests
        return Allow([rest[0] for rest in rests]) if rests else None

    def terms_due(self, steps: int) -> float:
        """How many a prefix would have by now, if they were spread evenly over the free output."""
        return len(self.wanted) * steps / len(self.earlier[0].hypothesis.tokens)

    def is_on_path(self, prefix: Prefix) -> bool:
        path = self.path
        return path is not None and prefix.length <= len(path) and prefix.output == path[: prefix.length]

    def next_on_path(self, prefix: Prefix) -> int | None:
        return self.path[prefix.length] if self.path is not None and self.is_on_path(prefix) else None

    def judge(self, candidate: Prefix, rests: tuple[Tokens, ...] = ()) -> None:
        """Set its progress. It has `rests` if it begins a term."""
        request, before = self._request, progress_of(candidate.parent)
        rests = tuple(rest[1:] for rest in rests or before.rests if rest[0] == candidate.token)
        if rests and all(rests):  # Its text is read once the term is whole.
            candidate.progress = TermProgress(before.settled, before.met, rests, before.depth + 1)
            return
        settled = before.settled
        tokens = candidate.output[request.params.tags + settled.tokens :]
        uncut = request.params.text_of_tokens(tokens)
        text = request.stops.cut(uncut, settled.characters)
        is_whole = candidate.token in request.params.ends or candidate.length >= request.limit
        verdict = self.requirements.judge(tokens, text, is_whole, settled.met)
        is_forced_on = candidate.length < len(request.forced)
        if verdict.is_pending and not (is_forced_on or self._can_go_on(candidate, tokens, text)):
            verdict = self.requirements.judge(tokens, text, True, settled.met)
        elif text == uncut and not (is_whole or verdict.fault):
            settled = self._settle_half(settled, tokens, text, verdict)
        met = verdict.met & self.wanted
        candidate.progress = TermProgress(settled, met, (), 0, verdict.fault, verdict.is_pending)

    def _settle_half(self, settled: Settled, tokens: Tokens, text: str, verdict: RequirementsMet) -> Settled:
        """Settle the first half of the unsettled tokens, if the second can hold any phrase and none spans both."""
        half, text_of = len(tokens) // 2, self._request.params.text_of_tokens
        if len(text) < 3 * self._unsettled or half <= self.requirements.most_tokens:
            return settled
        rest = text_of(tokens[half:])
        if Text.of(rest).size < self._unsettled:
            return settled
        met = self.requirements.judge(tokens[:half], text_of(tokens[:half]), True, settled.met).met
        if self.requirements.judge(tokens[half:], rest, False, met) != verdict:
            return settled
        return Settled(settled.tokens + half, settled.characters + len(text) - len(rest), met)

    def _can_go_on(self, candidate: Prefix, tokens: Tokens, text: str) -> bool:
        """Whether the last word may get longer. The tokens may have ended it with a space that the text hides."""
        params = self._request.params
        if text.endswith("\N{REPLACEMENT CHARACTER}"):  # The character may prove to be no letter, which is a dead end.
            return params.branches
        # Without rivals, a word that the model is known to mean would only get a meaningless ending.
        is_chosen = candidate.length > len(self._request.forced)
        is_meant = is_chosen and not params.branches and self._meant & self.requirements.banned_in(text)
        if is_meant or params.joining_token is None:
            return False
        return not self.requirements.judge(tokens, params.text_of_tokens([*tokens, params.joining_token]), False).fault

    def ways_on(self, prefix: Prefix) -> Iterator[tuple[int, Tokens]]:
        """The next terms that it lacks, each with the tokens that are left of one of its spellings."""
        progress, output = progress_of(prefix), prefix.output
        lacking = frozenset() if progress.rests or progress.is_pending else self._offered - progress.met
        if self.requirements.in_order:
            lacking = lacking.difference(sorted(lacking.intersection(self.requirements.constraints))[1:])
        for term in sorted(lacking)[:_MOST_OFFERED]:
            for spelling in self._spellings[term]:
                yield term, spelling
                # The model may have begun the term by itself.
                yield from ((term, spelling[k:]) for k in range(1, len(spelling)) if output[-k:] == spelling[:k])

    def gains(self, prefix: Prefix, term: int, rest: Tokens) -> bool:
        """Whether these tokens meet the term here. They do not if they join the word before them."""
        params, settled = self._request.params, progress_of(prefix).settled
        tokens = (*prefix.output[params.tags + settled.tokens :], *rest)
        text = params.text_of_tokens(tokens[-self._reach :])
        return term in self.requirements.judge(tokens, text, False, settled.met).met

    def _is_banned(self, tokens: Tokens) -> bool:
        return bool(self.requirements.judge(tokens, self._request.params.text_of_tokens(tokens), True).fault)


def needs_guidance(request: Request) -> bool:
    """Call it when a pass is over. It sets up a guided one, or else leaves the request with its final hypotheses."""
    requirements, guide, params = request.requirements, request.guide, request.params
    if requirements is None or not (request.hypotheses or guide):
        return False
    latest = [
        Judged(one, requirements.judge(one.tokens, request.text_of(one.tokens), True)) for one in request.hypotheses
    ]
    # Samples are all drawn again, since keeping the lucky ones would favour them.
    judged = latest if guide is None or params.search.draws else [*guide.earlier, *latest]
    wanted = _wanted_next(requirements, guide, latest, judged)
    if wanted is None:
        _keep_the_best(request, requirements, judged)
        return False
    follows = guide is None and params.nbest == 1 and not judged[0].verdict.fault
    path = (*request.forced[: params.tags], *judged[0].hypothesis.tokens) if follows else None
    request.guide = Guide(request, wanted, path, judged)
    request.hypotheses, request.caps, request.floor = [], [params.cap], -math.inf
    return True


def _wanted_next(
    requirements: Requirements, guide: Guide | None, latest: list[Judged], judged: list[Judged]
) -> frozenset[int] | None:
    """The terms of the next pass, or None if none is needed."""
    lacking = frozenset().union(*(requirements.possible - verdict.met for _, verdict in latest))
    if requirements.in_order and lacking & set(requirements.constraints):
        lacking |= set(requirements.constraints)
    if guide is None:
        return lacking if lacking or any(verdict.fault for _, verdict in latest) else None
    if not guide.wanted:  # It was for the bans alone. Unless it came first, the terms have been given up.
        return lacking if lacking and guide.passes == 1 else None
    if lacking - guide.wanted or (guide.path is not None and not latest):
        return guide.wanted | lacking if guide.passes < _CAUTIOUS_PASSES else requirements.possible
    # If the terms were out of reach, the bans must hold all the same.
    return frozenset() if all(verdict.fault for _, verdict in judged) else None


def _keep_the_best(request: Request, requirements: Requirements, judged: list[Judged]) -> None:
    """Those that meet the most terms. The free output stays first if it is among them."""
    sound = [(hypothesis, verdict.met) for hypothesis, verdict in judged if not verdict.fault]
    if not sound:
        request.error = DecodingError(f"the other rules leave {request.name} no output without a banned word")
        return
    most = max((met for _, met in sound), key=len)
    request.unmet = [one.name for index, one in enumerate(requirements.required) if index not in most]
    best = [hypothesis for hypothesis, met in sound if met == most]
    if request.guide is not None and not request.params.search.draws:
        free, distinct = judged[0].hypothesis, {hypothesis.tokens: hypothesis for hypothesis in reversed(best)}
        best = sorted(distinct.values(), key=lambda hypothesis: (hypothesis is not free, -hypothesis.score))
    request.hypotheses = best[: request.params.nbest]
