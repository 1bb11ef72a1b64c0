"""What the loop needs to know of each sentence in a fairseq batch."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..decoders import Source


@dataclass
class Batch:
    source: Source
    ids: np.ndarray  # [B] as on the S- lines; places in the batch where the caller gives none
    namer: Callable[[int], str]  # from an id to the words for it in an error
    seeds: np.ndarray | None  # [B]
    source_lengths: np.ndarray  # [B]
    limits: np.ndarray  # [B] the step at which only EOS is allowed
    min_lengths: np.ndarray  # [B] the step from which it is allowed
    forced: np.ndarray  # [B, F] tokens; pad leaves a step free
    forced_lengths: np.ndarray  # [B]
    context: np.ndarray  # [B, 1 + P] the start symbol, then any prompt that is read in one pass, padded on its left
    tags: int = 0  # how many of the forced tokens are language tags

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def given(self) -> int:
        """How many of a prefix's tokens after the start symbol took no step."""
        return self.context.shape[1] - 1

    def name(self, sentence: int) -> str:
        return self.namer(self.ids[sentence])

    def part(self, start: int, stop: int) -> Batch:
        if stop - start == len(self):
            return self
        span = slice(start, stop)
        source = {
            name: value[span] if torch.is_tensor(value) and value.shape[:1] == (len(self),) else value
            for name, value in self.source.items()
        }
        columns: dict[str, Any] = {
            name: value[span] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, source=source, **columns)


def namer_for(sample: dict[str, Any]) -> Callable[[int], str]:
    if sample.get("ids_are_lines"):
        return lambda sentence: f"line {sentence + 1:,}"
    return ("sentence {}" if torch.is_tensor(sample.get("id")) else "sentence {} of the batch").format


def main_input(source: Source) -> Tensor:
    for name in ("src_tokens", "source", "features"):
        if name in source:
            return source[name]
    raise ValueError(f"expected src_tokens, source or features in net_input, got {sorted(source)}")


def source_lengths(source: Source, pad: int) -> np.ndarray:
    """[B] each source's own length, EOS counted."""
    inputs = main_input(source)
    if inputs.dim() == 2 and not inputs.is_floating_point():
        lengths = inputs.ne(pad).sum(1)
    elif source.get("src_lengths") is not None:
        lengths = source["src_lengths"]
    elif source.get("padding_mask") is not None:
        lengths = source["padding_mask"].logical_not().sum(1)
    else:
        lengths = torch.full(inputs.shape[:1], inputs.shape[1])
    return lengths.cpu().numpy().reshape(-1)


class ContentSeeds:
    """Seeds for sentences without ids: the source itself, and how often it has come before."""

    def __init__(self, pad: int) -> None:
        self._pad = pad
        self._seen: Counter[int] = Counter()

    def __call__(self, source: Source) -> np.ndarray:
        seeds = []
        for row, length in zip(main_input(source).cpu(), source_lengths(source, self._pad), strict=True):
            content = row[:length].float() if row.is_floating_point() else row[row != self._pad]
            digest = zlib.crc32(content.numpy().tobytes())
            seeds.append(digest << 30 | self._seen[digest])
            self._seen[digest] += 1
        return np.array(seeds)
