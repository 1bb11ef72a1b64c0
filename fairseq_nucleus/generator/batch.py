"""What the loop needs to know of each sentence in a fairseq batch."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backports import zip
from ..decoders import Source

PAD = 1  # in every fairseq dictionary
_PLAIN_KEYS = {"src_tokens", "src_lengths", "prev_output_tokens", "is_prompt"}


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
    context: np.ndarray  # [B, 1 + P] the start symbol, then any prompt that is read in one pass, padded on its left
    home: torch.device  # where the caller's tensors are, and its results go
    tag: int | None = None  # the first of the forced tokens, if that is a language's

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def given(self) -> int:
        """How many of a prefix's tokens after the start symbol took no step."""
        return self.context.shape[1] - 1

    @property
    def tags(self) -> int:
        return int(self.tag is not None)

    @cached_property
    def forced_lengths(self) -> np.ndarray:
        return (self.forced != PAD).sum(1)

    @cached_property
    def prompt_lengths(self) -> np.ndarray:
        return (self.context[:, 1:] != PAD).sum(1)

    @property
    def is_plain(self) -> bool:
        """Whether its source is padded tokens alone."""
        tokens = main_input(self.source)
        return self.source.keys() <= _PLAIN_KEYS and tokens.dim() == 2 and not tokens.is_floating_point()

    def name(self, sentence: int) -> str:
        return self.namer(self.ids[sentence])

    def part(self, start: int, stop: int) -> Batch:
        return self.pick(np.arange(start, stop))

    def pick(self, places: np.ndarray) -> Batch:
        if np.array_equal(places, np.arange(len(self))):
            return self
        source = {
            name: value[torch.from_numpy(places)]
            if torch.is_tensor(value) and value.shape[:1] == (len(self),)
            else value
            for name, value in self.source.items()
        }
        if self.source and self.is_plain and not self.given:  # an LSTM cannot read a column of padding alone
            tokens = source["src_tokens"]
            source["src_tokens"] = tokens[:, (tokens != PAD).any(0)]
        return replace(self, source=source, **{name: column[places] for name, column in self._columns().items()})

    def without_source(self) -> Batch:
        return replace(self, source={})

    @classmethod
    def joined(cls, parts: Sequence[Batch]) -> Batch:
        """Their sources are plain, or left out."""
        first = parts[0]
        if len(parts) == 1:
            return first
        each = [part._columns() for part in parts]
        columns: dict[str, Any] = {name: stacked([own[name] for own in each], name == "context") for name in each[0]}
        source = {}
        if first.source:
            rows = [part.source["src_tokens"].cpu().numpy() for part in parts]
            source = {
                "src_tokens": torch.from_numpy(stacked(rows, True, 0)),
                "is_prompt": first.source.get("is_prompt"),
            }
        return replace(first, source=source, **columns)

    def _columns(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def stacked(arrays: Sequence[np.ndarray], on_the_right: bool, kept: int = 1, fill: int = PAD) -> np.ndarray:
    """One under another. Narrower rows are padded after their end, or else after their first `kept` columns."""
    if arrays[0].ndim == 1:
        return np.concatenate(arrays)
    width, parts = max(array.shape[1] for array in arrays), []
    for array in arrays:
        at, padding = (
            kept if on_the_right else array.shape[1],
            np.full((len(array), width - array.shape[1]), fill, array.dtype),
        )
        parts.append(np.concatenate([array[:, :at], padding, array[:, at:]], axis=1))
    return np.concatenate(parts)


def namer_for(sample: dict[str, Any]) -> Callable[[int], str]:
    if "lines" in sample:
        return lambda sentence: f"line {sample['lines'](sentence) + 1:,}"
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
