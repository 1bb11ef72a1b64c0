"""A language model's folder, as the metrics read with it."""

from __future__ import annotations

import math
from argparse import Namespace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .. import devices
from ..errors import InputError
from ..metrics.reading import LanguageModel, Tokens
from .engine import load_models
from .model_folder import SOURCE, TARGET, ModelFolder


class Writer(LanguageModel):
    def __init__(self, name: str, folder: ModelFolder, cpu: bool | None) -> None:
        if not folder.continues:
            raise InputError(f"{name} is not a language model: its task is {folder.task}")
        self.name, self._folder, self._cpu, self.device = name, folder, cpu, devices.choose(cpu)
        self.positions = folder.max_source_tokens + 1 + folder.reads_start

    @cached_property
    def _models(self) -> list[Any]:
        folder = self._folder
        return load_models(
            folder, folder.checkpoints, folder.dictionaries[SOURCE], Namespace(fp16=False, cpu=self._cpu)
        )

    def started(self, prompt: Tokens) -> Tokens:
        return [self._folder.start_symbol, *prompt] if self._folder.reads_start or not prompt else prompt

    def tokenize(self, prompt: str, continuation: str) -> tuple[Tokens, Tokens]:
        return self.started(self._folder.encode(prompt, SOURCE)), self._folder.encode(continuation, TARGET)

    def lprobs(self, tokens: Tensor) -> Tensor:
        each = [model.get_normalized_probs(model(tokens), log_probs=True, sample=None) for model in self._models]
        return each[0] if len(each) == 1 else torch.stack(each).logsumexp(0) - math.log(len(each))
