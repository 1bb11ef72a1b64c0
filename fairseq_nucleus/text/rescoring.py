"""What a model makes of targets that are already written. Each is read in one pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Tuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..backports import zip
from ..conventions import EOS, PAD, Conventions
from ..devices import Uploads
from ..errors import DecodingError, InputError
from ..metrics.reading import TOP, Reading, Tokens
from ..model import Model
from ..rows import ranges
from ..runner.choice import runner_for
from ..runner.interface import Feed, Normalization, Runner, RunnerState, Source

_BATCH_LOGITS, _BATCH_TOKENS = 32 << 20, 4000
_SOURCE_TOKENS_PER_LOGITS = 16
_UNASSIGNED = "\U0010fffd"  # No vocabulary has this character.


class Target(NamedTuple):
    tokens: list[int]  # as a search would write them, with its end
    forced: int  # how many of the first it would not have chosen

    @classmethod
    def of(cls, model: Conventions, ids: list[int], force_bos: bool) -> Target:
        """From the `ids` of a text, which get the special tokens that a search would write around them."""
        words, special = model.target.dictionary, model.tokens
        ids = [token for token in ids if token not in (words.eos(), words.bos())]
        forced = special.forced([], force_bos)
        before_end = [words.eos()] if special.end == special.start != words.eos() else []  # mBART-25 writes both.
        return cls([*forced, *ids, *before_end, special.end], len(forced))


def target_ids(model: Conventions, text: str) -> Tokens:
    """<unk> in the text is the unknown token, if the model has one."""
    side, unknown = model.target, model.target.dictionary.unk_string()
    if unknown in text and side.tokens_of(_UNASSIGNED)[-1:] == [side.dictionary.unk()]:
        text = text.replace(unknown, _UNASSIGNED)
    return model.output_ids(text)


SourceAndTarget = Tuple[Tokens, Target]
Item = TypeVar("Item")
Result = TypeVar("Result")


class Rescored(NamedTuple):
    """Each list has one figure for each of a target's tokens."""

    lprobs: list[float]
    ranks: list[int]
    least_p: list[float]  # the mass of the better tokens: a nucleus holds this one if its p is above that


