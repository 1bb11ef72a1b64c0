"""The rules that a model's generation config stores, as transformers applies them, for all rows at once."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from ..conventions import StoredRules
from ..errors import SettingsError
from ..rows import ranges
from .builtin import NO_TOKEN, RowsAnswer, Weaken
from .protocol import Ban, Bias

_ANY = -2  # It fills up the shorter sequences on the left, and matches every token.


class RulesOfModel:
    """Those of `stored` that are in force. transformers adds a bias before it applies the `temperature`."""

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
