"""Gathers the rules' answers on the host, so that a few operators apply all of them on the device."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import devices
from ..conventions import PAD
from ..errors import SettingsError
from ..prefix import Prefix
from .builtin import BY_LENGTH
from .protocol import Allow, Ban, Force, Rule

LEAST_SHARE_LEFT = 0.2  # of a row's mass. Below it, the difference of two float32 sums is too coarse.


class TokenMask(NamedTuple):
    """For R rows of V tokens. A cell is an index into the flattened [R, V] log-probabilities."""

    banned_cells: np.ndarray
    closed_rows: np.ndarray  # In these, only the kept cells are allowed.
    kept_cells: np.ndarray

    @classmethod
    def of(cls, beams: Iterable[tuple[Sequence[Rule], Sequence[Prefix]]], vocab_size: int) -> TokenMask:
        """Ask each beam's rules about its prefixes, which are the rows. No output ever has a pad."""
        banned_cells: list[int] = []
        kept_cells: list[int] = []
        closed_rows: list[int] = []
        start = 0  # the row's first cell
        for rules, beam in beams:
            # A beam's prefixes have one length, so rules that read nothing else are asked once for all.
            alike = len(beam) if all(isinstance(rule, BY_LENGTH) for rule in rules) else 1
            for prefix in beam[::alike]:
                banned, allowed = _combined(rules, prefix, vocab_size)
                stop = start + alike * vocab_size
                for token in banned if allowed is None else ():
                    banned_cells += range(start + token, stop, vocab_size)
                for token in allowed or ():
                    kept_cells += range(start + token, stop, vocab_size)
                if allowed is not None:
                    closed_rows += range(start // vocab_size, stop // vocab_size)
                start = stop
        return cls(*(np.array(indices, np.int64) for indices in (banned_cells, closed_rows, kept_cells)))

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
            left = None if left is None else left.index_fill_(0, closed, 0)
        if left is None:
            return None
        log_mass = left.log()
        if len(coarse := torch.nonzero(left < LEAST_SHARE_LEFT)[:, 0]):
            log_mass[coarse] = lprobs[coarse].logsumexp(1)
        return log_mass


def _combined(rules: Sequence[Rule], prefix: Prefix, vocab_size: int) -> tuple[set[int], set[int] | None]:
    """The banned tokens, and the only allowed ones if a rule lists them."""
    banned, allowed = {PAD}, None
    for rule in rules:
        answer = rule(prefix)
        if isinstance(answer, Ban):
            banned |= _checked(answer.tokens, vocab_size)
        elif isinstance(answer, Allow):
            listed = _checked(answer.tokens, vocab_size)
            allowed = listed if allowed is None else allowed & listed
        elif isinstance(answer, Force):
            return set(), _checked([answer.token], vocab_size)
        elif answer is not None:
            raise SettingsError(f"a rule must return Ban, Allow, Force or None, got {type(answer).__name__}")
    return banned, None if allowed is None else allowed - banned


def _checked(tokens: Collection[int], vocab_size: int) -> set[int]:
    """A token outside the vocabulary would be a cell of another row."""
    ids = set(map(int, tokens))
    for token in ids:
        if not 0 <= token < vocab_size:
            raise SettingsError(f"a rule names the token {token}, and the vocabulary has {vocab_size:,}")
    return ids
