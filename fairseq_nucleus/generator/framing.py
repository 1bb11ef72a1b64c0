"""Puts a model's language tags, and any forced <s>, into a batch."""

from __future__ import annotations

from typing import Any

import torch
from fairseq.data.data_utils import collate_tokens
from torch import Tensor

from ..conventions import SpecialTokens
from ..decoders import Source
from .batch import main_input


def with_tags(source: Source, tokens: SpecialTokens, pad: int) -> Source:
    if not (tokens.before_source or tokens.after_source):
        return source
    padded = source["src_tokens"]
    rows = [torch.tensor(tagged([token for token in row if token != pad], tokens)) for row in padded.tolist()]
    lengths = torch.tensor([len(row) for row in rows], device=padded.device)
    return {**source, "src_tokens": collate_tokens(rows, pad, left_pad=True).to(padded.device), "src_lengths": lengths}


def tagged(row: list[int], tokens: SpecialTokens) -> list[int]:
    if tokens.before_source and row[0] not in tokens.source_tags:
        row = [*tokens.before_source, *row]
    if tokens.after_source and row[-1] not in tokens.source_tags:
        row = [*row[: len(row) - tokens.drops_source_end], *tokens.after_source]
    return row


def forced_tokens(
    forced: Tensor | None, source: Source, tokens: SpecialTokens, force_bos: bool, dictionary: Any
) -> Tensor | None:
    """[B, P] the target's tag, <s> if it is asked for, then those that the caller forces."""
    for first in (dictionary.bos() if force_bos else None, tokens.tag):
        if first is not None:
            forced = _starting_with(first, forced, main_input(source), dictionary.pad())
    return forced


def _starting_with(token: int, forced: Tensor | None, inputs: Tensor, pad: int) -> Tensor:
    """Whether or not they did."""
    first = torch.full((len(inputs), 1), token, device=inputs.device)
    if forced is None or forced.shape[1] == 0:
        return first
    has_it = forced[:, :1] == first
    if has_it.all():
        return forced
    padded = torch.cat([forced, torch.full_like(first, pad)], dim=1)
    return torch.where(has_it, padded, torch.cat([first, forced], dim=1))