class Rescorer:
    """The weights load on first use. With a `name`, it is the language model that the metrics read with."""

    def __init__(self, model: Model, name: str = "", int8: bool = False) -> None:
        self._model, self._conventions, self.name, self._int8 = model, model.conventions, name, int8
        if name and not model.conventions.continues:
            raise InputError(f"{name} is not a language model: its task is {model.folder.task}")

    @cached_property
    def _runner(self) -> Runner:
        return runner_for(self._model.load().networks, int8=self._int8)

    @cached_property
    def _positions(self) -> int:
        return min(network.max_decoder_positions() for network in self._model.load().networks)

    def problem(self, source: list[int], target: Target) -> str | None:
        if (length := len(self._conventions.decoder_input(source)) + len(target.tokens) - 1) > self._positions:
            return f"takes {length:,} of the model's {self._positions:,} positions"
        return None

    def __call__(self, pairs: Sequence[SourceAndTarget]) -> list[Rescored]:
        return self._each(pairs, _rescored)

    def lprobs(self, pairs: Sequence[SourceAndTarget]) -> list[list[float]]:
        """Only the log-probability of each token, which takes less time than its rank."""
        return self._each(pairs, lambda lprobs, tokens: _chosen(lprobs, tokens).tolist())

    def tokenize(self, prompt: str, continuation: str) -> tuple[Tokens, Tokens]:
        return self._conventions.source.encode(prompt), self._conventions.target.encode(continuation)

    def read(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> list[Reading]:
        """For prompts and their continuations, which get no end token here."""
        for number, (prompt, tokens) in enumerate(pairs, 1):
            if self.problem(prompt, Target(tokens, 0)):
                raise InputError(f"text {number:,} is longer than the {self._positions:,} positions of {self.name}")
        found = iter(self._each([(prompt, Target(tokens, 0)) for prompt, tokens in pairs if tokens], _reading))
        return [next(found) if tokens else Reading([], np.zeros(0), np.zeros((0, TOP))) for _, tokens in pairs]

    @torch.no_grad()
    def _each(self, pairs: Sequence[SourceAndTarget], measure: Callable[[Tensor, Tokens], Result]) -> list[Result]:
        """What `measure` makes of each target's [T, V] log-probabilities and its tokens. A source is read once."""
        targets: dict[tuple[int, ...], dict[tuple[int, ...], None]] = {}
        for source, target in pairs:
            targets.setdefault(tuple(source), {})[tuple(target.tokens)] = None
        room, found = min(_BATCH_TOKENS, _BATCH_LOGITS // len(self._conventions.target.dictionary)), {}
        # The longest sources come first, as an LSTM needs.
        for sources in _batches(sorted(targets, key=len, reverse=True), len, room):
            state, unread = self._start(sources, is_shared=any(len(targets[source]) > 1 for source in sources))
            rows = [
                _Row(place, unread[place], target)
                for place, source in enumerate(sources)
                for target in sorted(targets[source], key=len, reverse=True)
            ]
            for batch in _batches(rows, partial(_cost, len(sources[0])), room):
                each = self._lprobs(state, batch).split([len(row.target) for row in batch])
                for row, lprobs in zip(batch, each, strict=True):
                    found[sources[row.source], row.target] = measure(lprobs, list(row.target))
        return [found[tuple(source), tuple(target.tokens)] for source, target in pairs]

    def _start(self, sources: list[tuple[int, ...]], is_shared: bool) -> tuple[RunnerState, list[Tokens]]:
        """The state after these sources, and for each the tokens that the decoder has yet to read before a target."""
        runner, model = self._runner, self._conventions
        of_this_batch: dict[str, Any] = {}
        state = runner.start([Source(model.tokens.tagged(list(source)), of_this_batch) for source in sources])
        prompts = [model.decoder_input(source) for source in sources]
        if not (is_shared and runner.mixes_positions and min(map(len, prompts)) > 1):
            return state, prompts
        feed = _feed(state, [prompt[:-1] for prompt in prompts])
        return runner.forward(feed, Uploads(runner.device), every_token=False).state, [one[-1:] for one in prompts]

    def _lprobs(self, state: RunnerState, rows: list[_Row]) -> Tensor:
        """[N, V] the distribution before each token of the targets, from one forward pass."""
        # The runner sorts rows by length. A source's rows must stay adjacent, so they are filled up to one length.
        longest = {row.source: len(row.target) for row in reversed(rows)}
        inputs = [[*row.unread, *row.target[:-1], *[EOS] * (longest[row.source] - len(row.target))] for row in rows]
        feed, uploads = _feed(state.take(np.array([row.source for row in rows])), inputs), Uploads(self._runner.device)
        starts = feed.counts.cumsum() - [longest[row.source] for row in rows]
        wanted = uploads.tensor(ranges(starts, np.array([len(row.target) for row in rows])))
        return self._runner.forward(feed, uploads, every_token=True).predict(wanted, Normalization()).lprobs


class _Row(NamedTuple):
    source: int  # its place in the batch of sources
    unread: Tokens  # what the decoder reads before the target
    target: tuple[int, ...]


def _cost(source_tokens: int, row: _Row) -> int:
    """In tokens with logits. Attention may also copy a row's source, which takes far less room for each token."""
    return len(row.unread) + len(row.target) + source_tokens // _SOURCE_TOKENS_PER_LOGITS


def _batches(items: list[Item], size: Callable[[Item], int], room: int) -> Iterator[list[Item]]:
    """In order, as many at a time as fit the `room` if each is padded to the largest."""
    batch: list[Item] = []
    largest = 0
    for item in items:
        if batch and (len(batch) + 1) * max(largest, size(item), 1) > room:
            yield batch
            batch, largest = [], 0
        batch.append(item)
        largest = max(largest, size(item))
    if batch:
        yield batch


def _feed(state: RunnerState, inputs: list[Tokens]) -> Feed:
    return Feed(state, np.concatenate(inputs), np.array(list(map(len, inputs))))


def _chosen(lprobs: Tensor, tokens: list[int]) -> Tensor:
    """[T] the log-probability of each of the `tokens`."""
    found = lprobs.gather(1, torch.tensor(tokens, device=lprobs.device)[:, None])[:, 0]
    if found.isnan().any():
        raise DecodingError("the model gave NaN: if you use --fp16, try --bf16 or neither")
    return found


def _rescored(lprobs: Tensor, tokens: list[int]) -> Rescored:
    """As in the searches, pad is no part of a nucleus, and ties go to the lower id."""
    chosen, of_chosen = torch.tensor(tokens, device=lprobs.device)[:, None], _chosen(lprobs, tokens)[:, None]
    lprobs[:, PAD] = -math.inf
    is_better = (lprobs > of_chosen) | (
        (lprobs == of_chosen) & (torch.arange(lprobs.shape[1], device=lprobs.device) < chosen)
    )
    masses = lprobs.exp()
    least_p = (masses * is_better).sum(1) / masses.sum(1)
    return Rescored(of_chosen[:, 0].tolist(), (1 + is_better.sum(1)).tolist(), least_p.clamp(max=1).tolist())


def _reading(lprobs: Tensor, tokens: list[int]) -> Reading:
    top = lprobs.topk(min(TOP, lprobs.shape[1])).values
    return Reading(tokens, _chosen(lprobs, tokens).cpu().numpy(), top.cpu().numpy())
