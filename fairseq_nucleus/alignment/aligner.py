"""Aligns outputs by the heads that do best on a probe of our own, so the choice depends on no line of the user's."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..backports import zip
from ..devices import weight_of
from ..errors import NucleusError
from ..files.cache import user_cache
from ..files.digests import digest, stamps
from ..files.output_file import write_lines
from ..model import Model
from ..runner.choice import runner_for
from ..runner.interface import Runner, Source
from ..runner.source_attention import heads_of, source_attention
from ..runner.transformer import Head
from .links import WordAlignment, between_words
from .spans import Segmented

logger = logging.getLogger("fairseq_nucleus")

_CHOICE_FORMAT = 1  # It is part of a cached choice's name, and changes with the way of choosing.
_HEADS, _SHARPNESS = 8, 3  # Each head's weight is its score to this power.
_LEAST_ANCHORS, _LEAST_FOUND = 10, 0.4  # Heads align if they link this share of the anchors. Chance is under 0.1.
_MOST_UNKNOWN = 0.2  # of the tokens of a probe's sentence
_BATCH_TOKENS = 4000


class Pair(NamedTuple):
    source: Segmented
    output: Segmented
    encodings: dict[Any, Tensor] | None = None  # of the source, from its search


class ChosenHead(NamedTuple):
    layer: int
    number: int
    delay: int  # 0 if it looks at a token's source in the step that writes it, and 1 if in the step that reads it
    weight: float


def probe_sentences() -> dict[str, list[str]]:
    """The same sentences in several languages, with many names and numbers."""
    found: dict[str, list[str]] = {}
    for row in Path(__file__).with_name("probe.tsv").read_text("utf-8").splitlines():
        language, sentence = row.split("\t")
        found.setdefault(language, []).append(sentence)
    return found


class Aligner:
    """It is for one model under one task, for which `probe` gives pairs. An ensemble's first model speaks for all."""

    def __init__(self, model: Model, probe: Callable[[], list[Pair]], int8: bool, force_bos: bool) -> None:
        self._model, self._probe, self._int8 = model, probe, int8
        self._forced = model.conventions.tokens.forced([], force_bos)

    def __call__(self, pairs: Sequence[Pair]) -> list[WordAlignment | None]:
        """None for each if the model's heads do not align, and for one that is longer than its positions."""
        if not self.heads:
            return [None] * len(pairs)
        found: dict[int, WordAlignment] = {}
        heads = list(dict.fromkeys(Head(one.layer, one.number) for one in self.heads))
        for place, weights in self._attention(pairs, heads):
            each = (_at(weights[heads.index(Head(*one[:2]))], one.delay) * one.weight for one in self.heads)
            if np.isfinite(mean := torch.stack(list(each)).sum(0).cpu().numpy()).all():
                found[place] = WordAlignment.of(pairs[place].source, pairs[place].output, mean)
        return [found.get(place) for place in range(len(pairs))]

    @cached_property
    def usable_probe(self) -> list[Pair]:
        """It is empty if the vocabulary lacks too many of its words. Any thread may ask, since it runs no model."""
        probe = [pair for pair in self._probe() if all(map(self._is_known, pair[:2]))]
        return probe if sum(len(_anchors(pair)) for pair in probe) >= _LEAST_ANCHORS else []

    @cached_property
    def heads(self) -> list[ChosenHead]:
        """There are none if none align. The cache only saves time, so a damaged or read-only one is passed over."""
        model, probe = self._model, self.usable_probe
        if not probe:
            return self._logged([])
        tokens = [(model.conventions.tokens.tagged(list(source.tokens)), output.tokens) for source, output, _ in probe]
        precision = self._int8, weight_of(model.networks[0]).dtype
        name = digest(_CHOICE_FORMAT, list(stamps(model.files).items()), model.code, precision, self._forced, tokens)
        place = Path("heads", f"{name}.json")
        with suppress(OSError, NucleusError, ValueError, TypeError):
            return self._logged([ChosenHead(*head) for head in json.loads((user_cache() / place).read_bytes())])
        chosen = self._choose(probe)
        with suppress(OSError, NucleusError):
            path = user_cache() / place
            path.parent.mkdir(parents=True, exist_ok=True)
            write_lines(path, [json.dumps(chosen)])
        return self._logged(chosen)

    def _logged(self, heads: list[ChosenHead]) -> list[ChosenHead]:
        if not heads:
            logger.info("this model's attention does not align words, so tags, terms and mending do without that")
        return heads

    def _is_known(self, text: Segmented) -> bool:
        unknown = list(text.tokens).count(self._model.conventions.target.dictionary.unk())
        return unknown <= _MOST_UNKNOWN * len(text.tokens)

    def _choose(self, probe: list[Pair]) -> list[ChosenHead]:
        """A word that occurs once in both texts is an anchor. A head's score is its mean share for those links."""
        heads, rows, right = heads_of(self._new_runner()), [], []
        for place, weights in self._attention(probe, heads):
            both = torch.cat([_at(weights, 0), _at(weights, 1)]).cpu().numpy()
            links = np.nan_to_num(between_words(probe[place].source, probe[place].output, both))
            for word, source_word in _anchors(probe[place]):
                rows.append(links[:, word])  # [2 * heads, source words]
                right.append(source_word)
        if not rows:
            return []
        scores = np.mean([row[:, word] for row, word in zip(rows, right, strict=True)], 0)
        best = np.argsort(-scores, kind="stable")[:_HEADS]
        shares = scores[best] ** _SHARPNESS
        found = np.mean([(shares @ row[best]).argmax() == word for row, word in zip(rows, right, strict=True)])
        if found < _LEAST_FOUND:
            return []
        places = [divmod(int(place), len(heads)) for place in best]
        shares = (shares / shares.sum()).astype(float).round(2).tolist()  # Machines that round differently then agree.
        return [ChosenHead(*heads[head], delay, share) for (delay, head), share in zip(places, shares, strict=True)]

    def _new_runner(self) -> Runner:
        return runner_for(self._model.networks[:1], int8=self._int8, graphs=False)

    @torch.no_grad()
    def _attention(self, pairs: Sequence[Pair], heads: list[Head]) -> Iterator[tuple[int, Tensor]]:
        """Each pair's place, and its weights [heads, output tokens + 1, source tokens]."""
        model, positions = self._model.conventions, self._model.networks[0].max_decoder_positions()
        inputs = [[*model.decoder_input(source.tokens), *self._forced, *output.tokens] for source, output, _ in pairs]
        left = [place for place, tokens in enumerate(inputs) if len(tokens) <= positions]
        while left:
            totals = np.cumsum([len(inputs[place]) + len(pairs[place].source.tokens) for place in left])
            count = max(1, int(totals.searchsorted(_BATCH_TOKENS)))
            batch, left = left[:count], left[count:]
            of_this_batch: dict[str, Any] = {}
            sources = [
                Source(model.tokens.tagged(list(source.tokens)), of_this_batch, encodings=encodings)
                for source, _, encodings in (pairs[place] for place in batch)
            ]
            lengths = [len(pairs[place].output.tokens) + 1 for place in batch]
            each = source_attention(self._new_runner(), sources, [inputs[place] for place in batch], lengths, heads)
            for place, source, weights in zip(batch, sources, each, strict=False):
                if not model.continues and weights.shape[2] != len(source.tokens):  # Its encoder joins tokens.
                    return
                tokens = pairs[place].source.tokens
                read = model.decoder_input(tokens) if model.continues else source.tokens  # with a start or tags
                start = len(read) - len(tokens) if model.continues else read.index(tokens[0])
                yield place, weights[:, :, start : start + len(tokens)]


def _at(weights: Tensor, delay: int) -> Tensor:
    """From the decoder's steps [..., T + 1, S] to the output's tokens [..., T, S]."""
    return weights[..., 1:, :] if delay else weights[..., :-1, :]


def _anchors(pair: Pair) -> list[tuple[int, int]]:
    """The places, in the output and in the source, of each word that both have once."""
    ours, theirs = (
        [text.word(place).lower() for place in range(len(text.words))] for text in (pair.output, pair.source)
    )
    once = (word for word in ours if word.isalnum() and ours.count(word) == theirs.count(word) == 1)
    return [(ours.index(word), theirs.index(word)) for word in once]
