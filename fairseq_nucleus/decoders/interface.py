"""What the generator needs from a model."""

from __future__ import annotations

from typing import Any, Callable, Dict, NamedTuple, Protocol

import torch
from torch import Tensor

from ..conventions import SpecialTokens
from ..rows import Rows

Source = Dict[str, Any]  # a batch's "net_input". With "is_prompt", its left-padded tokens are a language model's.


class Prediction(NamedTuple):
    lprobs: Tensor  # [R, V] float32; the caller may overwrite it. A row with any NaN is all NaN.
    logit_offset: Tensor | None = None  # [R] logits minus log-probabilities, if asked for


# (rows, temperature, whether the logit offset is wanted). Rows are scored a block at a time to bound memory.
Predictor = Callable[[slice, float, bool], Prediction]


class Footprint(NamedTuple):
    sentence_bytes: int  # shared by its rows
    row_bytes: int


class DecoderState(Protocol):
    """What a decoder remembers of its rows' prefixes."""

    def advance(self, tokens: Tensor, rows: Rows) -> Predictor:
        """Read the last of `tokens` [R, 1 + step]. These, and `parents` below, may be on the host."""

    def select(self, parents: Tensor, rows: Rows, keep_original: bool) -> DecoderState:
        """The state of new `rows`, which continue `parents`. Unless `keep_original`, this one is used up."""


class Decoder(Protocol):
    @property
    def mixes_prompt_lengths(self) -> bool:
        """Whether the prompts of one batch may differ in length."""

    @property
    def mixes_steps(self) -> bool:
        """Whether each row has its own position. Its states then read only a row's last token, and have `join`."""

    @property
    def mixes_batches(self) -> bool:
        """Whether sentences of several batches may be encoded together."""

    @property
    def description(self) -> str:
        """Which path this is, for the log."""

    def footprint(self, source_tokens: int, target_tokens: int) -> Footprint:
        """Roughly what the state takes at these lengths."""

    def start(self, source: Source, rows: Rows) -> DecoderState:
        """Encode `source`. There is one row, with an empty prefix, for each of its sentences."""


def on_device(source: Source, device: torch.device) -> Source:
    return {name: value.to(device) if torch.is_tensor(value) else value for name, value in source.items()}


def from_logits(logits: Tensor, temperature: float, with_offset: bool) -> Prediction:
    """Normalize `logits` [R, V], in place where they are float32."""
    logits = logits.float()
    if temperature != 1:
        logits.div_(temperature)
    last_logit = logits[:, -1].clone() if with_offset else None  # the absent tokens are among the first
    lprobs = torch.log_softmax(logits, 1, out=logits)
    return Prediction(lprobs, None if last_logit is None else last_logit - lprobs[:, -1])


def from_model(model: Any, output: Tensor, extra: Any, temperature: float, with_offset: bool) -> Prediction:
    """Normalize a decoder's `output` [R, 1, ...] as the model itself does, adaptive softmax included."""
    output = output / temperature
    for token in SpecialTokens.of(model).absent:
        output[..., token] = -torch.inf
    lprobs = model.get_normalized_probs((output, extra), log_probs=True, sample=None)[:, -1].float()
    lprobs = lprobs.masked_fill(lprobs.amax(1, keepdim=True).isnan(), torch.nan)
    has_logits = getattr(getattr(model, "decoder", None), "adaptive_softmax", None) is None
    if not (with_offset and has_logits):
        return Prediction(lprobs)
    return Prediction(lprobs, output[:, -1].amax(1).float() - lprobs.amax(1))
