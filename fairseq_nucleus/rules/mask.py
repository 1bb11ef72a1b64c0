"""Gathers the rules' answers on the host, so that a few operators apply all of them on the device."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import devices
from ..backports import zip
from ..conventions import PAD
from ..errors import SettingsError
from ..prefix import Prefix
from .builtin import BY_LENGTH, name_of
from .protocol import Allow, Ban, Bias, End, Force, Rule, Weaken

LEAST_SHARE_LEFT = 0.2  # of a row's mass. Below it, the difference of two float32 sums is too coarse.


class TokenMask(NamedTuple):
    """For R rows of V tokens. A cell is an index into the flattened [R, V] log-probabilities."""

    banned_cells: np.ndarray
    closed_rows: np.ndarray  # In these, only the kept cells are allowed.
    kept_cells: np.ndarray
    free_cells: np.ndarray  # These are kept at a log-probability of 0.
    changed_cells: np.ndarray
    changes: np.ndarray  # [changed cells, 2] what is added to each, and the factor by which it is then weakened

    @classmethod
    def of(cls, beams: Iterable[tuple[Sequence[Rule], Sequence[Prefix]]], vocab_size: int, end: int) -> TokenMask:
        """Ask each beam's rules about its prefixes, which are the rows. No output ever has a pad."""
        banned_cells: list[int] = []
        kept_cells: list[int] = []
        closed_rows: list[int] = []
        free_cells: list[int] = []
        changes: dict[int, list[float]] = {}
        start = 0  # the row's first cell
        for rules, beam in beams:
            # A beam's prefixes have one length, so rules that read nothing else are asked once for all.
            alike = len(beam) if all(isinstance(rule, BY_LENGTH) for rule in rules) else 1
            for prefix in beam[::alike]:
                banned, allowed, is_free, changed = combined(rules, prefix, vocab_size, end)
                stop = start + alike * vocab_size
                for token in banned if allowed is None else ():
                    banned_cells += range(start + token, stop, vocab_size)
                for token in allowed or ():
                    kept_cells += range(start + token, stop, vocab_size)
                if allowed is not None:
                    closed_rows += range(start // vocab_size, stop // vocab_size)
                if is_free:
                    free_cells += range(start + end, stop, vocab_size)
                for token, change in changed.items():
                    changes[start + token] = change
                start = stop
        lists = banned_cells, closed_rows, kept_cells, free_cells, list(changes)
        return cls._make([*(np.array(cells, np.int64) for cells in lists), np.array([*changes.values()], np.float32)])

    def change(self, lprobs: Tensor, logit_offset: Tensor | None, uploads: devices.Uploads) -> dict[int, float]:
        """Apply the biases and penalties to `lprobs` [R, V]. Returns how far each of their cells has moved."""
        if not len(self.changed_cells):
            return {}
        flat, cells, changes = lprobs.view(-1), uploads.tensor(self.changed_cells), uploads.tensor(self.changes)
        before = flat[cells]
        offset = torch.zeros_like(before) if logit_offset is None else logit_offset[cells // lprobs.shape[1]]
        after = weaken(before + changes[:, 0], offset, changes[:, 1])
        flat.index_copy_(0, cells, after)
        return dict(zip(self.changed_cells.tolist(), (after - before).tolist(), strict=True))

    def apply(self, lprobs: Tensor, uploads: devices.Uploads, sums_to_one: bool) -> Tensor | None:
        """Set `lprobs` [R, V] to -inf where a token is not allowed.

        If each row `sums_to_one`, a CPU also returns the log of the mass that is left [R], without a sum over V.
        """
        flat, banned, left = lprobs.view(-1), uploads.tensor(self.banned_cells), None
        if sums_to_one and devices.is_host(lprobs.device):
            rows = torch.from_numpy(self.banned_cells // lprobs.shape[1])
            left = torch.ones(len(lprobs)).index_add_(0, rows, flat.index_select(0, banned).exp_(), alpha=-1)
        flat.index_fill_(0, banned, -math.inf)
        if len(self.closed_rows):
            closed, kept = uploads.tensor(self.closed_rows), uploads.tensor(self.kept_cells)
            values = flat.index_select(0, kept)
            lprobs.index_fill_(0, closed, -math.inf)
            flat.index_copy_(0, kept, values)
            if len(self.free_cells):
                flat.index_fill_(0, uploads.tensor(self.free_cells), 0)
            left = None if left is None else left.index_fill_(0, closed, 0)
        if left is None:
            return None
        log_mass = left.log()
        if len(coarse := torch.nonzero(left < LEAST_SHARE_LEFT)[:, 0]):
            log_mass[coarse] = lprobs[coarse].logsumexp(1)
        return log_mass


def weaken(lprobs: Tensor, offset: Tensor, factor: Tensor | float) -> Tensor:
    """With the `offset` added, a positive value is divided by the factor, and any other is multiplied."""
    values = lprobs + offset
    return torch.where(values > 0, values / factor, values * factor) - offset


class Combined(NamedTuple):
    banned: set[int]
    allowed: set[int] | None  # the only tokens that are left, if a rule lists them
    is_free: bool  # The end is forced, and costs nothing.
    changed: dict[int, list[float]]  # by token, as in `TokenMask.changes`


def combined(rules: Sequence[Rule], prefix: Prefix, vocab_size: int, end: int) -> Combined:
    banned, allowed = {PAD}, None
    changed: dict[int, list[float]] = {}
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
            return Combined(set(), _checked([answer.token], vocab_size), False, {})
        elif isinstance(answer, End):
            return Combined(set(), {end}, True, {})
        elif isinstance(answer, Bias):
            for token in _checked(answer.nats, vocab_size):
                changed.setdefault(token, [0, 1])[0] += _checked_bias(answer.nats[token], rule)
        elif isinstance(answer, Weaken):
            for token in _checked(answer.tokens, vocab_size):
                changed.setdefault(token, [0, 1])[1] *= answer.factor
        else:
            raise SettingsError(f"a rule must return Ban, Allow, Force, End, Bias or None, got {type(answer).__name__}")
    return Combined(banned, None if allowed is None else allowed - banned, False, changed)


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
