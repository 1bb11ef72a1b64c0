"""Prompts that are read in one pass, and are no part of the output, its length or its score."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch

from ..conventions import SpecialTokens
from ..decoders import Source
from ..errors import SettingsError


class Prompted(NamedTuple):
    source: Source  # what the decoders read
    context: np.ndarray  # [B, 1 + P] what the rules see: the start symbol, padding, the prompt
    lengths: np.ndarray  # [B] of the prompts
    positions: np.ndarray  # [B] how many of the model's positions they take


def has_start_symbol(models: list[Any]) -> bool:
    answers = {SpecialTokens.of(model).reads_start for model in models}
    if len(answers) > 1:
        raise SettingsError("an imported GPT-2 starts without </s>, so it cannot be joined with a model that needs it")
    return answers.pop()


def as_prompts(prefixes: np.ndarray, pad: int, start: int, reads_start: bool) -> Prompted:
    """`prefixes` [B, P] may be padded on either side. The start symbol stands for an empty prompt."""
    is_real = prefixes != pad
    lengths = is_real.sum(1)
    on_the_right = np.take_along_axis(prefixes, np.argsort(is_real, axis=1, kind="stable"), 1)
    tokens = np.column_stack([np.full(len(prefixes), pad), on_the_right])
    with_start = reads_start | (lengths == 0)
    read, context = tokens.copy(), tokens
    read[with_start, -1 - lengths[with_start]] = start
    context[:, 0] = context[lengths == 0, -1] = start
    source = {"src_tokens": torch.from_numpy(read), "is_prompt": True}
    return Prompted(source, context, lengths, lengths + with_start)
