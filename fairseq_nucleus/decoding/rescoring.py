"""What a model makes of targets that are already written. Each is read in one pass."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from fairseq.data.data_utils import collate_tokens
from torch import Tensor

from ..backports import zip
from ..conventions import Conventions, SpecialTokens
from ..errors import DecodingError, InputError
from ..generator.batch import PAD
from ..generator.framing import tagged

_BATCH_LOGITS, _BATCH_TOKENS = 32 << 20, 4000


class Target(NamedTuple):
    tokens: list[int]  # as a search would write them, with its end
    forced: int  # how many of the first it would not have chosen

    @classmethod
    def of(cls, model: Conventions, ids: list[int], force_bos: bool) -> Target:
        """`ids` are those of its text."""
        words, special = model.target.dictionary, model.tokens
        ids = [token for token in ids if token not in (words.eos(), words.bos())]
        end = special.ends[0] if special.ends else words.eos()
        forced = [token for token in (special.tag, words.bos() if force_bos else None) if token is not None]
        before_end = [words.eos()] if end == special.start != words.eos() else []  # fairseq's mBART-25 writes both
        return cls([*forced, *ids, *before_end, end], len(forced))


class Rescored(NamedTuple):
    """For each of a target's tokens."""

    lprobs: list[float]
    ranks: list[int]
    least_p: list[float]  # the mass of the better tokens: a nucleus holds this one if its p is above that


class Rescorer:
    def __init__(self, models: list[Any], conventions: Conventions) -> None:
        self._models, self._conventions = models, conventions
        self._positions = min(model.max_decoder_positions() for model in models)

    def problem(self, source: list[int], target: Target) -> str | None:
        if (length := len(self._read_first(source)) + len(target.tokens) - 1) > self._positions:
            return f"takes {length:,} of the model's {self._positions:,} positions"
        return None

    @torch.no_grad()
    def __call__(self, pairs: Sequence[tuple[list[int], Target]]) -> list[Rescored]:
        found: dict[int, Rescored] = {}
        for places in self._batches(pairs):
            firsts = [self._read_first(pairs[place][0]) for place in places]
            read = [
                torch.tensor(first + pairs[place][1].tokens[:-1]) for first, place in zip(firsts, places, strict=True)
            ]
            lprobs = self._lprobs([pairs[place][0] for place in places], collate_tokens(read, PAD))
            for place, first, own in zip(places, firsts, lprobs, strict=True):
                tokens = pairs[place][1].tokens
                found[place] = _of_tokens(own[len(first) - 1 :][: len(tokens)], tokens)
        return [found[place] for place in range(len(pairs))]

    def _read_first(self, source: list[int]) -> list[int]:
        model = self._conventions
        if not model.continues:
            return [model.start]
        return [model.start, *source] if model.tokens.reads_start or not source else source

    def _batches(self, pairs: Sequence[tuple[list[int], Target]]) -> Iterator[list[int]]:
        """The longest sources come first, as an LSTM needs."""
        room, longest = min(_BATCH_TOKENS, _BATCH_LOGITS // len(self._conventions.target.dictionary)), 0
        batch: list[int] = []
        for place in sorted(range(len(pairs)), key=lambda place: -len(pairs[place][0])):
            length = len(pairs[place][0]) + len(pairs[place][1].tokens)
            if batch and (len(batch) + 1) * max(longest, length) > room:
                yield batch
                batch, longest = [], 0
            batch.append(place)
            longest = max(longest, length)
        if batch:
            yield batch

    def _lprobs(self, sources: list[list[int]], read: Tensor) -> Tensor:
        device, inputs = next(self._models[0].parameters()).device, {"src_tokens": read}
        if not self._conventions.continues:
            rows = [torch.tensor(tagged(source, self._conventions.tokens)) for source in sources]
            lengths = torch.tensor([len(row) for row in rows])
            inputs = {
                "src_tokens": collate_tokens(rows, PAD, left_pad=True),
                "src_lengths": lengths,
                "prev_output_tokens": read,
            }
        each = []
        for model in self._models:
            output = model(**{name: value.to(device) for name, value in inputs.items()})
            for token in SpecialTokens.of(model).absent:
                output[0][..., token] = -math.inf
            each.append(model.get_normalized_probs(output, log_probs=True, sample=None).float())
        return each[0] if len(each) == 1 else torch.stack(each).logsumexp(0) - math.log(len(each))


def _of_tokens(lprobs: Tensor, tokens: list[int]) -> Rescored:
    """As in the searches, pad is no part of a nucleus, and ties go to the lower id."""
    chosen = torch.tensor(tokens, device=lprobs.device)[:, None]
    own = lprobs.gather(1, chosen)
    if own.isnan().any():
        raise DecodingError("the model gave NaN: if you use --fp16, try --bf16 or neither")
    lprobs[:, PAD] = -math.inf
    is_better = (lprobs > own) | ((lprobs == own) & (torch.arange(lprobs.shape[1], device=lprobs.device) < chosen))
    masses = lprobs.exp()
    least_p = (masses * is_better).sum(1) / masses.sum(1)
    return Rescored(own[:, 0].tolist(), (1 + is_better.sum(1)).tolist(), least_p.clamp(max=1).tolist())


def check_fits(rescorer: Rescorer, source: list[int], target: Target, line: int) -> None:
    if problem := rescorer.problem(source, target):
        raise InputError(f"target line {line + 1:,} {problem}")
