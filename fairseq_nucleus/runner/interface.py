"""What the engine needs from a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, NamedTuple, Protocol

import numpy as np
import torch
from fairseq.data.data_utils import collate_tokens
from torch import Tensor

from ..conventions import PAD, SpecialTokens
from ..devices import Uploads
from .native import kernels

Tokens = Any  # Which tokens of a forward pass are meant: a slice, or their indices.
_PLAIN_KEYS = {"src_tokens", "src_lengths", "prev_output_tokens"}


class Source(NamedTuple):
    """What the encoder reads for one request."""

    tokens: list[int]  # It is empty for speech.
    # The sources of one batch share this object. For a fairseq sample it is the "net_input", and otherwise empty.
    batch: dict[str, Any]
    row: int = 0  # in that "net_input"
    # If the source may be read again, each encoder of the fast path leaves its states [tokens, C] here.
    encodings: dict[Any, Tensor] | None = None


class RunnerState(Protocol):
    """What a runner's caches hold of some rows. It stays valid for as long as the caller keeps it."""

    def take(self, rows: np.ndarray) -> RunnerState:
        """These rows, in this order. A row may come several times, but a source's rows must stay adjacent."""

    def join(self, others: Sequence[Any]) -> RunnerState:
        """With their rows after its own. Unless the runner `mixes_positions`, all must come from one forward pass."""


class BatchRows(NamedTuple):
    """The state of a runner whose model keeps one cache for all rows of a forward pass, and reorders it by itself."""

    batch: Any
    rows: np.ndarray

    def take(self, rows: np.ndarray) -> BatchRows:
        return BatchRows(self.batch, self.rows[rows])

    def join(self, others: Sequence[BatchRows]) -> BatchRows:
        return BatchRows(self.batch, np.concatenate([state.rows for state in (self, *others)]))


class Feed(NamedTuple):
    """The R rows of a forward pass."""

    state: Any  # the `RunnerState` of each row's past
    tokens: np.ndarray  # [N] the rows' new tokens, one row after another
    counts: np.ndarray  # [R] how many each row has
    # [R] for rows of one token, if the runner has `spare_rows`. A row also sees the tokens of so many rows before it.
    depths: np.ndarray | None = None


class Normalization(NamedTuple):
    """How logits become log-probabilities."""

    temperature: float = 1.0
    lm_weight: float = 0.0
    with_offset: bool = False  # Whether `Prediction.logit_offset` is wanted.
    # If the logits are taken as they are, and only so many of each row's best tokens are read, others may be rough.
    best: int | None = None


class Prediction(NamedTuple):
    lprobs: Tensor  # [R, V] float32, which the caller may overwrite. A row with any NaN is all NaN.
    logit_offset: Tensor | None = None  # [R] logits minus log-probabilities
    # Only for a `Normalization` with `best`: `lprobs` are rough logits of these features [R, C], until it is settled.
    features: Tensor | None = None
    settle: Callable[[Tensor, Tensor, np.ndarray], None] | None = None

    def pick(self, rows: Tokens) -> Prediction:
        logit_offset, features = (None if part is None else part[rows] for part in (self.logit_offset, self.features))
        return Prediction(self.lprobs[rows], logit_offset, features, self.settle)

    def settled(self, named_cells: Sequence[np.ndarray]) -> Prediction:
        """Exact in the flattened cells that rules name, in each row's best other tokens, and in their mass."""
        if self.settle is None or self.features is None:
            return self
        self.settle(self.lprobs, self.features, np.concatenate(named_cells))
        return Prediction(self.lprobs)


class Output(NamedTuple):
    """Of a forward pass. Its tokens are numbered in the order of the feed: each row's last, or else every one."""

    state: RunnerState  # of the same rows, with their new tokens
    predict: Callable[[Tokens, Normalization], Prediction]  # The caller asks for a block at a time, to bound memory.
    hidden: Tensor | None = None  # [tokens, C] the last layer's, on the fast path


class Footprint(NamedTuple):
    sentence_bytes: int  # Its rows share these.
    row_bytes: int


class SpareRows(NamedTuple):
    """A pass of few rows waits for the weights, so more rows cost it little."""

    most: int  # in a pass, with the prefixes' own
    cheap: int  # Each row above this many costs twice as much.
    row_cost: float  # as a share of the pass's time

    def cost(self, rows: int) -> float:
        return self.row_cost * (rows + max(0, rows - self.cheap))


