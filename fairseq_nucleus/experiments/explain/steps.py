"""Watches a search decode one sentence. It only observes, so it serves any search and changes no result."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ...backports import zip
from ...conventions import PAD
from ...engine import beam
from ...engine.request import Request
from ...prefix import Prefix
from ...rows import is_any
from ...rules.requirements import Tokens
from ...search import BeamSearch, Frontier

KEPT, FINISHED = "kept", "finished"
BANNED = "not allowed here, by"
BY_THE_CAP, BY_THE_PENALTY = "cut by the cap", "cut by the penalty"
GIVEN_UP = "dropped, since the search had stopped or it could no longer win"
_SHOWN_TOKENS = 3  # of each prefix, beside those that the search chose


@dataclass
class ShownCandidate:
    token: int
    score: float  # as the search adds up
    probability: float  # the model's, of this token
    rank: int  # among its prefix's tokens, by the model
    fate: str
    note: str = ""  # why a guided pass offered it

    @property
    def outcome(self) -> str:
        return f"{self.note}, and {self.fate}" if self.note else self.fate


@dataclass
class ShownPrefix:
    tokens: Tokens
    score: float
    candidates: list[ShownCandidate] = field(default_factory=list)


class Watcher:
    """`followed` is a text whose next token is always among the candidates."""

    def __init__(self, followed: Tokens = ()) -> None:
        self._followed = followed
        self._passes: list[list[list[ShownPrefix]]] = []
        self._add_notes: Callable[[], None] = lambda: None  # of the last step, once that is over

    def steps(self, widths: list[int], result: Tokens) -> list[list[ShownPrefix]]:
        """The steps of the pass that found the result: the last one that had its widths."""
        self._add_notes()
        steps = next((s for s in reversed(self._passes) if list(map(len, s)) == widths), self._passes[-1])
        steps = list(map(_merge_equal, steps))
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

    def __call__(
        self, request: Request, frontier: Frontier, unruled: torch.Tensor, reason_against: Callable[[Prefix, int], str]
    ) -> None:
        self._add_notes()
        step, cap, frontier = frontier.step, request.caps[0], replace(frontier, may_wait=True, deferred_checks=[])
        if step == 0:
            self._passes.append([])
        search = copy.deepcopy(request.params.search)  # It may have a state, which our questions must not change.
        penalized = frontier if search.penalty is None else search.penalty.apply(frontier)
        rule = search.keep_per_prefix(penalized)
        choices = partial(self._choices, search, request.params.select.diversity, cap)
        chosen, fates = choices(penalized)
        unpenalized = chosen if penalized is frontier else choices(frontier)[0]
        is_full = BY_THE_CAP in fates.values()
        prefixes = []
        for row, score in enumerate(frontier.scores.tolist()):
            prefix = ShownPrefix(frontier.prefixes[row].output, score)
            model, lprobs = unruled[row].cpu(), penalized.lprobs[row].cpu()
            best = (values.topk(min(_SHOWN_TOKENS, len(values))) for values in (model, lprobs))
            tokens = {int(t) for top in best for value, t in zip(*top, strict=True) if value > -math.inf}
            tokens -= {PAD}
            tokens |= {token for parent, token in fates if parent == row}
            if self._followed[:step] == prefix.tokens and step < len(self._followed):
                tokens.add(self._followed[step])
            for token in tokens:
                is_inside = rule is None or _rank(lprobs, token) <= int(rule.size[row])
                shift = float(rule.shift[row]) if rule and rule.shift is not None and is_inside else 0
                if lprobs[token] == -math.inf:
                    fate = f"{BANNED} {reason_against(frontier.prefixes[row], token)}"
                elif (row, token) in unpenalized - chosen:
                    fate = BY_THE_PENALTY
                else:
                    fate = fates.get((row, token)) or (BY_THE_CAP if is_inside and is_full else _reason_of(search))
                total = score + float(lprobs[token]) + shift
                prefix.candidates.append(
                    ShownCandidate(token, total, float(model[token].exp()), _rank(model, token), fate)
                )
            prefixes.append(prefix)
        self._passes[-1].append(prefixes)
        request.notes = []
        self._add_notes = partial(
            _add_notes,
            frontier.ends,
            request.notes,
            dict(zip(frontier.prefixes, zip(prefixes, unruled.cpu(), strict=True), strict=True)),
        )

    @staticmethod
    def _choices(
        search: BeamSearch, diversity: Any, cap: int, frontier: Frontier
    ) -> tuple[set[Any], dict[tuple[int, int], str]]:
        """The (row, token) that stay, and the fate of each that the search ranked."""
        if search.looks_ahead:  # It chooses at the next step.
            return set(), {}
        found = search.choose(frontier, cap) if diversity is None else diversity.choose(search, frontier, cap)
        scores, parents, tokens, _ = (column.cpu().numpy() for column in found)
        groups, places = np.nonzero(scores > -math.inf)
        owners = np.zeros_like(groups)
        order = beam.take_turns(owners, groups, scores[groups, places])
        parents, tokens = parents[groups, places][order], tokens[groups, places][order]
        is_live, finishes = beam.apply_cap(owners, is_any(tokens, frontier.ends), cap)
        named = np.select([is_live, finishes], [KEPT, FINISHED], BY_THE_CAP).tolist()
        fates = dict(zip(zip(parents.tolist(), tokens.tolist(), strict=True), named, strict=True))
        return {pair for pair, fate in fates.items() if fate != BY_THE_CAP}, fates


def _add_notes(
    ends: Tokens, notes: list[tuple[Prefix, str]], rows: dict[Prefix, tuple[ShownPrefix, torch.Tensor]]
) -> None:
    """What a guide decided after the search had chosen, and each candidate that then stayed."""
    for noted, note in notes:
        (prefix, model), token = rows[noted.parent], noted.token
        candidate = next((listed for listed in prefix.candidates if listed.token == token), None)
        if candidate is None:
            candidate = ShownCandidate(token, noted.score, float(model[token].exp()), _rank(model, token), KEPT)
            prefix.candidates.append(candidate)
        if note.startswith("vetoed"):
            candidate.fate = note
        else:
            candidate.fate, candidate.note = FINISHED if token in ends else KEPT, note or candidate.note
    notes.clear()


def _merge_equal(step: list[ShownPrefix]) -> list[ShownPrefix]:
    """Samples that are equal so far are one prefix, with the tokens that any of them drew."""
    merged: dict[Tokens, ShownPrefix] = {}
    for prefix in step:
        first = merged.setdefault(prefix.tokens, prefix)
        drawn_last = sorted(first.candidates + prefix.candidates, key=lambda one: one.fate in (KEPT, FINISHED))
        first.candidates = sorted({one.token: one for one in drawn_last}.values(), key=_best_first)
    return list(merged.values())


def _best_first(candidate: ShownCandidate) -> tuple[float, int]:
    return -candidate.score, candidate.token


def _rank(lprobs: torch.Tensor, token: int) -> int:
    return 1 + int((lprobs > lprobs[token]).sum()) + int((lprobs[:token] == lprobs[token]).sum())


def _reason_of(search: BeamSearch) -> str:
    if search.draws:
        return "not drawn"
    if search.looks_ahead:
        return "not chosen"
    if not (search.prunes or search.overrides("choose")):
        return BY_THE_CAP
    return f"cut by {search.cuts_by or f'the rule of {search.name}'}"
