"""How many sentences and rows are decoded at once. It changes memory and time, never results."""

from __future__ import annotations

import sys
from typing import NamedTuple

import torch

from .. import devices
from ..decoders import Decoder
from ..search import BeamSearch

_SHARE_OF_FREE_MEMORY = 0.5
_LOGIT_COPIES = 4
_HOST_MAX_ROWS, _DEVICE_MAX_ROWS = 1024, 8192  # neither gains from more
_HOST_SOURCE_BYTES = 800 << 20
# A CPU's products run at full speed from some 256 rows on, and the fewer the rows, the shorter the last sentences'
# tail. A narrow model needs more, to outweigh a step's fixed cost: this many bytes of keys and values a step.
_HOST_LEAST_AIM, _HOST_STEP_BYTES = 256, 4 << 20
_FIRST_GUESS, _GUESS_WEIGHT, _MARGIN = 2.5, 20, 1.15  # of a pruning search's rows for a sentence


class Room(NamedTuple):
    sentences: int  # to aim at
    rows: int  # at most


class Budget:
    """It learns from a generator's whole life: the width of the search, and the allocations that failed."""

    def __init__(self, search: BeamSearch, cap: int, max_rows: int | None, vocab_size: int) -> None:
        self._cap, self._asked, self._vocab_size = cap, max_rows, vocab_size
        methods = ("keep_per_prefix", "keep_per_sentence")
        self._prunes = any(getattr(type(search), name) is not getattr(BeamSearch, name) for name in methods)
        self._most = Room(sys.maxsize, max_rows or sys.maxsize)
        self._rows_seen, self._sentences_seen = _FIRST_GUESS * _GUESS_WEIGHT, _GUESS_WEIGHT
        self.widest_alone = 0  # the most rows that one sentence has needed above the budget

    @staticmethod
    def free_bytes(device: torch.device) -> float:
        return devices.free_bytes(device) * _SHARE_OF_FREE_MEMORY

    def room(self, decoder: Decoder, device: torch.device, free: float, source_length: int, limit: int) -> Room:
        (sentence_bytes, row_bytes), is_host = decoder.footprint(source_length, limit), devices.is_host(device)
        for_sources, rows = free / 2, self._most.rows
        aim = rows
        if self._asked is None:
            for_sources = min(for_sources, _HOST_SOURCE_BYTES) if is_host else for_sources
            for_rows = free - (for_sources if sentence_bytes else 0)
            affordable = int(for_rows / (row_bytes + _LOGIT_COPIES * 4 * self._vocab_size))
            aim = rows = min(rows, max(1, affordable), _HOST_MAX_ROWS if is_host else _DEVICE_MAX_ROWS)
            if is_host and decoder.mixes_steps:
                aim = min(rows, max(_HOST_LEAST_AIM, _HOST_STEP_BYTES // max(1, decoder.footprint(1, 1).row_bytes)))
        width = min(self._cap, _MARGIN * self._rows_seen / self._sentences_seen) if self._prunes else self._cap
        if not decoder.mixes_steps:  # none can enter later, so all start that have a row
            width = 1
        return Room(max(1, int(min(self._most.sentences, for_sources / (sentence_bytes + 1), aim / width))), rows)

    def note_step(self, sentences: int, rows: int) -> None:
        self._sentences_seen += sentences
        self._rows_seen += rows

    def halve(self, sentences: int, rows: int) -> None:
        self._most = Room(sentences // 2, min(rows, max(self._cap, rows // 2)))
