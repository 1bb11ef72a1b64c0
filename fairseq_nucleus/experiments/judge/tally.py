"""From outcomes to figures: wins, their interval, the effect of the order, and the raters' agreement."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean
from typing import Dict, NamedTuple, Optional, Tuple

from ...files.digests import digest
from .pairs import Comparison
from .questions import LOSS, TIE, WIN, Question

_Z = 1.959964  # for 95%

Outcomes = Dict[Question, Optional[int]]  # None is an answer that is invalid or missing.


class PairVerdict(NamedTuple):
    """The outcome of one pair, over both orders."""

    outcome: int | None
    both_orders: int = 0  # how many judges answered it validly in both orders
    changed: int = 0  # and how many of those gave two verdicts


Verdicts = Dict[Tuple[int, int], PairVerdict]  # by the places of the comparison and the pair


@dataclass
class WinCounts:
    system: str
    rival: str
    ids: list[int]
    texts: str  # a digest of the pairs, by which a report knows that they are still the sweep's
    wins: int
    losses: int
    ties: int
    invalid: int
    both_orders: int
    changed: int
    share: float | None = field(init=False)  # of wins among the valid pairs, in percent. A tie counts half.
    interval: tuple[float, float] | None = field(init=False)

    def __post_init__(self) -> None:
        points, valid = self.wins + self.ties / 2, self.wins + self.losses + self.ties
        self.share, self.interval = (100 * points / valid, wilson(points, valid)) if valid else (None, None)


@dataclass
class Judgement:
    judge: str
    can_judge: bool = field(init=False)
    tallies: list[WinCounts]
    controls: WinCounts

    def __post_init__(self) -> None:
        """It can judge if it clearly prefers the original in most control pairs. Ties and invalid answers miss."""
        self.can_judge = bool(self.controls.ids) and wilson(self.controls.wins, len(self.controls.ids))[0] > 50


@dataclass
class Agreement:
    pairs: int  # that at least two raters judged
    share: float  # in percent, of two raters' verdicts on one pair that are the same
    alpha: float | None  # Krippendorff's. There is none if all verdicts are alike.


def wilson(wins: float, count: int) -> tuple[float, float]:
    """The 95% score interval of a share, in percent. Ties, as half wins, make it a little too wide."""
    middle, spread = wins + _Z**2 / 2, _Z * math.sqrt(wins * (count - wins) / count + _Z**2 / 4)
    return max(0, 100 * (middle - spread) / (count + _Z**2)), min(100, 100 * (middle + spread) / (count + _Z**2))


def verdicts_of(outcomes: Outcomes) -> Verdicts:
    """A pair is won or lost only if both orders say so. If they disagree, it is a tie."""
    by_pair = defaultdict(list)
    for question, outcome in outcomes.items():
        by_pair[question.comparison, question.pair].append(outcome)
    verdicts = {}
    for pair, answers in by_pair.items():
        has_changed = len(set(answers)) > 1
        valid = PairVerdict(TIE if has_changed else answers[0], len(answers) - 1, int(has_changed))
        verdicts[pair] = PairVerdict(None) if None in answers else valid
    return verdicts


def pooled(raters: Sequence[Verdicts]) -> Verdicts:
    """A pair goes to the side that more raters prefer, so it still counts once."""
    verdicts = {}
    for pair in raters[0]:
        each = [rater[pair] for rater in raters]
        valid = [verdict.outcome for verdict in each if verdict.outcome is not None]
        outcome = max(LOSS, min(WIN, sum(valid))) if valid else None
        verdicts[pair] = PairVerdict(outcome, sum(one.both_orders for one in each), sum(one.changed for one in each))
    return verdicts


def judgement_of(judge: str, comparisons: Sequence[Comparison], verdicts: Verdicts, is_rater: bool) -> Judgement:
    """A rater may fill in only a part of a sheet, and so has not missed the control pairs in the rest."""
    tallies = []
    for number, (system, rival, pairs) in enumerate(comparisons):
        judged = {
            pair: PairVerdict(TIE) if pair.is_equal else verdicts[number, place] for place, pair in enumerate(pairs)
        }
        if is_rater and number == len(comparisons) - 1:
            judged = {pair: verdict for pair, verdict in judged.items() if verdict.outcome is not None}
        counts = Counter(verdict.outcome for verdict in judged.values())
        outcomes = counts[WIN], counts[LOSS], counts[TIE], counts[None]
        orders = sum(one.both_orders for one in judged.values()), sum(one.changed for one in judged.values())
        tallies.append(WinCounts(system, rival, [pair.id for pair in judged], digest(list(judged)), *outcomes, *orders))
    return Judgement(judge, tallies[:-1], tallies[-1])


def agreement_of(raters: Sequence[Verdicts], comparisons: Sequence[Comparison]) -> Agreement | None:
    """How far the raters agree. The control pairs are left out, since they are too easy."""
    from nltk.metrics.agreement import AnnotationTask

    shared = {}
    for pair in (pair for pair in raters[0] if pair[0] < len(comparisons) - 1):
        votes = {number: rater[pair].outcome for number, rater in enumerate(raters) if rater[pair].outcome is not None}
        if len(votes) > 1:
            shared[pair] = votes
    if not shared:
        return None
    share = fmean(one == other for votes in shared.values() for one, other in combinations(votes.values(), 2))
    labels = [(rater, pair, outcome) for pair, votes in shared.items() for rater, outcome in votes.items()]
    alpha = AnnotationTask(labels).alpha() if len({outcome for *_, outcome in labels}) > 1 else None
    return Agreement(len(shared), 100 * share, alpha)
