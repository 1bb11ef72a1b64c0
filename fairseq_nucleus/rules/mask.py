"""Gathers the rules' answers on the host, so that a few operators apply all of them on the device."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import devices
from ..backports import zip
from ..conventions import PAD
from ..errors import SettingsError
from ..prefix import Prefix
from .builtin import NO_TOKEN, RowsAnswer, Weaken, name_of
from .protocol import Allow, Ban, Bias, End, Force, Rule

LEAST_SHARE_LEFT = 0.2  # of a row's mass. Below it, the difference of two float32 sums is too coarse.
_NONE = np.zeros(0, int)


class TokenMask(NamedTuple):
    """For R rows of V tokens. A cell is an index into the flattened [R, V] log-probabilities."""

    banned_cells: np.ndarray
    closed_rows: np.ndarray  # In these, only the kept cells are allowed, unless they are banned.
    kept_cells: np.ndarray
    free_cells: np.ndarray  # These are kept at a log-probability of 0.
    changed_cells: np.ndarray  # in rising order
    changes: np.ndarray  # [changed cells, 2] what is added to each, and the factor by which it is then weakened

    @classmethod
    def of(
        cls, answers: list[RowsAnswer], asked: list[tuple[list[Rule], Prefix]], rows: int, vocab_size: int, end: int
    ) -> TokenMask:
        """From the built-in rules' `answers`, and then from the rules that are `asked` about single prefixes.

        The first rule that forces a token overrules all others. No output ever has a pad.
        """
        starts = np.arange(rows) * vocab_size
        if not (answers or asked):  # This is the usual step.
            return cls(starts + PAD, _NONE, _NONE, _NONE, _NONE, _NONE)
        forced, is_free = np.full(rows, NO_TOKEN), np.zeros(rows, bool)
        for answer in reversed(answers):
            if answer.kind in (Force, End):
                forced[answer.rows], is_free[answer.rows] = answer.tokens, answer.kind is End
        banned: list[int] = []
        allowed: list[int] = []
        biases: dict[int, float] = {}
        is_closed = forced != NO_TOKEN
        for rules, prefix in asked:
            row, start = prefix.row, prefix.row * vocab_size
            if is_closed[row]:
                continue
            combined = _combined(rules, prefix, vocab_size, end)
            forced[row], is_free[row] = combined.forced, combined.is_free
            is_closed[row] = combined.forced != NO_TOKEN or combined.allowed is not None
            banned += [start + token for token in combined.banned]
            allowed += [start + token for token in combined.allowed or ()]
            biases.update({start + token: nats for token, nats in combined.biases.items()})
        banned_cells, is_forced = starts + PAD, forced != NO_TOKEN
        more = [answer.rows * vocab_size + answer.tokens for answer in answers if answer.kind is Ban]
        if more or banned:
            banned_cells = _distinct([banned_cells, np.array(banned, int), *more])
        return cls(
            banned_cells[~is_forced[banned_cells // vocab_size]],
            np.flatnonzero(is_closed),
            np.concatenate([(starts + forced)[is_forced], np.array(allowed, int)]),
            starts[is_free] + end,
            *_changes(biases, answers, is_forced, vocab_size),
        )

    def change(self, lprobs: Tensor, logit_offset: Tensor | None, uploads: devices.Uploads) -> np.ndarray:
        """Apply the biases and penalties to `lprobs` [R, V]. Returns how far each of their cells has moved."""
        if not len(self.changed_cells):
            return np.zeros(0)
        flat, cells, changes = lprobs.view(-1), uploads.tensor(self.changed_cells), uploads.tensor(self.changes)
        before = flat[cells]
        offset = torch.zeros_like(before) if logit_offset is None else logit_offset[cells // lprobs.shape[1]]
        after = weaken(before + changes[:, 0], offset, changes[:, 1])
        flat.index_copy_(0, cells, after)
        return (after - before).cpu().numpy()

    def apply(self, lprobs: Tensor, uploads: devices.Uploads, sums_to_one: bool) -> Tensor | None:
        """Set `lprobs` [R, V] to -inf where a token is not allowed.

        If each row `sums_to_one`, a CPU also returns the log of the mass that is left [R], without a sum over V.
        """
        flat, left = lprobs.view(-1), None
        if sums_to_one and devices.is_host(lprobs.device):
            masses = np.exp(flat.numpy()[self.banned_cells])
            left = 1 - np.bincount(self.banned_cells // lprobs.shape[1], masses, len(lprobs)).astype(np.float32)
            left[self.closed_rows] = 0
        flat.index_fill_(0, uploads.tensor(self.banned_cells), -math.inf)
        if len(self.closed_rows):
            closed, kept = uploads.tensor(self.closed_rows), uploads.tensor(self.kept_cells)
            values = flat.index_select(0, kept)
            lprobs.index_fill_(0, closed, -math.inf)
            flat.index_copy_(0, kept, values)
            if len(self.free_cells):
                flat.index_fill_(0, uploads.tensor(self.free_cells), 0)
        if left is None:
            return None
        log_mass = torch.from_numpy(left).log()
        if len(coarse := (left < LEAST_SHARE_LEFT).nonzero()[0]):
            log_mass[coarse] = lprobs[coarse].logsumexp(1)
        return log_mass


def _distinct(parts: list[np.ndarray]) -> np.ndarray:
    """In rising order. `np.unique` takes several times as long."""
    cells = np.sort(np.concatenate(parts))
    return cells[np.diff(cells, prepend=-1) > 0]


def _changes(
    biases: dict[int, float], answers: list[RowsAnswer], is_forced: np.ndarray, vocab_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """A mask's `changed_cells` and `changes`. A forced token keeps the model's log-probability."""
    biased, changing = np.array(list(biases), int), [answer for answer in answers if answer.kind in (Bias, Weaken)]
    of_each = [answer.rows * vocab_size + answer.tokens for answer in changing]
    cells = _distinct([biased, *of_each])
    changes = np.tile([0.0, 1.0], (len(cells), 1))
    changes[cells.searchsorted(biased), 0] = list(biases.values())
    for answer, its_cells in zip(changing, of_each, strict=True):
        if answer.kind is Bias:
            np.add.at(changes[:, 0], cells.searchsorted(its_cells), answer.amounts)
        else:
            changes[cells.searchsorted(its_cells), 1] = answer.amounts
    is_free = ~is_forced[cells // vocab_size]
    return cells[is_free], changes[is_free].astype(np.float32)


def weaken(lprobs: Tensor, offset: Tensor, factor: Tensor | float) -> Tensor:
    """With the `offset` added, a positive value is divided by the factor, and any other is multiplied."""
    values = lprobs + offset
    return torch.where(values > 0, values / factor, values * factor) - offset


class _Combined(NamedTuple):
    banned: set[int]
    allowed: set[int] | None  # the only tokens that may come, if a rule lists them
    biases: dict[int, float]  # by token
    forced: int = NO_TOKEN
    is_free: bool = False  # The forced token is the end, and costs nothing.


def _combined(rules: Sequence[Rule], prefix: Prefix, vocab_size: int, end: int) -> _Combined:
    banned: set[int] = set()
    allowed = None
    biases: dict[int, float] = {}
    for rule in rules:
        answer = rule(prefix)
        if answer is None:
            continue
        if isinstance(answer, Ban):
            banned |= _checked(answer.tokens, vocab_size)
        elif isinstance(answer, Allow):
            listed = _checked(answer.tokens, vocab_size)
            allowed = listed if allowed is None else allowed & listed
        elif isinstance(answer, Force):
            return _Combined(set(), None, {}, _checked([answer.token], vocab_size).pop())
        elif isinstance(answer, End):
            return _Combined(set(), None, {}, end, is_free=True)
        elif isinstance(answer, Bias):
            for token in _checked(answer.nats, vocab_size):
                biases[token] = biases.get(token, 0) + _checked_bias(answer.nats[token], rule)
        else:
            raise SettingsError(f"a rule must return Ban, Allow, Force, End, Bias or None, got {type(answer).__name__}")
    return _Combined(banned, allowed, biases)


def reason_against(
    answers: list[RowsAnswer], rules: Sequence[Rule], prefix: Prefix, token: int, vocab_size: int, end: int
) -> str:
    """Which rule keeps this token from following the prefix. One that forces another token overrules the others."""
    forcing, banning = [], []
    for answer in answers:
        tokens = answer.tokens[answer.rows == prefix.row]
        if answer.kind is Ban and token in tokens:
            banning.append(answer.reason)
        elif answer.kind in (Force, End) and (tokens != token).any():
            forcing.append(answer.reason)
    for rule in rules:
        combined, reason = (
            _combined([rule], prefix, vocab_size, end),
            getattr(rule, "reason", f"the rule {name_of(rule)}"),
        )
        if combined.forced not in (NO_TOKEN, token):
            forcing.append(reason)
        elif token in combined.banned or (combined.allowed is not None and token not in combined.allowed):
            banning.append(reason)
    return next(iter(forcing + banning), "the model")


def _checked_bias(nats: float, rule: Rule) -> float:
    """A sentence stops early on the assumption that scores only fall."""
    if not nats < math.inf or (nats > 0 and not getattr(rule, "raises_scores", False)):
        raise SettingsError(
            f"{name_of(rule)} gives a bias of {nats}: it must be a number, and above 0 only with raises_scores = True"
        )
    return nats


def _checked(tokens: Collection[int], vocab_size: int) -> set[int]:
    """A token outside the vocabulary would be a cell of another row."""
    ids = set(map(int, tokens))
    for token in ids:
        if not 0 <= token < vocab_size:
            raise SettingsError(f"a rule names the token {token}, and the vocabulary has {vocab_size:,}")
    return ids