class Runner(Protocol):
    """It owns the caches, so one thread uses it at a time."""

    description: str  # Which path this is, for the log.
    device: torch.device
    mixes_positions: bool  # Whether rows at different positions can share one forward pass.
    mixes_batches: bool  # Whether sources from different batches can be encoded together.
    spare_rows: SpareRows | None  # Without them, no tokens are guessed ahead.

    def footprint(self, source_tokens: int, target_tokens: int) -> Footprint:
        """Roughly what the caches take at these lengths."""

    def start(self, sources: list[Source]) -> RunnerState:
        """Encode the sources. Each gets one row, with no tokens yet."""

    def forward(self, feed: Feed, uploads: Uploads, every_token: bool) -> Output:
        """Read each row's new tokens."""

    def reset(self, unless_below: int = 0) -> None:
        """Free the caches, unless they take fewer bytes than this. No earlier state may be used again."""


def collate(sources: list[Source], device: torch.device) -> dict[str, Any]:
    """The "net_input" of these sources of one batch, for a model's own encoder."""
    net_input, rows = sources[0].batch, [source.row for source in sources]
    if not net_input:
        tokens = [torch.tensor(source.tokens, dtype=torch.long) for source in sources]
        lengths = torch.tensor(list(map(len, tokens)))
        net_input = {"src_tokens": collate_tokens(tokens, PAD, left_pad=True), "src_lengths": lengths}
    elif rows != list(range(count := len(main_input(net_input)))):
        net_input = {
            name: value[rows] if torch.is_tensor(value) and value.shape[:1] == (count,) else value
            for name, value in net_input.items()
        }
        if sources[0].tokens and net_input.keys() <= _PLAIN_KEYS:  # An LSTM cannot read a column of padding alone.
            net_input["src_tokens"] = net_input["src_tokens"][:, (net_input["src_tokens"] != PAD).any(0)]
    return {name: value.to(device) if torch.is_tensor(value) else value for name, value in net_input.items()}


def main_input(net_input: dict[str, Any]) -> Tensor:
    for name in ("src_tokens", "source", "features"):
        if name in net_input:
            return net_input[name]
    raise ValueError(f"expected src_tokens, source or features in net_input, got {sorted(net_input)}")


def sources_in(net_input: dict[str, Any]) -> list[Source]:
    inputs = main_input(net_input)
    if inputs.dim() != 2 or inputs.is_floating_point():
        return [Source([], net_input, row) for row in range(len(inputs))]
    rows = enumerate(inputs.tolist())
    return [Source([token for token in tokens if token != PAD], net_input, row) for row, tokens in rows]


def from_logits(logits: Tensor, scoring: Normalization) -> Prediction:
    """Normalize `logits` [R, V], in place where they are float32."""
    logits = logits.float()
    if scoring.temperature != 1:
        logits.div_(scoring.temperature)
    last_logit = logits[:, -1].clone() if scoring.with_offset else None  # The absent tokens are among the first.
    is_native = kernels.serve(logits) and logits.is_contiguous()
    lprobs = kernels.log_softmax_(logits) if is_native else torch.log_softmax(logits, 1, out=logits)
    return Prediction(lprobs, None if last_logit is None else last_logit - lprobs[:, -1])


def from_model(model: Any, output: Tensor, extra: Any, scoring: Normalization) -> Prediction:
    """Normalize a decoder's `output` [R, T, ...] as the model itself does, adaptive softmax included, to R T rows."""
    output = output / scoring.temperature
    for token in SpecialTokens.of(model).absent:
        output[..., token] = -torch.inf
    lprobs = model.get_normalized_probs((output, extra), log_probs=True, sample=None)
    lprobs = lprobs[:, -output.shape[1] :].flatten(0, 1).float()
    lprobs = lprobs.masked_fill(lprobs.amax(1, keepdim=True).isnan(), torch.nan)
    has_logits = getattr(getattr(model, "decoder", None), "adaptive_softmax", None) is None
    if not (scoring.with_offset and has_logits):
        return Prediction(lprobs)
    return Prediction(lprobs, output.flatten(0, 1).amax(1).float() - lprobs.amax(1))
