"""Watches a search decode one sentence. It only observes, so it serves any search and changes no result."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, field, replace
from typing import Any, Tuple

import torch

from ..backports import zip
from ..generator.loop import Loop
from ..generator.passes import Policy
from ..search import BeamSearch, Frontier
from ..search.beam import is_ours

Tokens = Tuple[int, ...]

KEPT, FINISHED = "kept", "finished"
BANNED = "not allowed here, by a length limit, a forced token or n-gram blocking"
BY_THE_CAP, BY_THE_PENALTY = "cut by the cap", "cut by the penalty"
GIVEN_UP = "dropped, since the search had stopped or it could no longer win"
_SHOWN_TOKENS = 3  # of each prefix, beside those that the search chose


@dataclass
class Candidate:
    token: int
    score: float  # as the search adds up
    probability: float  # the model's, of this token
    rank: int  # among its prefix's tokens, by the model
    fate: str


@dataclass
class Prefix:
    tokens: Tokens
    score: float
    candidates: list[Candidate] = field(default_factory=list)


class Watcher:
    """`followed` is a text whose next token is always among the candidates."""

    def __init__(self, search: BeamSearch, policy: Policy, followed: Tokens = ()) -> None:
        self._search, self._policy, self._followed = search, policy, followed
        self._passes: list[list[list[Prefix]]] = []
        watcher = self

        class WatchedLoop(Loop):
            def frontier(self, *args: Any) -> Frontier:
                frontier = super().frontier(*args)
                watcher._see(replace(frontier, patient=True, doubts=[]))
                return frontier

        self.loop_class = WatchedLoop

    def steps(self, widths: list[int], result: Tokens) -> list[list[Prefix]]:
        """Those of the last pass that had these widths."""
        steps = next((s for s in reversed(self._passes) if list(map(len, s)) == widths), self._passes[-1])
        steps = list(map(_merge_twins, steps))
        for step, following in zip(steps, [*steps[1:], []], strict=True):
            live = {prefix.tokens for prefix in following}
            for prefix in step:
                for candidate in prefix.candidates:
                    tokens = (*prefix.tokens, candidate.token)
                    if tokens in live or tokens == result:
                        candidate.fate = KEPT if tokens in live else FINISHED
                    elif candidate.fate == KEPT:
                        candidate.fate = GIVEN_UP
        return steps

    def _see(self, frontier: Frontier) -> None:
        step = int(frontier.row_steps[0])
        if step == 0:
            self._passes.append([])
        cap = self._policy.caps[min(len(self._passes), len(self._policy.caps)) - 1]
        search = copy.deepcopy(self._search)  # it may have a state, which our questions must not change
        penalized = frontier if search.penalty is None else search.penalty.apply(frontier)
        rule = search.keep_per_prefix(penalized)
        chosen, fates = self._choices(search, penalized, cap)
        unpenalized = chosen if penalized is frontier else self._choices(search, frontier, cap)[0]
        is_full = BY_THE_CAP in fates.values()
        prefixes = []
        for row, score in enumerate(frontier.scores.tolist()):
            prefix = Prefix(tuple(frontier.tokens[row, frontier.tokens.shape[1] - step :].tolist()), score)
            model, own = frontier.lprobs[row].cpu(), penalized.lprobs[row].cpu()
            best = (values.topk(min(_SHOWN_TOKENS, len(values))) for values in (model, own))
            tokens = {int(t) for top in best for value, t in zip(*top, strict=True) if value > -math.inf}
            tokens |= {token for parent, token in fates if parent == row}
            if self._followed[:step] == prefix.tokens and step < len(self._followed):
                tokens.add(self._followed[step])
            for token in tokens:
                is_inside = rule is None or _rank(own, token) <= int(rule.size[row])
                shift = float(rule.shift[row]) if rule and rule.shift is not None and is_inside else 0
                if own[token] == -math.inf:
                    fate = BANNED
                elif (row, token) in unpenalized - chosen:
                    fate = BY_THE_PENALTY
                else:
                    fate = fates.get((row, token)) or (BY_THE_CAP if is_inside and is_full else _own_reason(search))
                total = score + float(own[token]) + shift
                prefix.candidates.append(Candidate(token, total, float(model[token].exp()), _rank(model, token), fate))
            prefixes.append(prefix)
        self._passes[-1].append(prefixes)

    @staticmethod
    def _choices(search: BeamSearch, frontier: Frontier, cap: int) -> tuple[set[Any], dict[tuple[int, int], str]]:
        """The (row, token) that stay, and the fate of each that the search ranked."""
        if search.generator_class is not None:  # it chooses in a loop of its own
            return set(), {}
        found, fates, live = search.choose(frontier, cap), {}, 0
        columns = (column[0].tolist() for column in (found.scores, found.parents, found.tokens))
        for place, (score, row, token) in enumerate(zip(*columns, strict=True)):
            if score > -math.inf:
                ends = token in frontier.ends
                live += not ends
                stays = place < cap if ends else live <= cap
                fates[row, token] = BY_THE_CAP if not stays else FINISHED if ends else KEPT
        return {pair for pair, fate in fates.items() if fate != BY_THE_CAP}, fates


def _merge_twins(step: list[Prefix]) -> list[Prefix]:
    """Samples that are equal so far are one prefix, with the tokens that any of them drew."""
    merged: dict[Tokens, Prefix] = {}
    for prefix in step:
        first = merged.setdefault(prefix.tokens, prefix)
        drawn_last = sorted(first.candidates + prefix.candidates, key=lambda own: own.fate in (KEPT, FINISHED))
        first.candidates = sorted({own.token: own for own in drawn_last}.values(), key=_best_first)
    return list(merged.values())


def _best_first(candidate: Candidate) -> tuple[float, int]:
    return -candidate.score, candidate.token


def _rank(lprobs: torch.Tensor, token: int) -> int:
    return 1 + int((lprobs > lprobs[token]).sum()) + int((lprobs[:token] == lprobs[token]).sum())


def _own_reason(search: BeamSearch) -> str:
    if search.draws:
        return "not drawn"
    if search.generator_class is not None:
        return "not chosen"
    if all(
        getattr(type(search), name) is getattr(BeamSearch, name)
        for name in ("keep_per_prefix", "keep_per_sentence", "choose")
    ):
        return BY_THE_CAP
    return "cut by the nucleus" if is_ours(type(search)) else f"cut by the rule of {search.name}"
