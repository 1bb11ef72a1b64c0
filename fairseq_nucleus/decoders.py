"""The released interface to a model's forward pass, for programs with a loop of their own. It adapts a `Runner`."""

from __future__ import annotations

from typing import Any, Callable, Dict, Protocol

from torch import Tensor

from .backports import zip
from .devices import Uploads
from .rows import Rows
from .runner.choice import runner_for
from .runner.interface import Feed, Footprint, Prediction, Runner, Scoring, sources_in

__all__ = ["Decoder", "DecoderState", "Prediction", "Source", "decoder_for"]

Source = Dict[str, Any]  # A batch's "net_input". With "is_prompt", its padded tokens are a language model's prompts.
Predictor = Callable[[slice, float, bool], Prediction]  # It takes rows, a temperature, and whether to give offsets.


class DecoderState(Protocol):
    def advance(self, tokens: Tensor, rows: Rows) -> Predictor:
        """Read the last of `tokens` [R, 1 + step]."""

    def select(self, parents: Tensor, rows: Rows, keep_original: bool) -> DecoderState:
        """The state of new `rows`, which continue `parents`."""


class Decoder(Protocol):
    description: str
    mixes_prompt_lengths: bool
    mixes_steps: bool
    mixes_batches: bool

    def footprint(self, source_tokens: int, target_tokens: int) -> Footprint:
        """Roughly what the state takes at these lengths."""

    def start(self, source: Source, rows: Rows) -> DecoderState:
        """Encode `source`. There is one row, with an empty prefix, for each of its sentences."""


def decoder_for(model: Any, int8: bool = False, verifies: bool = True) -> Decoder:
    return _Decoder(runner_for([model], int8=int8, verifies=verifies))


class _Decoder:
    def __init__(self, runner: Runner) -> None:
        self._runner, self.description, self.mixes_batches = runner, runner.description, runner.mixes_batches
        self.mixes_prompt_lengths = self.mixes_steps = runner.mixes_positions

    def footprint(self, source_tokens: int, target_tokens: int) -> Footprint:
        return self._runner.footprint(source_tokens, target_tokens)

    def start(self, source: Source, rows: Rows) -> DecoderState:
        sources = sources_in(source)
        unread = [one.tokens[:-1] if source.get("is_prompt") else [] for one in sources]
        pairs = zip(self._runner.start(sources), unread, strict=True)
        return _State(self._runner, [(state, 0, tokens) for state, tokens in pairs])


class _State:
    def __init__(self, runner: Runner, rows: list[tuple[Any, int, list[int]]]) -> None:
        self._runner = runner
        self._rows = rows  # Each has its sentence's state, its row in that, and the tokens of an unread prompt.

    def advance(self, tokens: Tensor, rows: Rows) -> Predictor:
        last, widths, states, feeds = tokens[:, -1].tolist(), rows.widths.tolist(), [], []
        for start, width in zip(rows.starts.tolist(), widths, strict=True):
            state, _, unread = self._rows[start]
            new = [token for newest in last[start : start + width] for token in (*unread, newest)]
            states.append(state)
            feeds.append(Feed([parent for _, parent, _ in self._rows[start : start + width]], new))
        output = self._runner.forward(states, feeds, Uploads(rows.device), False)
        self._rows = [
            (state, row, []) for state, width in zip(output.states, widths, strict=True) for row in range(width)
        ]
        return lambda block, temperature, with_offset: output.predict(block, Scoring(temperature, 0, with_offset))

    def select(self, parents: Tensor, rows: Rows, keep_original: bool) -> DecoderState:
        return _State(self._runner, [self._rows[parent] for parent in parents.tolist()])
