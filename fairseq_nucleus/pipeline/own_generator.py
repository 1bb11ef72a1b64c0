"""Stands in for the shared engine where a search names a `generator_class`, which must see fairseq's batches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import Any

import torch

from ..backports import zip
from ..conventions import SpecialTokens
from ..engine.params import SearchParams
from ..engine.request import Hypothesis, Request
from ..engine.shared import Listener
from ..errors import SettingsError
from ..runner.choice import restore_weights
from ..runner.interface import collate

_EXTRAS = ("agreement", "alignment")


class OwnGenerator:
    """It decodes within `add`, so nothing is left to wait for."""

    def __init__(self, params: SearchParams) -> None:
        if params.tokens != replace(SpecialTokens.of(params.models[0]), ends=params.ends):
            raise SettingsError(f"--search {params.search.name} has its own generator, which cannot change languages")
        if params.search.reads_source:
            raise SettingsError(f"--search {params.search.name} has its own generator, which gets no source text")
        for model in params.models:  # That class may run them by itself.
            restore_weights(model)
        self._generators: dict[SearchParams, Any] = {}  # A second try has other settings.

    def add(self, requests: list[Request], listener: Listener) -> None:
        for _, group in groupby(requests, lambda request: id(request.source.batch)):
            batch = list(group)
            for request, found in zip(batch, self._generate(batch), strict=True):
                request.hypotheses, request.trace = list(map(_hypothesis, found)), found[0]["trace"]
                listener(request)

    def cancel(self, requests: list[Request]) -> None:
        """All have ended."""

    def run_until(self, is_ready: Callable[[], bool]) -> None:
        """All have ended."""

    def _generate(self, batch: list[Request]) -> Any:
        params, continues = batch[0].params, bool(batch[0].prompt)
        if params not in self._generators:
            options = {"settings": params.settings, "lm_model": params.lm_model, "text_of": params.text_of}
            kind = params.search.generator_class
            self._generators[params] = kind(params.models, params.tgt_dict, params.search, **options)
        net_input = collate([request.source for request in batch], torch.device("cpu"))
        sample = {"id": torch.tensor([request.id for request in batch]), "continues": continues, "net_input": net_input}
        prompts = net_input["src_tokens"] if continues else None
        return self._generators[params].generate(params.models, sample, prefix_tokens=prompts)


def _hypothesis(found: dict[str, Any]) -> Hypothesis:
    extras = {name: found[name] for name in _EXTRAS if name in found}
    tokens, token_scores = (tuple(found[name].tolist()) for name in ("tokens", "positional_scores"))
    return Hypothesis(tokens, token_scores, float(found["score"]), extras=extras)
