"""The built-in rules, for all rows at once: fairseq's lengths, forced tokens and n-gram blocking, and a model's own."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from ..conventions import PAD, StoredRules
from ..errors import SettingsError
from ..prefix import Prefix
from ..rows import is_any, ranges
from .protocol import Allow, Ban, Bias, End, Force

NO_TOKEN = -1  # It fills up the shorter rows of a matrix of tokens.
_ANY = -2  # It fills up the shorter of a model's stored sequences, and matches every token.


class Weaken:
    """transformers' repetition penalty: it acts on the logits in greedy search and sampling, and rescales nothing."""


class RowsAnswer(NamedTuple):
    """A rule's answer for many rows: it bans, forces, ends with, biases or weakens `tokens[i]` in `rows[i]`."""

    kind: type  # `Ban`, `Force`, `End`, `Bias` or `Weaken`
    rows: np.ndarray
    tokens: np.ndarray
    reason: str = ""  # for `explain`
    amounts: np.ndarray | float = 0  # the nats of each bias, or the factor by which it weakens


def length_limits(
    owners: np.ndarray,
    lengths: np.ndarray,
    least: np.ndarray,
    limit: np.ndarray,
    free_end: np.ndarray,
    ends: tuple[int, ...],
) -> list[RowsAnswer]:
    """An output has from `least` to `limit` tokens before its end. Where the two conflict, the limit wins.

    Those arrays have a value for each request, and `owners` has the request of each row.
    """
    answers = []
    for kind, applies, tokens in (
        (Force, lengths >= limit, ends[:1]),
        (End, lengths >= free_end, ends[:1]),
        (Ban, lengths < least, ends),
    ):
        if len(rows := applies[owners].nonzero()[0]):
            reason = "--match-source-len" if kind is not Force and np.isfinite(free_end[0]) else "a length limit"
            answers.append(RowsAnswer(kind, rows.repeat(len(tokens)), np.tile(tokens, len(rows)), reason))
    return answers


def forced_tokens(tokens: np.ndarray) -> RowsAnswer:
    """One for each row. As in fairseq, a pad leaves its row free."""
    rows = np.flatnonzero(tokens != PAD)
    return RowsAnswer(Force, rows, tokens[rows], "a forced token")


def repeated_ngrams(tokens: np.ndarray, size: int, ends: tuple[int, ...]) -> RowsAnswer:
    """Bans what would repeat an n-gram of `tokens` [R, T], whose rows end in the last column. An end stays allowed."""
    # An n-gram that ends at a column would repeat if the tokens before that column are the newest ones.
    last = tokens[:, size - 1 :]
    rows, columns = np.nonzero(last != NO_TOKEN if size == 1 else tokens[:, size - 2 : -1] == tokens[:, -1:])
    for back in range(2, min(size, tokens.shape[1])):
        matches = tokens[rows, columns + size - 1 - back] == tokens[rows, -back]
        rows, columns = rows[matches], columns[matches]
    banned = last[rows, columns]
    is_word = ~is_any(banned, ends)
    return RowsAnswer(Ban, rows[is_word], banned[is_word], "n-gram blocking")


class RulesOfModel:
    """What a generation config stores, as transformers applies it: there, a bias comes before the `temperature`."""

    def __init__(self, stored: StoredRules, temperature: float, with_penalty: bool) -> None:
        if not all(bias < math.inf for _, bias in stored.biases):
            raise SettingsError("the model's stored sequence_bias must have numbers: add --no-stored-rules")
        self._stored, self.penalty = stored, stored.repetition_penalty if with_penalty else 1
        self._bans = _Sequences(dict.fromkeys(stored.banned, 0))
        self._biases = _Sequences({sequence: bias / temperature for sequence, bias in stored.biases})
        self.raises_scores = self.penalty < 1 or any(bias > 0 for _, bias in stored.biases)
        has = {"Bans": stored.banned or stored.banned_first, "Biases": stored.biases, "Penalty": self.penalty != 1}
        self.names = [f"Stored{kind}" for kind in has if has[kind]]  # for the signature

    def for_rows(self, tokens: np.ndarray, lengths: np.ndarray) -> list[RowsAnswer]:
        """`tokens` [R, T] has the newest in its last column, and the last `lengths` [R] of them are the output."""
        # transformers has the original's own start token, or else the prompt, and then the output.
        tokens, stored, reason = tokens.copy(), self._stored, "the model's stored bans"
        start = NO_TOKEN if stored.start is None else stored.start
        tokens[np.arange(len(tokens)), (tokens != NO_TOKEN).argmax(1)] = start
        rows, first = np.flatnonzero(lengths == stored.first_step), np.array(stored.banned_first, int)
        answers = [
            RowsAnswer(Ban, rows.repeat(len(first)), np.tile(first, len(rows)), reason),
            self._bans.answer(Ban, tokens, reason),
            self._biases.answer(Bias, tokens),
        ]
        if self.penalty != 1:
            rows, columns = np.nonzero(tokens != NO_TOKEN)
            answers.append(RowsAnswer(Weaken, rows, tokens[rows, columns], amounts=self.penalty))
        return answers


class _Sequences:
    """Each has an amount, and acts on its last token wherever the text so far ends in its other tokens."""

    def __init__(self, amounts: Mapping[tuple[int, ...], float]) -> None:
        width = max([2, *map(len, amounts)])
        table = np.array([(_ANY,) * (width - len(tokens)) + tokens for tokens in amounts], int).reshape(-1, width)
        order = table[:, -2].argsort(kind="stable")  # so that a row's newest token finds the few that it may match
        self._table, self._amounts = table[order], np.array(list(amounts.values()), float)[order]

    def answer(self, kind: type, tokens: np.ndarray, reason: str = "") -> RowsAnswer:
        table, count = self._table, len(tokens)
        newest = np.concatenate([tokens[:, -1], np.full(count, _ANY)])
        starts, stops = table[:, -2].searchsorted(newest), table[:, -2].searchsorted(newest, "right")
        rows, sequences = np.tile(np.arange(count), 2).repeat(stops - starts), ranges(starts, stops - starts)
        for back in range(2, table.shape[1]):
            wanted = table[sequences, -1 - back]
            matches = (wanted == _ANY) | (wanted == (tokens[rows, -back] if back <= tokens.shape[1] else NO_TOKEN))
            rows, sequences = rows[matches], sequences[matches]
        return RowsAnswer(kind, rows, table[sequences, -1], reason, self._amounts[sequences])


class AllowedByFunction(NamedTuple):
    """fairseq's `prefix_allowed_tokens_fn`, which takes a sentence's id and the tokens so far, as a tensor."""

    function: Callable[[int, torch.Tensor], Any]
    id: int

    @property
    def reason(self) -> str:
        return "prefix_allowed_tokens_fn"

    def __call__(self, prefix: Prefix) -> Allow:
        return Allow(torch.as_tensor(self.function(self.id, torch.tensor(prefix.tokens))).flatten().tolist())


def name_of(rule: Any) -> str:
    return getattr(rule, "__name__", type(rule).__name__)
